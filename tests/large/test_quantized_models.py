"""Models after ONNX Runtime's optimiser and quantisers, against ONNX Runtime."""

import jax
import numpy as np
import onnxruntime
import pytest

import onnx_jax
from models.zoo import ZOO, select

pytestmark = pytest.mark.large

FUSED = select(["minilm_optimized", "bert_optimized"])
HALVED = select(["*_fp16"])
QUANTIZED = select(["minilm_int8", "*_dynamic*", "*_qdq*", "*_qoperator*"])


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


@pytest.fixture(autouse=True)
def release_programs():
    yield
    jax.clear_caches()


def in_onnx_runtime(entry, inputs):
    return onnxruntime.InferenceSession(entry.fetch()).run(None, inputs)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@each(FUSED)
def test_fused_encoders(entry):
    model = onnx_jax.load(entry.fetch())
    for call, inputs in [(model, entry.inputs(1, 128)), (jax.jit(model), entry.inputs(3, 17))]:
        for ours, theirs in zip(jax.tree.leaves(call(inputs)), in_onnx_runtime(entry, inputs)):
            np.testing.assert_allclose(ours, theirs, 0, 1e-4 * np.abs(theirs).max(), strict=True)


@each(HALVED + QUANTIZED)
def test_as_near_the_float_model_as_onnx_runtime(entry):
    """A value that rounds the other way changes all later layers, so runs differ by that noise."""
    inputs = entry.inputs(8, 40)
    ours = np.asarray(jax.tree.leaves(jax.jit(onnx_jax.load(entry.fetch()))(inputs))[0])
    theirs, exact = (in_onnx_runtime(e, inputs)[0] for e in (entry, ZOO[entry.original]))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    # ONNX Runtime's CPU kernels keep float32 between float16 nodes, where the file says to round.
    assert distance(ours, exact) < (3e-3 if entry in HALVED else 1.1 * distance(theirs, exact))


@each(select(["minilm_int8", "mobilenetv2_dynamic_per_channel", "mobilenetv2_q*_per_channel"]))
def test_scales_are_not_params(entry):
    assert not [name for name in onnx_jax.load(entry.fetch()).params if name.endswith("scale")]
