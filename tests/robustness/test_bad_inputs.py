"""A bad input gets an `InputError` with its name, what was expected and what came."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import onnx_jax
from onnx_jax import InputError
from tests.helpers import parse

IMAGE, IDS = np.zeros((1, 3, 4, 5), "f4"), np.int32([1, 2])


@pytest.fixture(scope="module")
def model():
    graph = "g (float[N, 3, 4, 5] image, int32[2] ids) => (a, b) { a = Neg(image) b = Neg(ids) }"
    loaded = onnx_jax.load(parse(graph))
    loaded(IMAGE, IDS)  # A good call must not open a way around the checks.
    return loaded


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ([IMAGE], {}, "missing input 'ids'. The model takes: 'image', 'ids'"),
        ([IMAGE, IDS, IDS], {}, "takes 2 inputs ('image', 'ids') but got 3"),
        ([IMAGE, IDS], {"mask": IDS}, "no input 'mask'"),
        ([IMAGE], {"idz": IDS}, "no input 'idz'. Did you mean 'ids'?"),
        ([{0: IMAGE, "ids": IDS}], {}, "no input 0"),
        ([IMAGE, IDS], {"ids": IDS}, "'ids' is given twice"),
        ([IMAGE[0], IDS], {}, "'image' has shape (3, 4, 5); the model takes (N, 3, 4, 5)"),
        ([IMAGE.transpose(0, 2, 3, 1), IDS], {}, "try x.transpose(0, 3, 1, 2)"),
        ([IMAGE, IDS[:1]], {}, "'ids' has shape (1,); the model takes (2,)"),
        ([IMAGE, IDS.astype("f4")], {}, "'ids' got type float32; the model takes int32"),
        ([IMAGE, jnp.ones(2)], {}, "'ids' got type float32; the model takes int32"),
        ([IMAGE + 1j, IDS], {}, "'image' got type complex64; the model takes float32"),
        ([IMAGE, ["a", "b"]], {}, "'ids' got type <U1; the model takes int32"),
        ([IMAGE, None], {}, "'ids' got a NoneType; the model takes int32"),
        ([IMAGE, [[1], [2, 3]]], {}, "'ids' is not an array"),
        ([IMAGE, np.int64([1, 2**31])], {}, "'ids' holds 2147483648, which doesn't fit int32"),
        ([IMAGE, [1, -(2**70)]], {}, f"'ids' holds {-(2**70)}, which doesn't fit int32"),
        ([IMAGE, jnp.uint32([1, 2**31])], {}, "doesn't fit int32"),
    ],
)
def test_is_refused(model, positional, named, message):
    with pytest.raises(InputError, match=re.escape(message)):
        model(*positional, **named)


def test_is_refused_under_transformations(model):
    with pytest.raises(InputError, match="'ids' got type float32"):
        jax.jit(model)(IMAGE, jnp.ones(2))
    with pytest.raises(InputError, match=r"'ids' has shape \(\)"):
        jax.vmap(model, (None, 0))(IMAGE, IDS)


@pytest.mark.parametrize(
    "ids", [[1, 2], np.int64([1, 2]), np.array([1, 2], ">i4"), jnp.uint8([1, 2])]
)
def test_ordinary_conversions(model, ids):
    negated = model(IMAGE.astype(float), ids)[1]
    assert (negated.dtype, negated.tolist()) == (np.int32, [-1, -2])


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("uint8 x", -1, "holds -1, which doesn't fit uint8"),
        ("bool x", 2, "holds 2, which doesn't fit bool"),
        ("int64 x", 2**63, "doesn't fit int64"),
        ("string x", 1.5, "the model takes strings"),
        ("seq(float) x", 1.5, "is a sequence"),
        ("map(int64, float) x", [1.5], "is a map"),
        ("x", np.datetime64("2020"), "numbers or strings"),
        ("x", object(), "numbers or strings"),
    ],
)
def test_other_types(declared, value, message):
    with pytest.raises(InputError, match=f"input 'x' .*{message}"):
        onnx_jax.load(parse(f"g ({declared}) => (y) {{ y = Identity(x) }}"))(value)


def test_free_sizes_that_dont_fit_each_other():
    model = onnx_jax.load(parse("g (float[N] a, float[M] b) => (y) { y = Add(a, b) }"))
    with pytest.raises(InputError, match=r"'a' float32\[2\], 'b' float32\[3\]"):
        model(np.ones(2), np.ones(3))
