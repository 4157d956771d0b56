"""The float operators that ONNX Runtime's optimiser writes."""

import numpy as np
import pytest

import onnx_jax
from tests.helpers import (
    assert_matches_onnx_runtime,
    assert_same,
    node_model,
    normal,
    onnx_runtime,
    run,
)
from tests.ops.quantized_helpers import assert_jit_matches_onnx_runtime, codes, microsoft

X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (normal(8, seed=seed) for seed in range(3))
IMAGE, FILTERS = normal(2, 4, 5, 6), normal(8, 2, 3, 3)
WINDOW = {"group": 2, "pads": [1, 1, 1, 1]}
IDS = codes(2, 3).astype(np.int32) % 5
TABLES = [normal(5, 8), normal(6, 8), normal(2, 8), GAMMA, BETA]
MASK = np.array([[1, 1, 0], [1, 0, 1]], np.int32)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.3}),
        ("FusedMatMul", [normal(4, 2, 3, 5), normal(2, 3, 4, 6)], {"transA": 1, "transBatchA": 1}),
        ("FusedMatMul", [X, normal(8, 2, 5)], {"transBatchB": 1}),
        ("FusedMatMul", [BIAS, normal(8, 5)], {"transA": 1}),
        ("FusedGemm", [X[0], normal(8, 8), BIAS], {"activation": "Tanh", "transB": 1, "beta": 2.0}),
        ("FusedGemm", [X[0], normal(8, 5)], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("FusedConv", [IMAGE, FILTERS, BIAS, normal(2, 8, 5, 6)], {"activation": "Relu", **WINDOW}),
        (
            "FusedConv",
            [IMAGE, FILTERS],
            {"activation": "Clip", "activation_params": [0.0, 2.0], **WINDOW},
        ),
        (
            "FusedConv",
            [IMAGE, FILTERS],
            {"activation": "HardSigmoid", "activation_params": [0.1, 0.4], **WINDOW},
        ),
        ("SkipLayerNormalization", [X, SKIP[0], GAMMA], {"epsilon": 0.1}),
        ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, MASK], {"outputs": 3}),
        (
            "EmbedLayerNormalization",
            [IDS, None, *TABLES[:2], None, GAMMA, BETA, None, IDS[:1]],
            {"outputs": 2},
        ),
    ],
)
def test_against_onnx_runtime(op_type, inputs, attributes):
    assert_jit_matches_onnx_runtime(*microsoft(op_type, inputs, **attributes))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
@pytest.mark.parametrize(
    ("op_type", "weights"),
    [
        ("SkipLayerNormalization", [GAMMA, BETA, BIAS]),
        ("SkipSimplifiedLayerNormalization", [GAMMA, BIAS]),
    ],
)
def test_skip_normalizations_with_their_sum(op_type, weights, dtype, tolerance):
    model, feeds = microsoft(op_type, [x.astype(dtype) for x in (X, SKIP, *weights)], outputs=4)
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    assert_matches_onnx_runtime(model, feeds, tolerance, tolerance)


@pytest.mark.parametrize("op_type", ["SimplifiedLayerNormalization", "LayerNormalization"])
@pytest.mark.parametrize(("scale", "axis"), [(GAMMA, -1), (SKIP[0], 1)])
def test_normalizations_in_the_default_domain(op_type, scale, axis):
    model = node_model(op_type, [X, scale], opset=14, axis=axis, epsilon=0.01, stash_type=1)
    assert_matches_onnx_runtime(*model)


# ONNX Runtime has the operators of diffusion models on GPU only. So it runs what they replace.


def standard(op_type, *inputs, **attributes):
    return onnx_runtime(*node_model(op_type, inputs, **attributes))[0]


def last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("skip", [None, normal(2, 8), normal(2, 8, 3, 4, seed=1)])
def test_group_norms(channels_last, skip):
    x, laid = normal(2, 8, 3, 4), last if channels_last else np.asarray
    attributes = {"groups": 2, "activation": int(skip is not None), "channels_last": channels_last}
    if skip is None:
        expected = standard("GroupNormalization", x, GAMMA, BETA, num_groups=2)
        model = microsoft("GroupNorm", [laid(x), GAMMA, BETA], **attributes)
        return assert_same(run(*model), [laid(expected)], 1e-4, 1e-5)
    total = x + (skip[..., None, None] if skip.ndim == 2 else skip) + BIAS[:, None, None]
    y = standard("GroupNormalization", total, GAMMA, BETA, num_groups=2)
    model = microsoft(
        "SkipGroupNorm", [laid(x), GAMMA, BETA, laid(skip), BIAS], outputs=2, **attributes
    )
    assert_same(run(*model), [laid(y / (1 + np.exp(-y))), laid(total)], 1e-4, 1e-5)


@pytest.mark.parametrize("optimize", [True, False])
def test_nhwc_conv(optimize):
    model = microsoft("NhwcConv", [last(IMAGE), last(FILTERS), BIAS], strides=[2, 1], **WINDOW)
    expected = standard("Conv", IMAGE, FILTERS, BIAS, strides=[2, 1], **WINDOW)
    assert_same(run(*model, optimize=optimize), [last(expected)], 1e-4, 1e-5)


def test_bias_split_gelu_and_bias_add():
    left, right = np.split(X + BIAS, 2, -1)
    expected = left * standard("Gelu", right)
    assert_same(run(*microsoft("BiasSplitGelu", [X, BIAS])), [expected], 1e-4, 1e-5)
    assert_same(run(*microsoft("BiasAdd", [X, BIAS, SKIP])), [X + BIAS + SKIP])


def test_a_word_outside_the_embedding_is_a_fault():
    with pytest.raises(onnx_jax.InputError, match="size 5; got 7"):
        run(*microsoft("EmbedLayerNormalization", [IDS * 0 + 7, IDS % 2, *TABLES]))


def test_an_unknown_activation_is_refused_by_name():
    with pytest.raises(onnx_jax.UnsupportedError, match="ScaledTanh"):
        run(*microsoft("FusedGemm", [X[0], normal(8, 5)], activation="ScaledTanh"))
