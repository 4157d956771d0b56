"""Real models, exported with the file's symbolic dimensions."""

import jax
import numpy as np
import onnxruntime
import pytest

import onnx_jax
from models.zoo import ZOO

pytestmark = pytest.mark.large


@pytest.mark.parametrize(
    "name",
    [
        *("resnet50_bn", "mobilenetv2", "vit_dynamo", "detr", "minilm", "minilm_optimized"),
        *("bert_dynamo", "whisper_encoder", "whisper_decoder", "silero"),
    ],
)
def test_lowers_for_every_platform_and_runs(name):
    entry, fixed = ZOO[name], {"sr": 16_000} if name == "silero" else {}
    model = onnx_jax.load(entry.fetch()).bind(fixed)
    # Silero's branches on its own sizes only fit together for one length of window.
    specs = ["batch, 576", "2, batch, 128"] if name == "silero" else []
    exported = model.export(*specs, platforms=["cpu", "cuda", "tpu"])
    exported = jax.export.deserialize(exported.serialize())
    session = onnxruntime.InferenceSession(entry.path)
    for batch, length in [(1, 9), (2, 24)]:
        inputs = entry.inputs(batch, length)
        results = exported.call(*(inputs[info.name] for info in model.inputs))
        for ours, theirs in zip(jax.tree.leaves(results), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, 0, 1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
@pytest.mark.parametrize("name", ["resnet50", "minilm", "smollm2", "smollm2_int4"])
def test_lowers_with_the_kernels_of_one_platform(name, platform):
    model = onnx_jax.load(ZOO[name].fetch())
    # One file leaves the size of a head open, though only one size works.
    open_ended = (info for info in model.inputs if "kv_cache_dim" in info.shape)
    specs = {info.name: (*info.shape[:-1], 64) for info in open_ended}
    exported = model.export(specs, platforms=[platform])
    assert exported.platforms == (platform,)
    assert jax.export.is_symbolic_dim(exported.out_avals[0].shape[0])
