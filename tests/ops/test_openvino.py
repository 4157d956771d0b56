"""The org.openvinotoolkit domain under jit, against OpenVINO itself."""

import sys

import jax
import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_same, node_model, normal, parse

# Importing openvino reports usage over the network, unless its telemetry package is missing.
sys.modules["openvino_telemetry"] = None
openvino = pytest.importorskip("openvino")

DOMAIN = "org.openvinotoolkit"
X = normal(2, 6, 5, 4)
MAPS = [normal(1, 2, 3, 4), normal(1, 3, 30, 50)]


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape, np.float32)


def both(name, inputs, stored=(), **attributes):
    """Our result and OpenVINO's."""
    model, feeds = node_model(name, inputs, opset=1, domain=DOMAIN, stored=stored, **attributes)
    core = openvino.Core()
    theirs = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return np.asarray(jax.jit(onnx_jax.load(model))(feeds)), theirs(feeds)[0]


def bounds(*values):
    return [np.float32(value) for value in values]


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("GroupNorm", [X, normal(6), normal(6, seed=1)], {"num_groups": 3, "eps": 0.1}),
        ("GroupNorm", [X, normal(1, 6, 1, 1), uniform(1, 6, 1, 1)], {"num_groups": 2, "eps": 1e-5}),
        ("ExperimentalDetectronGroupNorm", [X[0], normal(5), uniform(5)], {"num_groups": 1}),
        ("Normalize", [X, normal(6)], {"eps": 0.5}),
        ("Normalize", [X, normal(1)], {"eps": 1e-6, "across_spatial": 1, "channel_shared": 1}),
        ("Swish", [X], {}),
        ("Swish", [X, np.float32(0.3)], {}),
        ("FakeQuantize", [X, *bounds(-1, 1.5, 0, 10)], {"levels": 16}),
        (
            "FakeQuantize",
            [X, -uniform(1, 6, 1, 1), uniform(1, 6, 1, 1), *bounds(3, -2)],
            {"levels": 256},
        ),
    ],
)
def test_layers(name, inputs, attributes):
    assert_same(*both(name, inputs, range(1, 5), **attributes), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("places", "masked", "attributes"),
    [
        ((3, 3), False, {}),
        ((3, 5), True, {"strides": [2, 1], "pads": [1, 0, 1, 2], "deformable_groups": 2}),
        ((5, 4), True, {"auto_pad": "SAME_UPPER", "dilations": [1, 2], "group": 2}),
    ],
)
def test_deformable_convolution(places, masked, attributes):
    taps = 6 * attributes.get("deformable_groups", 1)
    inputs = [X, normal(2, 2 * taps, *places), normal(4, 6 // attributes.get("group", 1), 3, 2)]
    inputs += [uniform(2, taps, *places)] * masked
    assert_same(*both("DeformableConv2D", inputs, **attributes), 1e-4, 1e-5)


SSD = {"min_size": [8.0, 12.0], "max_size": [16.0, 20.0], "aspect_ratio": [2.0, 0.5, 3.0]}
CLUSTERS = {"width": [8.0, 30.0], "height": [12.0, 5.0]}


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("PriorBox", SSD | {"offset": 0.2, "img_h": 7, "img_w": 7, "step_h": 3.0, "step_w": 3.0}),
        ("PriorBox", SSD | {"flip": 1, "clip": 1, "step": 9.0, "variance": [0.1, 0.1, 0.2, 0.2]}),
        ("PriorBox", SSD | {"min_max_aspect_ratios_order": 0, "variance": [0.3]}),
        (
            "PriorBox",
            {"min_size": [0.2, 0.4], "aspect_ratio": [2.0], "scale_all_sizes": 0, "step": -1.0},
        ),
        ("PriorBox", {"min_size": [0.2], "scale_all_sizes": 0, "step": 0.3, "offset": 0.5}),
        ("PriorBox", {"fixed_size": [9.0, 16.0], "density": [2.0, 3.0], "aspect_ratio": [2.0]}),
        ("PriorBox", {"fixed_size": [9.5], "density": [2.0], "fixed_ratio": [2.0], "step": 8.0}),
        ("PriorBoxClustered", CLUSTERS | {"offset": 0.5}),
        (
            "PriorBoxClustered",
            CLUSTERS | {"step": 7.0, "clip": 1, "variance": [0.1, 0.2, 0.3, 0.4]},
        ),
        ("PriorBoxClustered", CLUSTERS | {"step_w": 7.0, "step_h": 5.0, "offset": 0.3}),
    ],
)
def test_priors(name, attributes):
    assert_same(*both(name, MAPS, **attributes))


@pytest.mark.parametrize(
    ("stages", "attributes"),
    [
        (1, {"eta": 1.0, "num_classes": 4}),
        (1, {"keep_top_k": 12, "top_k": 8, "code_type": "caffe.PriorBoxParameter.CENTER_SIZE"}),
        (1, {"keep_top_k": -1, "top_k": 5, "share_location": 0, "background_label_id": 2}),
        (
            1,
            {
                "keep_top_k": -1,
                "confidence_threshold": 0.7,
                "clip_after_nms": 1,
                "background_label_id": -1,
            },
        ),
        (1, {"keep_top_k": 50, "top_k": 9, "decrease_label_id": 1, "clip_before_nms": 1}),
        (
            1,
            {
                "keep_top_k": 20,
                "normalized": 0,
                "input_width": 2,
                "input_height": 3,
                "variance_encoded_in_target": 1,
            },
        ),
        (
            2,
            {
                "keep_top_k": 40,
                "objectness_score": 0.4,
                "code_type": "CENTER_SIZE",
                "confidence_threshold": 0.1,
            },
        ),
    ],
)
def test_detection_output(stages, attributes):
    images, priors, classes = 2, 30, 4
    low = uniform(images, priors, 2) * 0.7
    corners = np.concatenate([low, low + 0.2 + uniform(images, priors, 2, seed=1) / 4], -1)
    if not attributes.get("normalized", 1):
        corners = np.pad(corners, [(0, 0), (0, 0), (1, 0)])
    proposals = corners.reshape(images, 1, -1)
    if not attributes.get("variance_encoded_in_target"):
        proposals = np.concatenate([proposals, uniform(*proposals.shape)], 1)
    width = priors * 4 * (1 if attributes.get("share_location", 1) else classes)
    inputs = [normal(images, width) / 20, uniform(images, priors * classes), proposals]
    if stages == 2:
        inputs += [uniform(images, priors * 2), normal(images, width, seed=1) / 10]
    assert_same(*both("DetectionOutput", inputs, nms_threshold=0.3, **attributes))


def test_fake_quantize_with_equal_bounds_is_a_step():
    """OpenVINO's CPU plugin returns NaN here, so the expected values are from its definition."""
    y = onnx_jax.op("FakeQuantize", domain=DOMAIN)(X, *bounds(0.2, 0.2, -1, 1), levels=2)
    assert_same(y, np.where(X > 0.2, 1, -1).astype(np.float32))


def test_fake_quantize_passes_gradients_inside_its_range():
    function = onnx_jax.op("FakeQuantize", domain=DOMAIN)
    x = np.float32([-np.inf, -2, -0.3, 0.9, 2])
    for high, expected in ((1, [0, 0, 1, 1, 0]), (-1, [0] * 5)):
        limits = bounds(-1, high, -1, 1)
        gradient = jax.grad(lambda x, limits: function(x, *limits, levels=4).sum())(x, limits)
        assert_same(gradient, np.float32(expected))


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("GroupNorm", [X, normal(6), uniform(6)], {"num_groups": 3}),
        ("Normalize", [X, normal(6)], {}),
        ("FakeQuantize", [X, *bounds(-1, 1, 0, 1)], {"levels": 4}),
        ("PriorBox", MAPS, SSD),
        (
            "DetectionOutput",
            [normal(1, 8), uniform(1, 4), uniform(1, 2, 8)],
            {"nms_threshold": 0.5},
        ),
    ],
)
def test_old_files_use_the_default_domain(name, inputs, attributes):
    model, feeds = node_model(name, inputs, opset=10, **attributes)
    assert_same(onnx_jax.load(model)(feeds), both(name, inputs, **attributes)[1], 1e-4, 1e-5)


@pytest.mark.parametrize("domain", ["", f"{DOMAIN}."])
@pytest.mark.parametrize("shape", ["2, 8, 2, 2", "n, c, h, w"])
def test_group_norm_in_an_early_file_that_imports_no_domain(domain, shape):
    ramp = np.arange(1, 9, dtype=np.float32)
    graph = f"""g (float[{shape}] x, float[8] scale, float[8] bias) => (float[{shape}] y) {{
        y = {domain}GroupNorm<num_groups=4, eps=1e-6>(x, scale, bias)
    }}"""
    proto = parse(graph, opset=1, scale=ramp, bias=ramp)
    proto.ir_version = 3
    model, x = onnx_jax.load(proto), np.arange(64, dtype=np.float32).reshape(2, 8, 2, 2)
    expected = np.float32([-0.52752507, -0.09108937, 0.3453464, 0.78178215, 2.4364357])
    assert_same(model(x).ravel()[:5], expected)
    if shape.startswith("n"):
        assert_same(model(x[:1].reshape(1, 8, 4, 1)).ravel()[:5], expected)
