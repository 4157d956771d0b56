"""The node tests under the caller's `jax.jit`, with x64 off outside."""

import jax
import numpy as np
import pytest

import onnx_jax
from tests.standard.abilities import ON_THE_HOST
from tests.standard.cases import (
    CASES,
    MISSES,
    assert_passes,
    by_operator,
    first_data_set,
    with_initializers,
)
from tests.standard.known_inputs import must_be_known

SAMPLE = {names[0] for names in by_operator().values()}
DYNAMIC = {"test_if_opt"}
"""Its condition decides whether there is an output at all."""


def narrowed(x):
    with np.errstate(over="ignore"):
        return x.astype(jax.dtypes.canonicalize_dtype(x.dtype))


def needs_64_bits(x):
    return x.dtype.itemsize >= 8 and not np.array_equal(narrowed(x), x, equal_nan=True)


def check(name):
    case = CASES[name]
    feeds, expected = first_data_set(case)
    known = must_be_known(case.model, feeds)
    model = onnx_jax.load(with_initializers(case.model, known))
    traced = {each: x for each, x in feeds.items() if each not in known}
    jitted, key = jax.jit(model), jax.random.key(0)
    # `jit` itself would spoil values that 32 bits can't hold. With x64 off, those are only lowered.
    if is_wide := any(map(needs_64_bits, jax.tree.leaves([traced, expected]))):
        jitted.lower(jax.tree.map(narrowed, traced), rng=key)
    with jax.enable_x64(is_wide):
        actual = jitted(traced, rng=key)
        expected = jax.tree.map(narrowed, expected)
    assert_passes(case, actual if isinstance(actual, tuple) else [actual], expected)


def has_strings(name):
    return any(x.dtype == object for x in jax.tree.leaves(first_data_set(CASES[name])))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.large)
        for name in CASES
        if name not in MISSES and not has_strings(name)
    ],
)
def test_under_jit(name):
    if name in DYNAMIC or any(node.op_type in ON_THE_HOST for node in CASES[name].model.graph.node):
        with pytest.raises(onnx_jax.DynamicShapeError):
            check(name)
    else:
        check(name)
