"""Indices that are the same along an axis move whole rows, with the same results."""

import jax
import numpy as np
import pytest

import onnx_jax
from tests.core.padding_helpers import counting_padded_runs
from tests.helpers import assert_matches_onnx_runtime, assert_same, normal, parse

DATA = (4, 6, 5)
CASES = [  # The axis, the shape of the indices before and after they repeat, and whether by rows.
    (0, (7, 1, 1), (7, 6, 5), True),
    (1, (4, 7, 1), (4, 7, 5), True),
    (-1, (4, 1, 7), (4, 6, 7), True),
    (2, (7,), (4, 6, 7), True),
    (1, (1, 1, 1), (4, 3, 5), True),
    (1, (1, 7, 1), (3, 7, 5), True),
    (0, (7, 1, 1), (7, 5, 4), False),
    (0, (1, 6, 5), (7, 6, 5), False),
]


def case(node, axis, few, shape, repeat="Expand"):
    tiles = np.array(shape) // (1, 1, *few)[-3:]
    text = f"""g (float{list(DATA)} x, float{list(shape)} u, int64{list(few)} few) => (y) {{
        indices = {repeat}(few, how)
        y = {node}
    }}"""
    indices = np.random.default_rng(0).integers(-DATA[axis], DATA[axis], few)
    feeds = {"x": normal(*DATA), "u": normal(*shape, seed=1), "few": indices}
    return parse(text, how=tiles if repeat == "Tile" else shape), feeds


def assert_keeps_gradients(proto, feeds):
    def gradients(model):
        return jax.grad(lambda x, u: (model(x, u, feeds["few"]) ** 2).sum(), (0, 1))(
            feeds["x"], feeds["u"]
        )

    fast, plain = (onnx_jax.load(proto, optimize=each) for each in (True, False))
    assert_same(gradients(fast), gradients(plain), atol=1e-5)


def lists_each_element(proto, feeds):
    return f"i32{list(feeds['u'].shape)}".replace(" ", "") in str(
        jax.make_jaxpr(onnx_jax.load(proto))(feeds)
    )


@pytest.mark.parametrize(("axis", "few", "shape", "by_rows"), CASES)
@pytest.mark.parametrize(
    "node",
    [
        "GatherElements <axis = {}> (x, indices)",
        'ScatterElements <axis = {}, reduction = "add"> (x, indices, u)',
    ],
)
def test_rows_give_the_same_values_and_gradients(node, axis, few, shape, by_rows):
    proto, feeds = case(node.format(axis), axis, few, shape)
    assert_matches_onnx_runtime(proto, feeds)
    assert_keeps_gradients(proto, feeds)
    assert lists_each_element(proto, feeds) != by_rows


@pytest.mark.parametrize("reduction", ["mul", "max", "min"])
def test_rows_take_every_reduction(reduction):
    node = f'ScatterElements <axis = 1, reduction = "{reduction}"> (x, indices, u)'
    assert_matches_onnx_runtime(*case(node, 1, (1, 7, 1), (4, 7, 5)))


@pytest.mark.parametrize(("few", "by_rows"), [((4, 8, 1), True), ((2, 8, 1), False)])
def test_a_tile_is_a_broadcast_only_of_single_positions(few, by_rows):
    proto, feeds = case("GatherElements <axis = 1> (x, indices)", 1, few, (4, 8, 5), "Tile")
    assert_matches_onnx_runtime(proto, feeds)
    assert lists_each_element(proto, feeds) != by_rows


def test_a_row_out_of_range_is_refused():
    proto, feeds = case("ScatterElements(x, indices, u)", 0, (7, 1, 1), (7, 6, 5))
    feeds["few"][3] = 4
    with pytest.raises(onnx_jax.InputError, match=r"ScatterElements.*size 4; got 4"):
        onnx_jax.load(proto)(feeds)


def test_a_graph_network_takes_any_number_of_edges():
    text = """g (float[6,5] x, int64[E] source, int64[E,1] sink) => (y) {
        messages = Gather(x, source)
        shape = Shape(messages)
        indices = Expand(sink, shape)
        y = ScatterElements <reduction = "add"> (x, indices, messages)
    }"""
    model, x, rng = onnx_jax.load(parse(text)), normal(6, 5), np.random.default_rng(0)
    [edges] = jax.export.symbolic_shape("edges")
    specs = [jax.ShapeDtypeStruct(shape, np.int32) for shape in [(edges,), (edges, 1)]]
    exported = jax.export.export(jax.jit(model))(x, *specs)
    with counting_padded_runs() as padded:
        for count in [*range(20, 40), 1]:
            source, sink = rng.integers(0, 6, (2, count), np.int32)
            expected = x.copy()
            np.add.at(expected, sink, x[source])
            assert_same(model(x, source, sink[:, None]), expected, atol=1e-5)
            assert_same(exported.call(x, source, sink[:, None]), expected, atol=1e-5)
    assert padded
