"""BatchNormalization in every version and mode, against its formula and ONNX Runtime."""

from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import onnx
import pytest
from jax.test_util import check_grads
from onnx import numpy_helper

import onnx_jax
from onnx_jax.ops.batch_normalization import batch_normalization_by_output_count
from tests.helpers import assert_matches_onnx_runtime, assert_same, node_model, normal, run

NAME = "BatchNormalization"
VERSIONS = [1, 6, 7, 9, 14, 15]
FILES = sorted((Path(__file__).parents[2] / "models/batch_normalization").glob("*.prototxt"))
EPSILON, MOMENTUM = (float(np.float32(default)) for default in (1e-5, 0.9))


def operands(*shape, per_activation=False, dtypes=(np.float32,) * 3):
    sizes = shape[1:] if per_activation else shape[1:2] or (1,)
    scale, bias, mean, var = (normal(*sizes, seed=seed) for seed in range(1, 5))
    arrays = (normal(*shape) * 2 + 1, scale, bias, mean, var**2 + 0.5)
    return [array.astype(dtypes[at]) for array, at in zip(arrays, (0, 1, 1, 2, 2))]


def formula(x, scale, bias, mean, var, *, training, epsilon=EPSILON, momentum=MOMENTUM):
    """All five outputs, computed in float64."""
    data, shape = x.astype(float), scale.shape
    data = data.reshape(len(x), scale.size, -1)
    scale, bias, old_mean, old_var = (
        a.astype(float).reshape(-1, 1) for a in (scale, bias, mean, var)
    )
    used_mean = data.mean((0, 2))[:, None] if training else old_mean
    used_var = data.var((0, 2))[:, None] if training else old_var
    y = (data - used_mean) / np.sqrt(used_var + epsilon) * scale + bias
    statistics = (
        old_mean * momentum + used_mean * (1 - momentum),
        old_var * momentum + used_var * (1 - momentum),
        used_mean,
        1 / np.sqrt(used_var + epsilon),
    )
    return [
        y.reshape(x.shape).astype(x.dtype),
        *(a.reshape(shape).astype(mean.dtype) for a in statistics),
    ]


def mode(version, training):
    """The arguments of `node_model` that select a mode."""
    if version >= 14:
        return {"opset": version, "outputs": 3 if training else 1, "training_mode": int(training)}
    return {"opset": version, "outputs": 5 if training else 1}


def test_each_version_and_mode_has_a_readable_model():
    wanted = {f"v{version}_{each}" for version in VERSIONS for each in ("inference", "training")}
    assert wanted <= {path.stem for path in FILES}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_readable_model(path):
    proto = onnx.load(path)
    onnx.checker.check_model(proto, full_check=True)
    x = normal(3, 2, 2, 2, dtype=onnx_jax.load(path).inputs[0].dtype)
    stored = map(numpy_helper.to_array, proto.graph.initializer)
    expected = formula(x, *stored, training="training" in path.stem, epsilon=0.001, momentum=0.75)
    rtol = 2e-3 if x.dtype == np.float16 else 1e-5
    assert_same(run(path, {"X": x}), expected[: len(proto.graph.output)], rtol)


@pytest.mark.parametrize("version", VERSIONS[::2])
def test_a_symbolic_batch_in_training(version):
    inputs = operands(4, 3, 2)
    proto, _ = node_model(NAME, inputs, stored=range(1, 5), **mode(version, True))
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    actual = onnx_jax.load(proto).export().call(inputs[0])
    assert_same(actual, formula(*inputs, training=True)[: len(actual)])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("version", "attributes"), [(7, {}), (7, {"spatial": 0}), (9, {}), (14, {}), (15, {})]
)
def test_matches_onnx_runtime(version, attributes, training):
    inputs = operands(4, 3, 2, 5, per_activation=bool(attributes))
    settings = mode(version, training) | attributes | {"epsilon": 0.01, "momentum": 0.6}
    model, feeds = node_model(NAME, inputs, **settings)
    if training and attributes:  # ONNX Runtime can't train per activation.
        assert_same(run(model, feeds), formula(*inputs, training=True, epsilon=0.01, momentum=0.6))
    else:
        assert_matches_onnx_runtime(model, feeds)


@pytest.mark.parametrize(
    ("version", "attributes", "outputs", "training"),
    [
        (1, {"is_test": 0, "consumed_inputs": [0, 0, 0, 1, 1]}, "y", False),
        (1, {}, "y m v a b", True),
        (6, {"is_test": 0}, "y", False),
        (6, {"is_test": 1}, "y m v a b", False),
        (6, {"is_test": 0}, "y m v", True),
        (7, {"momentum": 0.9, "spatial": 1}, "y", False),
        (7, {}, "y - v - b", True),
        (9, {}, "y - - - -", True),
        (9, {}, "- m", True),
        (14, {"training_mode": 1}, "y", True),
        (15, {"training_mode": 1}, "y - v", True),
        (15, {}, "y - -", False),
    ],
)
def test_what_selects_training(version, attributes, outputs, training):
    inputs, names = operands(4, 3, 2, 2), [name.strip("-") for name in outputs.split()]
    model, feeds = node_model(NAME, inputs, opset=version, stored=range(1, 5), **attributes)
    model.graph.node[0].output[:] = names
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, filter(None, names)))
    expected = [array for name, array in zip(names, formula(*inputs, training=training)) if name]
    assert_same(run(model, feeds), expected)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("rank", range(1, 7))
def test_any_rank(rank, training):
    inputs = operands(*[3] * rank)
    actual = run(*node_model(NAME, inputs, **mode(9, training)))
    assert_same(actual, formula(*inputs, training=training)[: len(actual)])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("version", "dtypes", "tolerance"),
    [
        (1, (np.float16,) * 3, 1e-3),
        (6, (np.float64,) * 3, 1e-13),
        (14, (ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.float32), 8e-3),
        (15, (np.float16, ml_dtypes.bfloat16, np.float64), 1e-3),
        (15, (np.float64, np.float32, np.float16), 1e-13),
    ],
)
def test_types(version, dtypes, tolerance, training):
    inputs = operands(4, 3, 5, dtypes=dtypes)
    actual = run(*node_model(NAME, inputs, **mode(version, training)))
    assert_same(actual, formula(*inputs, training=training)[: len(actual)], tolerance, 1e-13)


@pytest.mark.parametrize(("dtype", "centre", "spread"), [("f4", 1e4, 1), ("f2", 1e4, 100)])
def test_statistics_are_accurate_far_from_zero(dtype, centre, spread):
    _, *parameters = operands(64, 3, 32, 32)
    inputs = [(normal(64, 3, 32, 32) * spread + centre).astype(dtype), *parameters]
    y, *statistics = run(*node_model(NAME, inputs, momentum=0.0, **mode(15, True)))
    expected = formula(*inputs, training=True, momentum=0.0)
    assert_same(y, expected[0], max(np.finfo(dtype).eps, 1e-5), 1e-5)
    assert_same(statistics, expected[1:3])


def test_an_empty_batch_leaves_the_statistics_alone():
    inputs = operands(0, 3, 2)
    assert_same(run(*node_model(NAME, inputs, **mode(15, True))), [inputs[0], *inputs[3:]])


@pytest.mark.parametrize("version", [6, 7])
def test_spatial_zero_with_one_parameter_a_channel(version):
    inputs = operands(2, 3, 3, 3)
    actual = run(*node_model(NAME, inputs, opset=version, spatial=0))
    assert_same(actual, formula(*inputs, training=False)[:1])


@pytest.mark.parametrize("spatial", [0, 1])
def test_channels_last(spatial):
    x, *parameters = operands(4, 3, 2, 5, per_activation=not spatial)
    y, *statistics = jax.jit(
        lambda *inputs: batch_normalization_by_output_count(
            *inputs, spatial=spatial, num_outputs=5, channel_axis=-1
        )
    )(np.moveaxis(x, 1, -1), *parameters)
    assert_same([np.moveaxis(y, -1, 1), *statistics], formula(x, *parameters, training=True))


@pytest.mark.parametrize(("version", "training"), [(15, False), (15, True), (9, True)])
def test_gradients_match_finite_differences(version, training):
    inputs = operands(4, 3, 2, dtypes=(np.float64,) * 3)
    model = onnx_jax.load(node_model(NAME, inputs, **mode(version, training))[0])
    with jax.enable_x64(True):
        check_grads(
            jax.jit(lambda *arrays: jax.tree.leaves(model(*arrays))), inputs, order=2, modes=["rev"]
        )


@pytest.mark.parametrize("version", VERSIONS)
def test_one_version_alone(version):
    function, inputs = onnx_jax.op(NAME, opset=version), operands(4, 3, 2, 2)
    assert_same(function(*inputs), formula(*inputs, training=False)[0])
    selection = {"training_mode": True} if version >= 14 else {"num_outputs": 5}
    actual = jax.jit(lambda *arrays: function(*arrays, momentum=0.5, **selection))(*inputs)
    assert_same(actual, formula(*inputs, training=True, momentum=0.5)[: 3 if version >= 14 else 5])


@pytest.mark.parametrize(
    ("version", "count", "settings", "rule"),
    [
        (9, 4, {}, "has 4 inputs; it takes 5"),
        (15, 5, {"outputs": 5, "training_mode": 1}, "has 5 outputs; it takes 1 to 3"),
        (14, 5, {"outputs": 3}, "need training_mode=1"),
        (6, 5, {"consumed_inputs": [0]}, "'consumed_inputs', which this version doesn't have"),
        (7, 5, {"is_test": 1}, "'is_test', which this version doesn't have"),
        (9, 5, {"spatial": 1}, "'spatial', which this version doesn't have"),
        (9, 5, {"training_mode": 1}, "'training_mode', which this version doesn't have"),
    ],
)
def test_errors_at_load(version, count, settings, rule):
    model, _ = node_model(NAME, operands(2, 3, 2)[:count], opset=version, **settings)
    with pytest.raises(onnx_jax.ModelError, match=rf"'y0' \({NAME}, version {version}\).*{rule}"):
        onnx_jax.load(model)


@pytest.mark.parametrize(
    ("version", "inputs", "rule"),
    [
        (9, operands(2, 3, dtypes=("f2", "f4", "f4")), "scale has type float32.*type of X"),
        (9, operands(2, 3, dtypes=(ml_dtypes.bfloat16,) * 3), "X has type bfloat16"),
        (14, operands(2, 3, dtypes=("f2", "f4", "f4")), "scale has type float32.*type of X"),
        (15, operands(2, 3, dtypes=("i4", "f4", "f4")), "X has type int32"),
        (15, [normal(2, 4), *operands(2, 3)[1:]], r"scale has shape \(3,\); it must be \(4,\)"),
        (15, [*operands(2, 3)[:4], normal(1)], r"var has shape \(1,\); it must be \(3,\)"),
        (7, operands(2, 3, 2, per_activation=True), "one value for each channel"),
        (15, operands(2, 3, 2, per_activation=True), "one value for each channel"),
        (9, [np.float32(1), *operands(2)[1:]], "rank 0"),
    ],
)
def test_errors_in_types_and_shapes(version, inputs, rule):
    with pytest.raises(onnx_jax.ModelError, match=rf"'y0' \({NAME}, version {version}\).*{rule}"):
        run(*node_model(NAME, inputs, opset=version))
