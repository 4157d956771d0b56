"""Published and exported models against ONNX Runtime. A missing file is fetched first."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_jax
from models.zoo import ZOO, select
from models.zoo.samples import voice
from models.zoo.text import MINILM_REPOSITORY
from tests.core.padding_helpers import counting_padded_runs

pytestmark = pytest.mark.large

STATIC = select(
    [
        *("resnet50", "resnet50_bn", "mobilenetv2", "vit", "vit_dynamo", "light_*", "detr"),
        *("convnext", "swin", "regnet", "efficientnet", "segformer", "deeplab"),
        *("minilm", "bert", "bert_dynamo", "whisper_*", "silero*"),
        *("graph_network", "chamfer", "stencil", "sliding_window"),
    ]
)
GENERATOR = "/decoder/decoder/generator"
# Kokoro sums its pitch into a phase of many thousand radians, and then takes the angle of
# near-empty frequency bins. These values come before that point.
KOKORO_BEFORE_PHASE = [
    f"{GENERATOR}/f0_upsamp/Resize_output_0",
    f"{GENERATOR}/ups.0/ConvTranspose_output_0",
]
KOKORO_PHASE = f"{GENERATOR}/Concat_3_output_0"


@pytest.fixture(scope="module", params=STATIC, ids=lambda entry: entry.name)
def loaded(request):
    """An entry, with the one model and the one session that all of its tests share."""
    path = request.param.fetch()
    yield request.param, onnx_jax.load(path), onnxruntime.InferenceSession(path)
    jax.clear_caches()


def assert_close(actual, expected):
    """To 1e-4 of each output's largest value."""
    actual = actual if isinstance(actual, tuple) else (actual,)
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = 1e-4 * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, 0, tolerance, equal_nan=False, strict=True)


def with_rate_bound(model, inputs):
    """Silero's sample rate selects a branch, so it must stay known under a transformation."""
    return model.bind(sr=inputs["sr"]) if "sr" in inputs else model


def without_rate(inputs):
    return {name: value for name, value in inputs.items() if name != "sr"}


def test_direct_calls_at_several_shapes(loaded):
    entry, model, session = loaded
    for batch, length in [(1, 128), (3, 17), (2, 60)]:
        inputs = entry.inputs(batch if entry.batched else 1, length, seed=batch)
        assert_close(model(inputs), session.run(None, inputs))


def test_under_jit(loaded):
    entry, model, session = loaded
    inputs = entry.inputs(2 if entry.batched else 1, 60)
    actual = jax.jit(with_rate_bound(model, inputs))(without_rate(inputs))
    assert_close(actual, session.run(None, inputs))


def test_under_vmap(loaded):
    entry, model, session = loaded
    examples = [entry.inputs(1, 24, seed) for seed in range(2)]
    stacked = jax.tree.map(lambda *values: np.stack(values), *map(without_rate, examples))
    expected = [np.stack(values) for values in zip(*(session.run(None, x) for x in examples))]
    assert_close(jax.vmap(with_rate_bound(model, examples[0]))(stacked), expected)


def test_minilm_by_its_hub_name():
    entry = ZOO["minilm"]
    model = onnx_jax.load(f"hf://{MINILM_REPOSITORY}/onnx/model.onnx")
    inputs = entry.inputs(2, 20)
    assert_close(model(inputs), onnxruntime.InferenceSession(entry.fetch()).run(None, inputs))


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("silero", 16_000),
        ("silero", 8_000),
        ("silero_op18_ifless", 8_000),
        ("silero_16k_op15", 16_000),
        ("silero_6.3", 16_000),
    ],
)
def test_silero_streamed_under_scan(name, rate):
    path = ZOO[name].fetch()
    step, context = rate // 1000 * 32, rate // 1000 * 4
    sound = voice(np.random.default_rng(0), 2, rate, rate)
    starts = range(0, rate - context - step, step)
    windows = np.stack([sound[:, start : start + context + step] for start in starts])
    initial = np.zeros((2, 2, 128), np.float32)

    session, state, expected = onnxruntime.InferenceSession(path), initial, []
    for window in windows:
        speech, state = session.run(None, {"input": window, "state": state, "sr": np.array(rate)})
        expected.append(speech)
    assert np.ptp(expected) > 0.5, "the sound must be heard as speech at times, and at times not"

    model = onnx_jax.load(path).bind(sr=rate)

    def listen(state, window):
        speech, state = model(input=window, state=state)
        return state, speech

    assert_close(jax.lax.scan(listen, jnp.asarray(initial), windows), [state, np.stack(expected)])


def test_piper_at_several_lengths():
    """In two halves, since the vocoder amplifies the rounding in its input more than tenfold.
    End to end, ONNX Runtime's waveform is itself up to 3e-4 from that of float64."""
    entry, latent = ZOO["piper"], "/Mul_7_output_0"
    proto = onnx.load(entry.fetch())
    proto.graph.output.add(name=latent)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    whole, vocoder = onnx_jax.load(proto), onnx_jax.load(entry.path, inputs=[latent])
    for length in (20, 50, 128, 70):
        inputs = entry.inputs(length=length)
        with counting_padded_runs() as padded:
            actual = whole(inputs, rng=jax.random.key(0))
        assert len(padded) == {20: 0, 50: 1}.get(length, 2)
        waveform, expected = session.run(None, inputs)
        assert actual[0].shape == waveform.shape
        assert_close(actual[latent], [expected])
        assert_close(vocoder(expected), [waveform])


@pytest.fixture(scope="module")
def kokoro_runs():
    """For a few lengths: the inputs, and ONNX Runtime's waveform and inner values by name."""
    proto = onnx.load(ZOO["kokoro"].fetch())
    [stft] = (node for node in proto.graph.node if node.op_type == "STFT")
    proto.graph.node.append(onnx.helper.make_node("Identity", stft.input[:1], ["source"]))
    for name in [*KOKORO_BEFORE_PHASE, KOKORO_PHASE, "source"]:
        proto.graph.output.add(name=name)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [output.name for output in proto.graph.output]
    samples = [ZOO["kokoro"].inputs(length=length) for length in (12, 30, 41)]
    return [(inputs, dict(zip(names, session.run(names, inputs)))) for inputs in samples]


def test_kokoro_before_its_phase(kokoro_runs):
    model = onnx_jax.load(ZOO["kokoro"].path, outputs=KOKORO_BEFORE_PHASE)
    for inputs, values in kokoro_runs:
        assert_close(model(inputs), [values[name] for name in KOKORO_BEFORE_PHASE])


def test_kokoro_after_a_given_phase(kokoro_runs):
    inputs, values = kokoro_runs[0]
    inputs = inputs | {KOKORO_PHASE: values[KOKORO_PHASE]}
    model = onnx_jax.load(ZOO["kokoro"].path, inputs=list(inputs))
    assert_close(model(inputs), [values["waveform"]])


def spectrogram(waveform):
    frames = np.lib.stride_tricks.sliding_window_view(np.asarray(waveform)[0], 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))


def with_numpy_stft(inputs, signal):
    """ONNX Runtime's waveform when NumPy gives the magnitudes and phases of its source signal."""
    proto = onnx.load(ZOO["kokoro"].path)
    next(node for node in proto.graph.node if KOKORO_PHASE in node.output).output[0] = "unused"
    proto.graph.input.append(onnx.helper.make_tensor_value_info(KOKORO_PHASE, 1, None))
    frames = np.lib.stride_tricks.sliding_window_view(signal[0], 20)[::5]
    bins = np.fft.rfft(frames * np.hanning(21)[:-1].astype(np.float32)).T
    polar = np.concatenate([np.abs(bins), np.angle(bins)])[None].astype(np.float32)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(None, inputs | {KOKORO_PHASE: polar})[0]


def test_kokoro_spectrogram(kokoro_runs):
    """The model reads the phases of bins that hold only rounding noise, so any other FFT moves its
    result. We may differ from ONNX Runtime about as much as it does from itself with NumPy's."""
    model = onnx_jax.load(ZOO["kokoro"].path)
    for inputs, values in kokoro_runs:
        waveform = model(inputs)
        assert waveform.shape == values["waveform"].shape
        actual, expected = spectrogram(waveform), spectrogram(values["waveform"])
        moved = spectrogram(with_numpy_stft(inputs, values["source"]))
        assert np.linalg.norm(actual - expected) < 1.5 * np.linalg.norm(moved - expected)
