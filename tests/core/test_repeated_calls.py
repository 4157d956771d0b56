"""A repeated call takes a shortcut, and must give what the first call gave."""

import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_same, normal, parse

X, Y = normal(2), normal(2, seed=1)
CALLS = range(4)  # The third is the first to take a shortcut.


def test_a_sequence_stays_a_sequence():
    graph = "g (float[2] x) => (seq(float[2]) y) { a = Neg(x)  y = SequenceConstruct(x, a) }"
    model = onnx_jax.load(parse(graph))
    for result in [model(X) for _ in CALLS]:
        assert type(result) is list
        assert_same(result, [X, -X])


def test_every_form_of_call_keeps_its_order():
    model = onnx_jax.load(parse("g (float[2] a, float[2] b) => (y) { y = Sub(b, a) }"))
    for _ in CALLS:
        results = [model(X, Y), model(X, b=Y), model(b=Y, a=X), model(a=X, b=Y)]
        results += [model({"b": Y, "a": X}), model({"a": X, "b": Y}), model({"b": Y}, a=X)]
        assert_same(results, [Y - X] * 7)
        with pytest.raises(onnx_jax.InputError, match="twice"):
            model(X, a=Y)


def test_an_input_that_sets_a_shape_is_read_each_time():
    model = onnx_jax.load(parse("g (float[2] x, int64[1] n) => (y) { y = Tile(x, n) }"))
    count = np.array([0])
    for count[0] in (2, 2, 2, 3, 3, 3, 2):
        assert_same(model(X, count), np.tile(X, count))


def test_indices_are_checked_each_time_in_64_bits():
    model = onnx_jax.load(parse("g (float[2] x, int64[1] i) => (y) { y = Gather(x, i) }"))
    for _ in CALLS:
        assert_same(model(X, np.array([1])), X[1:])
    with pytest.raises(onnx_jax.InputError, match="Gather"):
        model(X, np.array([2**32 + 1]))


def test_an_overridden_initializer_does_not_stick():
    model = onnx_jax.load(parse("g (float[2] x, float[2] w) => (y) { y = Add(x, w) }", w=Y))
    for _ in CALLS:
        assert_same([model(X), model(X, w=X)], [X + Y, X + X])


def test_an_unread_input_is_left_out():
    model = onnx_jax.load(parse("g (float[2] a, float[2] b) => (y) { y = Neg(a) }"))
    assert_same([model(X, Y) for _ in range(3)], [-X] * 3)
