"""Pools, Resize, sampling, regions, signals, recurrent layers and losses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, assert_same, node_model, normal, run

IMAGE = normal(2, 4, 6, 7)
GRID = normal(2, 3, 5, 2) * 1.5
REGIONS = np.float32([[0.3, 0.6, 5.2, 4.4], [-3.1, 2.2, 12.3, 9.4], [4.1, 3.3, 4.3, 3.6]])
IMAGES = np.array([1, 0, 1])
LABELS = np.array([[0, 2], [3, -1]])
DEFORMED = [IMAGE, normal(6, 2, 2, 3), normal(2, 24, 3, 4), normal(6), normal(2, 12, 3, 4)]
LSTM = [normal(3, 2, 2), normal(2, 8, 2), normal(2, 8, 2, seed=1), None, np.int32([3, 1])]


def scales(*values):
    return np.float32([1, 1, *values])


def case(op_type, *inputs, name="", **options):
    return pytest.param(op_type, list(inputs), options, id=f"{op_type} {name}".strip())


# fmt: off
SMOOTH = [
    case("MaxPool", IMAGE, kernel_shape=[3, 2], pads=[1, 1, 1, 0], dilations=[1, 2], ceil_mode=1),
    case("MaxPool", IMAGE, kernel_shape=[6, 5], pads=[2, 2, 2, 2], name="large"),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    case("AveragePool", IMAGE, kernel_shape=[6, 5], pads=[2, 2, 2, 2], name="large"),
    case("LpPool", IMAGE, kernel_shape=[2, 2], p=3),
    case("GlobalLpPool", IMAGE),
    case("Resize", IMAGE, None, scales(2, 3), stored=[2], name="nearest"),
    case("Resize", IMAGE, None, scales(2, 1.5), stored=[2], mode="linear", name="linear"),
    case("Resize", IMAGE, None, scales(0.34, 0.3), stored=[2], mode="cubic", antialias=1),
    case("Resize", IMAGE, np.float32([0.13, -0.2, 0.83, 0.9]), None, np.array([4, 5]), stored=[3],
         axes=[2, 3], mode="linear", coordinate_transformation_mode="tf_crop_and_resize"),
    case("GridSample", IMAGE, GRID),
    case("GridSample", IMAGE, GRID, mode="cubic", padding_mode="reflection", name="cubic"),
    case("AffineGrid", normal(2, 2, 3), np.array([2, 1, 3, 4]), stored=[1]),
    case("RoiAlign", IMAGE, REGIONS, IMAGES, output_height=2, output_width=3, sampling_ratio=2),
    case("RoiAlign", IMAGE, REGIONS, IMAGES, output_height=2, output_width=3, name="adaptive"),
    case("MaxRoiPool", IMAGE, np.c_[np.float32(IMAGES), REGIONS], stored=[1], pooled_shape=[2, 3]),
    case("DeformConv", *DEFORMED, group=2, offset_group=2, strides=[2, 2], pads=[0, 1, 0, 1]),
    case("Col2Im", normal(2, 8, 12), np.array([4, 5]), np.array([2, 2]), stored=[1, 2]),
    case("DFT", normal(2, 5, 1), np.array(7), stored=[1]),
    case("DFT", normal(2, 5, 2), inverse=1, onesided=1, name="to real"),
    case("STFT", normal(2, 20, 1), np.array(3), normal(8), stored=[1]),
    case("LSTM", *LSTM, outputs=3, hidden_size=2, direction="bidirectional"),
    case("SoftmaxCrossEntropyLoss", normal(2, 4, 2), LABELS, normal(4) ** 2, ignore_index=-1),
    case("AveragePool", normal(1, 2, 14, 15), kernel_shape=[7, 6], strides=[3, 2], name="blocks"),
]
OTHERS = [
    *(case("GridSample", IMAGE, GRID * 2, mode=mode, padding_mode=padding, align_corners=aligned,
           name=f"{mode} {padding} {aligned}")
      for mode in ("nearest", "linear", "cubic")
      for padding, aligned in [("zeros", 1), ("border", 0), ("reflection", 0), ("reflection", 1)]),
    case("GridSample", IMAGE, GRID, opset=16, mode="bicubic", name="old name"),
    case("GridSample", normal(1, 2, 3, 1, 4), normal(1, 2, 2, 2, 3), padding_mode="reflection"),
    case("RoiAlign", IMAGE, REGIONS, IMAGES, opset=10, mode="max", output_height=2, name="max"),
    case("RoiAlign", IMAGE, REGIONS[:0], IMAGES[:0], sampling_ratio=1, name="no regions"),
    case("MaxPool", np.ones((1, 2, 7, 7), np.uint8), outputs=2, kernel_shape=[6, 6], name="ties"),
    case("GlobalMaxPool", normal(2, 3, 4)),
    case("Resize", np.int32([[2**30 + 1, 5]]), None, np.float32([2, 1.5]), stored=[2], name="int"),
    case("Resize", normal(1, 10), None, np.float32([1, 0.7]), stored=[2], name="10 by 0.7"),
    case("STFT", normal(2, 20), np.array(4), None, np.array(6), stored=[1, 3], name="rank 2"),
    case("DFT", normal(2, 6, 3, 2), np.array(4), opset=17, stored=[1], name="old axis"),
    case("HammingWindow", np.array(9), stored=[0], periodic=0),
    case("MelWeightMatrix", 20, 128, 16000, np.float32(50), np.float32(7600), stored=range(5)),
]
# fmt: on


@pytest.mark.parametrize(("op_type", "inputs", "options"), SMOOTH + OTHERS)
def test_matches_onnx_runtime(op_type, inputs, options):
    assert_matches_onnx_runtime(*node_model(op_type, inputs, **options))


@pytest.mark.large
@pytest.mark.parametrize(("op_type", "inputs", "options"), SMOOTH)
def test_derivatives_to_second_order_and_batching(op_type, inputs, options):
    inputs = [x.astype(float) if x is not None and x.dtype == "f" else x for x in inputs]
    if op_type == "Resize" and inputs[2] is not None:
        inputs[2] = np.float32(inputs[2])
    source, feeds = node_model(op_type, inputs, opset=22, **options)
    floats = {name: x for name, x in feeds.items() if x.dtype == float}
    with jax.enable_x64(True):
        model = onnx_jax.load(source)
        function = jax.jit(lambda floats: jax.tree.leaves(model(feeds | floats))[0])
        check_grads(function, (floats,), order=2, eps=1e-6, atol=1e-4, rtol=1e-4)
        batched = jax.vmap(function)(jax.tree.map(lambda x: np.stack([x / 2, x]), floats))
        assert_same(batched[1], function(floats))


@pytest.mark.parametrize(("op_type", "inputs", "options"), [SMOOTH[at] for at in (0, 2, 6, 7, 10)])
def test_channels_last_gives_the_same(op_type, inputs, options):
    function = onnx_jax.ops.registry.find("", op_type, 22).function
    x, *others = inputs
    attributes = {key: value for key, value in options.items() if key != "stored"}
    last = jax.jit(lambda x: function(x, *others, **attributes, channel_axis=-1))
    [expected] = run(*node_model(op_type, inputs, **options))
    assert_same(last(x.transpose(0, 2, 3, 1)), expected.transpose(0, 2, 3, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "shape"),
    [
        (*SMOOTH[at].values, shape)
        for at, shape in [
            *((at, "n, 4, h + 5, w + 5") for at in (0, 2, 6, 7)),
            (20, "n, t + 8, 1"),
            (21, "t + 2, 2, 2"),
        ]
    ],
)
def test_sizes_may_be_symbolic(op_type, inputs, options, shape):
    source, _ = node_model(op_type, inputs, **options | {"stored": range(1, 9)})
    expected = run(source, {"x0": inputs[0]})[0]
    source.graph.input[0].type.tensor_type.ClearField("shape")
    model = onnx_jax.load(source)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
    exported = jax.export.export(jax.jit(lambda x: jax.tree.leaves(model(x))[0]))(spec)
    assert_same(exported.call(inputs[0]), expected, atol=1e-5)


def test_the_first_of_equal_maxima_takes_the_gradient():
    pool = onnx_jax.op("MaxPool")
    gradient = jax.grad(lambda x: pool(x, kernel_shape=[2], strides=[2]).sum())(jnp.ones((1, 1, 4)))
    np.testing.assert_array_equal(gradient, [[[1, 0, 1, 0]]])


def test_lp_pool_has_a_finite_gradient_at_zero():
    total = lambda x: onnx_jax.op("LpPool")(x, kernel_shape=[2]).sum()  # noqa: E731
    np.testing.assert_allclose(jax.grad(total)(jnp.array([[[0.0, 0.0, 3.0]]])), [[[0, 0, 1]]])


def test_padding_past_a_sequences_length_reaches_nothing():
    x, *weights = LSTM
    dirty = x.copy()
    dirty[1:, 1] = np.nan

    def total(w, x):
        return onnx_jax.op("LSTM")(x, w, *weights[1:], hidden_size=2, direction="bidirectional")[
            0
        ].sum()

    assert_same(jax.grad(total)(weights[0], dirty), jax.grad(total)(weights[0], x))


def test_an_empty_scales_is_an_absent_one():
    empty, sizes = np.zeros(0, np.float32), np.array([2, 4, 12, 7])
    assert_same(run(*node_model("Resize", [IMAGE, empty, empty, sizes])), [IMAGE.repeat(2, 2)])


def test_resize_repeats_strings_and_rounds_integers():
    words = np.array(["a", "b"], object)
    assert run(*node_model("Resize", [words, None, np.float32([2])]))[0].tolist() == [*"aabb"]
    resized = run(*node_model("Resize", [np.uint8([0, 255]), None, np.float32([2])], mode="linear"))
    assert_same(resized, [np.uint8([0, 64, 191, 255])])


def test_resize_of_a_long_signal_needs_no_matrix():
    inputs = [normal(1, 1, 1, 2000), None, np.float32([1, 1, 1, 300])]
    assert_matches_onnx_runtime(*node_model("Resize", inputs, mode="linear"))


def test_upsample_of_opset_1():
    old = node_model("Upsample", [IMAGE], opset=1, height_scale=2.0, width_scale=3.0)
    assert_same(run(*old), [IMAGE.repeat(2, 2).repeat(3, 3)])


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_among_many_boxes(centred):
    boxes, scores = abs(normal(2, 200, 4)), normal(2, 3, 200).round(1)
    inputs = [boxes, scores, [30], np.float32([0.3]), np.float32([0.2])]
    assert_matches_onnx_runtime(*node_model("NonMaxSuppression", inputs, center_point_box=centred))


@pytest.mark.parametrize("limit", [130, 5000])
@pytest.mark.parametrize("spread", [0.2, 3, 100])
def test_suppression_among_thousands_of_boxes(spread, limit):
    boxes = np.concatenate([spread * normal(1, 3000, 2), 1 + abs(normal(1, 3000, 2, seed=1))], -1)
    inputs = [boxes, normal(1, 2, 3000), [limit], np.float32([0.3])]
    assert_matches_onnx_runtime(*node_model("NonMaxSuppression", inputs, center_point_box=1))


@pytest.mark.parametrize("size", [89, 90, 100])
@pytest.mark.parametrize(("kernel", "stride"), [(30, 30), (30, 7), (29, 28), (31, 40), (40, 10)])
def test_a_long_average(size, kernel, stride):
    options = {"kernel_shape": [kernel], "strides": [stride], "pads": [3, 1], "ceil_mode": 1}
    assert_matches_onnx_runtime(*node_model("AveragePool", [normal(2, 3, size)], **options))


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        case("RoiAlign", IMAGE, REGIONS, np.array([0, 2, 1]), sampling_ratio=1),
        case("MaxUnpool", normal(1, 1, 1), np.array([[[2]]]), kernel_shape=[2]),
        case("NegativeLogLikelihoodLoss", normal(2, 4, 2), LABELS),
        case("LSTM", *LSTM[:4], np.int32([4, 1]), hidden_size=2, direction="bidirectional"),
    ],
)
def test_an_index_out_of_range_is_a_fault(op_type, inputs, options):
    with pytest.raises(onnx_jax.InputError, match=r"must be in \[0, \d[)\]]; got"):
        run(*node_model(op_type, inputs, **options))


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [2, 0, 1, 0]])
def test_an_average_whose_only_window_reaches_past_the_data(pads, counts_padding):
    options = {"kernel_shape": [40, 3], "strides": [40, 2], "pads": pads, "ceil_mode": 1}
    options["count_include_pad"] = counts_padding
    assert_matches_onnx_runtime(*node_model("AveragePool", [normal(2, 3, 7, 7)], **options))
