"""Selections by a mask whose final shape is static, as torch exports them, work under jit."""

import jax
import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_same, normal, onnx_runtime, parse

TENSORS = {"zero": np.float32(0), "first": [0], "second": [1], "flat": [-1], "at": 0}
SELECT = "mask = Greater(x, zero) found = NonZero(mask) rows = Transpose(found)"
COUNT = "size = Shape(rows) count = Gather(size, first)"
IDIOMS = {
    "update": f"{SELECT} old = GatherND(x, rows) new = Log(old) y = ScatterND(x, rows, new)",
    "fill": f"{SELECT} {COUNT} new = Expand(zero, count) y = ScatterND(x, rows, new)",
    "deal": f"{SELECT} {COUNT} all = Reshape(x, flat) new = Slice(all, first, count, first)"
    " y = ScatterND(x, rows, new)",
    "sum": f"{SELECT} old = GatherND(x, rows) new = Sqrt(old) y = ReduceSum <keepdims = 0> (new)",
    "update whole rows": """
        column = Gather <axis = 1> (x, at)
        mask = Greater(column, zero)
        found = NonZero(mask)
        rows = Transpose(found)
        old = GatherND(x, rows)
        new = Exp(old)
        tall = Unsqueeze(mask, second)
        shape = Shape(x)
        wide = Expand(tall, shape)
        found_again = NonZero(wide)
        places = Transpose(found_again)
        all = Reshape(new, flat)
        size = Shape(places)
        count = Gather(size, first)
        some = Slice(all, first, count, first)
        y = ScatterND(x, places, some)""",
}


def model_of(body):
    return parse(f"g (float[5,4] x) => (y) {{ {body} }}", **TENSORS)


@pytest.mark.parametrize("idiom", IDIOMS)
def test_idiom_needs_no_stages(idiom):
    proto = model_of(IDIOMS[idiom])
    model, staged = onnx_jax.load(proto), onnx_jax.load(proto, optimize=False)
    for x in (normal(5, 4), np.abs(normal(5, 4)), -np.abs(normal(5, 4))):
        assert_same([jax.jit(model)(x)], onnx_runtime(proto, {"x": x}))
    x = normal(5, 4)
    gradient = jax.jit(jax.grad(lambda x: model(x).sum()))(x)
    assert_same(gradient, jax.grad(lambda x: staged(x).sum())(x))


@pytest.mark.parametrize(
    "rest",
    [
        "y = GatherND(x, rows)",
        "old = GatherND(x, rows) new = Softmax(old) y = ScatterND(x, rows, new)",
    ],
)
def test_a_truly_dynamic_selection_is_never_padded(rest):
    proto, x = model_of(f"{SELECT} {rest}"), normal(5, 4)
    model = onnx_jax.load(proto)
    assert_same([model(x)], onnx_runtime(proto, {"x": x}))
    with pytest.raises(onnx_jax.DynamicShapeError):
        jax.jit(model)(x)
