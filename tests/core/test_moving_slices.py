"""Loops whose Slices move: one program where their extents stay, and few where they don't."""

import jax
import numpy as np
import pytest

import onnx_jax
from tests.core.flow_helpers import check, check_gradient, graph
from tests.helpers import assert_same, compilations, normal, onnx_runtime, seeds


def windows(bounds, count, inputs="float[N] x", **constants):
    """For each iteration, a number that depends on the order of `x[start:end:step]`."""
    text = f"""g ({inputs}) => (y) {{
        last, y = Loop(count, yes, first) <body = b (int64 i, bool going, int64[1] at)
                => (bool on, int64[1] next, float row) {{
            on = Identity(going)
            index = Unsqueeze(i, first)
            next = Add(at, two)
            {bounds}
            part = Slice(x, start, end, first, step)
            running = CumSum(part, zero)
            bent = Sin(running)
            row = ReduceSum <keepdims = 0> (bent)
        }}>
    }}"""
    return graph(text, count=count, yes=True, **{"step": [1]} | constants)


def scans(source, **inputs):
    return str(jax.make_jaxpr(onnx_jax.load(source))(inputs)).count("scan[")


@pytest.mark.parametrize(
    ("bounds", "step"),
    [
        ("start = Identity(index) end = Add(start, two)", 1),
        ("start = Mul(index, two) end = Add(start, two)", 1),
        ("start = Identity(at) end = Add(next, one)", 2),
        ("start = Add(next, one) end = Identity(at)", -2),
        ("end = Sub(index, many) start = Sub(end, two)", 1),
        ("start = Gather(table, index) end = Add(start, two)", 1),
    ],
)
def test_windows_of_one_extent_are_a_scan(bounds, step):
    table = np.random.default_rng(0).integers(0, 400, 200)
    source, x = windows(bounds, 200, step=[step], table=table, many=300), normal(404)
    check(source, {"x": x})
    assert scans(source, x=x) == 1


def test_windows_have_a_gradient_under_jit():
    source = windows("start = Identity(index) end = Add(next, one)", 1)
    check_gradient(source, normal(5), transform=jax.jit)
    source = windows("start = Identity(index) end = Add(start, two)", 130)
    check_gradient(source, normal(131) / 4, transform=jax.jit)


@pytest.mark.parametrize("size", [0, 1, 7, 8])
@pytest.mark.parametrize("count", [0, 4, 5])
def test_a_window_that_the_end_cuts_short_is_never_moved_back(size, count):
    source = windows("start = Identity(at) end = Identity(next)", count)
    if count:
        check(source, {"x": normal(size)})
    else:
        assert onnx_jax.load(source)(normal(size)).shape == (0,)


def test_many_windows_of_two_extents_share_programs_and_run_under_jit():
    source, x = windows("start = Mul(index, two) end = Add(start, two)", 130), normal(259)
    with compilations() as compiled:
        check(source, {"x": x}, jit=False)
    assert len(compiled) < 10
    assert_same([jax.jit(onnx_jax.load(source))(x)], onnx_runtime(source, {"x": x}), atol=1e-5)


def test_windows_from_an_offset_that_is_an_input():
    bounds = "start = Add(index, offset) end = Add(start, two)"
    source, x = windows(bounds, 150, "float[N] x, int64 offset"), normal(160)
    check(source, {"x": x, "offset": 3}, {"x": x, "offset": 10}, jit=False)
    bound = onnx_jax.load(source).bind(offset=3)
    assert_same(
        [jax.jit(bound)(x)], onnx_runtime(source, {"x": x, "offset": np.array(3)}), atol=1e-5
    )


BAGS = "start = Gather(starts, index) end = Gather(ends, index)"
BAG_INPUTS = "float[N] x, int64[K] starts, int64[K] ends"


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_any_bounds_from_data_are_clamped_as_in_any_slice(seed):
    rng = np.random.default_rng(seed)
    bounds = rng.choice([*range(-14, 15), -(2**63), 2**62], (2, 30))
    source = windows(BAGS, 30, BAG_INPUTS, step=[[1, -1, 3, -2][seed % 4]])
    check(source, {"x": normal(12), "starts": bounds[0], "ends": bounds[1]}, jit=False)


def test_bags_of_many_sizes_share_a_few_programs():
    source = windows(BAGS, 40, BAG_INPUTS)
    model, rng = onnx_jax.load(source), np.random.default_rng(0)
    for most in (8, 0):
        sizes = rng.integers(8, 15, 40)
        ends = 600 - sizes.sum() + sizes.cumsum()
        feeds = {"x": normal(600), "starts": ends - sizes, "ends": ends}
        with compilations() as compiled:
            y = model(feeds)
        assert_same([y], onnx_runtime(source, feeds), atol=1e-4)
        assert len(compiled) <= most


def test_a_moving_slice_of_strings_and_of_a_shape():
    text = """g (string[4] words, float[2,3,4] x) => (y, z) {
        y, z = Loop(two, yes) <body = b (int64 i, bool going) => (bool on, some, sizes) {
            on = Identity(going)
            start = Unsqueeze(i, first)
            end = Add(start, two)
            some = Slice(words, start, end)
            shape = Shape(x)
            sizes = Slice(shape, start, end)
        }>
    }"""
    y, z = onnx_jax.load(graph(text, yes=True))(list("abcd"), normal(2, 3, 4))
    assert (y.tolist(), z.tolist()) == ([["a", "b"], ["b", "c"]], [[2, 3], [3, 4]])


def test_windows_inside_another_loop():
    text = """g (float[9,8] x) => (y) {
        y = Loop(two, yes) <body = rows (int64 i, bool a) => (bool b, row) {
            b = Identity(a)
            row = Loop(two, yes) <body = columns (int64 j, bool c) => (bool d, tile) {
                d = Identity(c)
                top = Unsqueeze(i, first)
                left = Unsqueeze(j, first)
                corner = Concat <axis = 0> (top, left)
                end = Add(corner, two)
                tile = Slice(x, corner, end)
            }>
        }>
    }"""
    check(graph(text, yes=True), {"x": normal(9, 8)})


def test_few_windows_export_with_a_symbolic_size():
    text = """g (float[N,6] x) => (y) {
        y = Loop(two, yes) <body = b (int64 i, bool going) => (bool on, part) {
            on = Identity(going)
            start = Unsqueeze(i, first)
            end = Add(start, two)
            part = Slice(x, start, end, second)
        }>
    }"""
    source, x = graph(text, yes=True, second=[1]), normal(5, 6)
    assert_same([onnx_jax.load(source).export().call(x)], onnx_runtime(source, {"x": x}))
