"""docs/operators.md is current, and its `grad` column is true with x64 off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import onnx_jax
from tests.standard.abilities import ON_THE_HOST, has_gradient
from tests.standard.cases import CASES, by_operator, first_data_set, with_initializers
from tests.standard.known_inputs import must_be_known
from tests.standard.operator_page import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "Run `python -m tests.standard.operator_page`."


def is_float32(value):
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(x.dtype == np.float32 and x.size for x in leaves)


def is_usable(name):
    """Whether floats go in and come out, and all else can be an initializer."""
    feeds, outputs = first_data_set(CASES[name])
    storable = all(is_float32(x) or isinstance(x, np.ndarray) for x in feeds.values())
    return storable and any(map(is_float32, feeds.values())) and any(map(is_float32, outputs))


USABLE = {
    op: found for op, names in by_operator().items() if (found := [*filter(is_usable, names)])
}


def moves(operator, name):
    """Whether any float input has a gradient."""
    feeds, _ = first_data_set(CASES[name])
    fixed = {key: x for key, x in feeds.items() if not is_float32(x)}
    fixed |= must_be_known(CASES[name].model, feeds)
    model = onnx_jax.load(with_initializers(CASES[name].model, fixed))

    def total(inputs):
        outputs = filter(is_float32, jax.tree.leaves(model(inputs, rng=jax.random.key(0))))
        return sum(jnp.vdot(np.arange(1, y.size + 1, dtype=np.float32), y) for y in outputs)

    gradient = jax.grad(total) if operator in ON_THE_HOST else jax.jit(jax.grad(total))
    slopes = gradient({key: x for key, x in feeds.items() if key not in fixed})
    return any(np.nan_to_num(slope).any() for slope in jax.tree.leaves(slopes))


@pytest.mark.parametrize("operator", USABLE)
def test_gradients_pass_where_the_page_says(operator):
    domain = CASES[USABLE[operator][0]].model.graph.node[-1].domain
    assert any(moves(operator, name) for name in USABLE[operator]) == has_gradient(domain, operator)
