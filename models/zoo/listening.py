"""Models that take sound: Silero's voice activity detector, and Whisper."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from models.zoo.entry import Entry, Inputs, Sampler
from models.zoo.exporting import BATCH, BATCH_AND_SEQUENCE, exported, pretrained
from models.zoo.samples import voice

RATE = 16_000
WINDOW = 64 + 512  # Silero reads 512 new samples after the 64 before them.


def silero(name: str, version: str, sampler: Sampler, **traits: Any) -> Entry:
    """A file from the `silero-vad` wheel, which is downloaded but not installed."""
    filename = name.replace(f"_{version}", "").replace("silero", "silero_vad")

    def recipe(path: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            download = ["pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
            package = f"silero-vad=={version}"
            subprocess.run([sys.executable, "-m", *download, "-d", folder, package], check=True)
            with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
                path.write_bytes(wheel.read(f"silero_vad/data/{filename}.onnx"))

    return Entry(name, recipe, sampler, **traits)


def one_window(*names: str) -> Sampler:
    def sampler(rng: np.random.Generator, batch: int, length: int) -> Inputs:
        inputs = {
            "input": voice(rng, batch, WINDOW),
            "state": rng.normal(0, 0.1, (2, batch, 128)).astype(np.float32),
            "sr": np.array(RATE),
        }
        return {name: inputs[name] for name in names}

    return sampler


def windows(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    zeros = np.zeros((1, 1, 128), np.float32)
    return {"input": voice(rng, 1, length * WINDOW).reshape(length, -1), "h": zeros, "c": zeros}


def spectrogram(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    """Ten seconds of voice and twenty of silence, in 80 bands on Whisper's scale."""
    sound = np.pad(voice(rng, batch, 10 * RATE), [(0, 0), (0, 20 * RATE)])
    power = np.abs(np.fft.rfft(sound.reshape(batch, 3000, 160) * np.hanning(160))[..., :80]) ** 2
    level = np.log10(np.maximum(power, 1e-8 * power.max()))
    return {"input_features": np.ascontiguousarray((level.mT + 4) / 4, np.float32)}


def transcript(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    ids = rng.integers(256, 5000, (batch, length))
    ids[:, 0] = 50258  # The start of a transcript.
    sound = rng.standard_normal((batch, 1500, 384), np.float32)
    return {"input_ids": ids, "encoder_hidden_states": sound}


WHISPER = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny")


def whisper_decoder() -> Any:
    """The decoder under the head that gives logits."""
    from transformers import WhisperForCausalLM

    whisper = WHISPER()
    network = WhisperForCausalLM(whisper.config)
    network.model.decoder, network.proj_out = whisper.model.decoder, whisper.proj_out
    # This class takes the encoder's states as the first item of a tuple.
    network.register_forward_pre_hook(
        lambda _, __, inputs: (
            (inputs["input_ids"],),
            {"encoder_outputs": (inputs["encoder_hidden_states"],), "use_cache": False},
        ),
        with_kwargs=True,
    )
    return network


ENTRIES = [
    # Release 6.3 has fewer files than 6.2.3, and lacks the deep nests of If nodes.
    silero("silero", "6.2.3", one_window("input", "state", "sr")),
    silero("silero_16k_op15", "6.2.3", one_window("input", "state", "sr")),
    silero("silero_op18_ifless", "6.2.3", one_window("input", "sr", "state")),
    silero("silero_half", "6.2.3", one_window("input", "state")),
    silero("silero_openvino_16k", "6.2.3", one_window("input", "state"), batched=False),
    silero("silero_16k_sequence", "6.2.3", windows, batched=False, has_length=True),
    silero("silero_6.3", "6.3", one_window("input", "state", "sr")),
    silero("silero_6.3_16k_op15", "6.3", one_window("input", "state", "sr")),
    silero("silero_6.3_16k_sequence", "6.3", windows, batched=False, has_length=True),
    exported(
        "whisper_encoder",
        lambda: WHISPER().model.encoder,
        spectrogram,
        {"input_features": BATCH},
        {"last_hidden_state": BATCH},
    ),
    exported(
        "whisper_decoder",
        whisper_decoder,
        transcript,
        {"input_ids": BATCH_AND_SEQUENCE, "encoder_hidden_states": BATCH},
        {"logits": BATCH_AND_SEQUENCE},
        dynamo=True,  # The older exporter lacks an operator that its causal mask uses.
    ),
]
