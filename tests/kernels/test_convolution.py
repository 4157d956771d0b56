"""Each convolution kernel, at a shape that selects it, against XLA's own convolution in float64."""

from unittest.mock import Mock

import jax
import numpy as np
import pytest
from jax import lax

import onnx_jax
from onnx_jax.kernels import convolution, convolution_gradients, filter_gradients, pieces
from onnx_jax.kernels.convolution import convolve
from onnx_jax.kernels.target import Target, tracing_for
from onnx_jax.kernels.window import Window
from tests.devices import only_on_cpu
from tests.helpers import assert_matches_onnx_runtime, node_model, normal, onnx_runtime, seeds

# The data's shape, the filters' shape, stride, dilation, padding and groups.
CASES = {
    "winograd": ((2, 13, 18, 32), (3, 3, 32, 40), 1, 1, (1, 1), 1),
    "winograd, uneven padding": ((4, 9, 9, 32), (3, 3, 32, 32), 1, 1, (0, 3), 1),
    "pointwise, strided": ((2, 7, 7, 5), (1, 1, 5, 3), 2, 1, (0, 1), 1),
    "depthwise with a multiplier": ((2, 9, 8, 3), (3, 2, 1, 6), 2, 2, (2, 1), 3),
    "narrow pointwise": ((1, 5, 5, 128), (1, 1, 128, 8), 1, 1, (0, 0), 1),
    "depthwise, dilated": ((2, 9, 8, 3), (3, 2, 1, 3), 1, 2, (2, 1), 3),
    "depthwise, mostly padding": ((1, 1, 2, 3), (3, 3, 1, 3), 2, 3, (4, 3), 3),
    "few positions": ((1, 4, 4, 8), (3, 3, 8, 32), 1, 1, (1, 1), 1),
    "image stem": ((2, 15, 16, 3), (7, 7, 3, 8), 2, 1, (3, 3), 1),
    "wide image stem": ((1, 15, 16, 3), (3, 3, 3, 24), 2, 1, (0, 1), 1),
    "patch embedding": ((2, 13, 12, 3), (4, 4, 3, 8), 4, 1, (0, 0), 1),
    "grouped": ((2, 6, 6, 8), (3, 3, 4, 6), 1, 1, (1, 1), 2),
    "grouped, strided and dilated": ((2, 9, 8, 6), (3, 2, 2, 9), 2, 2, (2, 1), 3),
    "grouped, one dimension": ((2, 11, 6), (4, 3, 4), 1, 1, (0, 2), 2),
    "grouped, pointwise": ((2, 5, 4, 6), (1, 1, 2, 9), 2, 1, (0, 0), 3),
    "narrow groups": ((2, 9, 29, 27), (3, 4, 9, 24), 1, 2, (2, 1), 3),
    "wide groups": ((2, 7, 8, 96), (3, 3, 32, 15), 2, 1, (1, 1), 3),
    "wide groups by winograd": ((2, 13, 10, 96), (3, 3, 32, 120), 1, 1, (1, 1), 3),
    "depthwise, many rows": ((2, 14, 8, 3), (3, 2, 1, 3), 1, 2, (2, 1), 3),
    "depthwise, one dimension": ((2, 14, 3), (5, 1, 3), 1, 1, (0, 0), 3),
    "planar": ((2, 12, 12, 20), (5, 3, 20, 4), 2, 1, (2, 1), 1),
    "output larger than input": ((3, 2, 6, 20), (3, 3, 20, 11), 1, 1, (2, 3), 1),
    "one dimension": ((2, 40, 20), (5, 20, 11), 1, 3, (6, 2), 1),
    "three dimensions": ((2, 5, 6, 7, 3), (2, 3, 2, 3, 4), 2, 1, (1, 0), 1),
    "three dimensions by winograd": ((1, 3, 9, 10, 24), (3, 3, 3, 12, 64), 1, 1, (1, 1), 2),
    "dilated winograd": ((2, 13, 11, 32), (3, 3, 32, 32), 1, 3, (3, 2), 1),
    "idle taps": ((2, 3, 1, 5), (3, 3, 5, 20), 1, 4, (4, 4), 1),
    "mostly padding": ((2, 5, 6, 32), (3, 3, 32, 32), 1, 4, (4, 5), 1),
    "few outputs": ((2, 7, 9, 12), (3, 4, 12, 3), 1, 2, (3, 1), 1),
    "few terms": ((2, 7, 9, 3), (3, 3, 3, 8), 1, 1, (1, 1), 1),
    "planes": ((2, 6, 17, 4), (3, 4, 2, 4), 1, 1, (2, 1), 2),
    "planes, long": ((2, 200, 2), (170, 1, 2), 1, 1, (9, 0), 2),
    "depthwise, large": ((2, 9, 8, 5), (5, 4, 1, 5), 1, 2, (4, 3), 5),
    "depthwise, in rows of taps": ((2, 30, 5), (11, 1, 5), 1, 2, (4, 3), 5),
    "depthwise, in parts": ((1, 12, 13, 5), (9, 10, 1, 5), 2, 1, (4, 3), 5),
    "grouped, in parts": ((2, 100, 6), (85, 3, 4), 1, 1, (2, 3), 2),
}


TARGETS = {
    "cpu": Target("cpu", "float32"),
    "cpu, for input gradients": Target("cpu", "float32", derivatives=True),
    "cpu, for weight gradients": Target("cpu", "float32", prepared=False, derivatives=True),
    "cpu, with traced weights": Target("cpu", "float32", prepared=False),
    "gpu": Target("gpu", "float32"),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, target):
    check(*unpacked(name), target)


def test_filters_that_see_only_padding():
    window = Window((2, 3), (1, 1), (9, 2), ((5, 5), (2, 2)))
    check((1, 1, 1, 32), (2, 3, 32, 32), window, 1, "cpu")


@pytest.mark.parametrize("target", ["cpu", "cpu, for weight gradients"])
@pytest.mark.parametrize(("strides", "groups"), [((2, 1, 1), 1), ((1, 1, 1), 2), ((1, 2, 1), 1)])
def test_a_filter_along_time_alone(strides, groups, target):
    window = Window((3, 1, 1), strides, (2, 1, 1), ((2, 1), (0, 0), (0, 0)))
    check((2, 7, 4, 5, 20 * groups), (3, 1, 1, 20, 18), window, groups, target)


@pytest.mark.parametrize(
    ("sizes", "kernel", "attributes"),
    [
        ((9,), (12,), {"strides": [2], "pads": [5, 4]}),
        ((5, 6), (4, 3), {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2]}),
        ((5, 6), (3, 1), {"strides": [3, 2], "dilations": [2, 1]}),
        ((3, 4, 2), (2, 3, 2), {"strides": [2, 1, 2]}),
    ],
)
def test_a_transposed_filter_for_each_channel(sizes, kernel, attributes):
    inputs = [normal(2, 5, *sizes), normal(5, 1, *kernel), normal(5)]
    proto, feeds = node_model("ConvTranspose", inputs, stored=[1, 2], group=5, **attributes)
    assert_matches_onnx_runtime(proto, feeds, atol=1e-5)


@pytest.mark.parametrize(
    ("sizes", "kernel", "attributes"),
    [
        ((5, 6), (3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}),
        ((4, 3), (4, 2), {"strides": [3, 2], "dilations": [1, 2], "pads": [0, 2, 1, 0]}),
    ],
)
def test_a_transposed_filter_whose_phases_differ_in_length(sizes, kernel, attributes):
    inputs = [normal(2, 64, *sizes), normal(64, 33, *kernel) / 8]
    proto, feeds = node_model("ConvTranspose", inputs, stored=[1], group=2, **attributes)
    assert_matches_onnx_runtime(proto, feeds, atol=1e-5)


@pytest.fixture
def signal_tiles(monkeypatch):
    """The calls of the 1-D Winograd kernel, which is chosen however little work it spares."""
    monkeypatch.setattr(convolution, "_LEAST_SPARED", 0)
    monkeypatch.setattr(convolution, "winograd_1d", spy := Mock(wraps=convolution.winograd_1d))
    return spy


@pytest.mark.parametrize(
    ("length", "taps", "dilation"), [(96, 3, 1), (97, 7, 3), (163, 11, 5), (70, 5, 2), (75, 17, 1)]
)
def test_winograd_along_a_signal(signal_tiles, length, taps, dilation):
    window = Window((taps,), (1,), (dilation,), ((taps // 2 * dilation,) * 2,))
    check((2, length, 128), (taps, 128, 130), window, 1, "cpu")
    signal_tiles.assert_called_once()


@pytest.mark.parametrize("padding", [(10, 0), (0, 0), (10, 10)])
def test_a_nan_does_not_reach_back_through_a_causal_filter(signal_tiles, padding):
    x, filters = normal(1, 200, 64), normal(11, 64, 64)
    x[:, 151:] = np.nan
    window = Window((11,), (1,), (1,), (padding,))
    with tracing_for(TARGETS["cpu"]):
        actual = jax.jit(lambda *both: convolve(*both, window))(x, filters)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(reference(x, filters, window, 1)))


@pytest.mark.parametrize(("sizes", "kernel"), [((600,), (15,)), ((24, 24), (3, 3))])
def test_thin_integer_layers_get_no_kernel_that_rounds(signal_tiles, sizes, kernel):
    rng = np.random.default_rng(0)
    x, w = (
        rng.integers(200, 256, shape, np.uint8) for shape in ((1, 16, *sizes), (64, 16, *kernel))
    )
    proto, feeds = node_model("ConvInteger", [x, w], stored=[1], auto_pad="SAME_UPPER")
    np.testing.assert_array_equal(onnx_jax.load(proto)(feeds), onnx_runtime(proto, feeds)[0])


@pytest.fixture
def tiny_strips(monkeypatch):
    for name, value in {"_MOST_BYTES": 0, "_STRIP_BYTES": 2**12, "_FEWEST_ROWS": 2}.items():
        monkeypatch.setattr(pieces, name, value)
    for name, value in {"_PIECE_SIZE": 2**12, "_FEWEST_POSITIONS": 2}.items():
        monkeypatch.setattr(filter_gradients, name, value)
    convolution_gradients._kernels.cache_clear()  # Its traces have the sizes built in.
    yield
    convolution_gradients._kernels.cache_clear()


@pytest.mark.parametrize(
    "name", ["winograd", "few outputs", "planes", "grouped, in parts", "depthwise, dilated"]
)
def test_second_derivatives_of_a_mapped_model(name, tiny_strips):
    x_shape, filter_shape, window, groups = unpacked(name)
    x, filters = normal(2, *x_shape), normal(*filter_shape) / 20
    attributes = {"dilations": window.dilations, "pads": np.transpose(window.padding).ravel()}
    stored = np.moveaxis(filters, (-1, -2), (0, 1))
    proto, _ = node_model(
        "Conv", [np.moveaxis(x[0], -1, 1), stored], stored=[1], group=groups, **attributes
    )
    model = onnx_jax.load(proto)

    def ours(x, filters):
        params = {"x1": jax.numpy.moveaxis(filters, (-1, -2), (0, 1))}
        return model.apply(params, jax.numpy.moveaxis(x, -1, 1))

    def derivatives(function):
        mapped = jax.vmap(function, (0, None))
        gradient = jax.grad(lambda *both: jax.numpy.sin(mapped(*both)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(lambda *at: jax.jvp(gradient, at, at))(x, filters))

    with jax.default_matmul_precision("highest"):
        expected = derivatives(lambda x, filters: reference(x, filters, window, groups))
    for got, wanted in zip(derivatives(ours), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("seed", seeds(24, 1200))
def test_random_shapes(seed, tiny_strips):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rank, is_square = pick(1, 2, 2, 2, 3), rng.random() < 0.4
    kernel = tuple(3 if is_square else pick(1, 2, 3, 4, (90, 11, 5)[rank - 1]) for _ in range(rank))
    strides, dilations = (
        tuple(pick(1, 2, 3) for _ in kernel) if rng.random() < 0.35 else (1,) * rank for _ in "sd"
    )
    window = Window(kernel, strides, dilations, ())
    padding = tuple((pick(0, n // 2, n - 1, n), pick(0, 1, n // 2, n)) for n in window.extents)
    sizes = [
        max(1, extent - sum(pads)) + pick(0, 1, 4, *(16, 23) * (rank < 3))
        for extent, pads in zip(window.extents, padding)
    ]
    groups, inputs, outputs = pick(1, 1, 1, 2, 9), pick(1, 1, 2, 7, 32), pick(1, 2, 6, 18, 32)
    shapes = (pick(1, 2, 3), *sizes, groups * inputs), (*kernel, inputs, groups * outputs)
    check(*shapes, window._replace(padding=padding), groups, pick(*TARGETS))


@pytest.mark.parametrize("name", ["planes", "few outputs", "mostly padding", "few terms"])
def test_nan_reaches_only_the_outputs_that_see_it(name):
    x_shape, filter_shape, window, groups = unpacked(name)
    x, filters = normal(*x_shape), normal(*filter_shape)
    x[1, 2, 3, 0] = np.nan
    with tracing_for(TARGETS["cpu"]):
        actual = jax.jit(lambda *both: convolve(*both, window, groups))(x, filters)
    expected = reference(x, filters, window, groups)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))


@only_on_cpu
@pytest.mark.parametrize("filter_shape", [(3, 3, 64, 64), (5, 5, 64, 64), (7, 7, 64, 3)])
def test_the_gradient_on_a_large_image_takes_a_few_times_its_memory(filter_shape):
    x, filters = (jax.ShapeDtypeStruct(shape, "f") for shape in ((1, 512, 512, 64), filter_shape))
    window = Window(filter_shape[:2], (1, 1), (1, 1), ((1, 1), (1, 1)))
    gradient = jax.grad(lambda *both: (convolve(*both, window) ** 2).sum(), (0, 1))
    with tracing_for(TARGETS["cpu, for weight gradients"]):
        memory = jax.jit(gradient).lower(x, filters).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 7 * 4 * x.size


def unpacked(name):
    x_shape, filter_shape, stride, dilation, padding, groups = CASES[name]
    rank = len(x_shape) - 2
    window = Window(filter_shape[:rank], (stride,) * rank, (dilation,) * rank, (padding,) * rank)
    return x_shape, filter_shape, window, groups


def reference(x, filters, window, groups):
    spatial = "DHW"[: x.ndim - 2]
    layouts = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
    # XLA aborts on some gradients of a kernel that is longer than its unpadded input.
    x = lax.optimization_barrier(jax.numpy.pad(x, [(0, 0), *window.padding, (0, 0)]))
    return lax.conv_general_dilated(
        x, filters, window.strides, "VALID", None, window.dilations, layouts, groups
    )


def check(x_shape, filter_shape, window, groups, target):
    def results(function, dtype):
        def both(x, filters):
            y, pull_back = jax.vjp(function, x, filters)
            return y, *pull_back(normal(*y.shape).astype(dtype))

        return jax.jit(both)(normal(*x_shape).astype(dtype), normal(*filter_shape).astype(dtype))

    with tracing_for(TARGETS[target]):
        actual = results(lambda x, filters: convolve(x, filters, window, groups), np.float32)
        expected = results(lambda x, filters: reference(x, filters, window, groups), np.float64)
    for got, wanted in zip(actual, expected):
        assert got.dtype == np.float32
        wanted = np.asarray(wanted)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
