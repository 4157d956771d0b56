"""Text to speech. Both models read phonemes, and the length of their output depends on them."""

import json
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from models.zoo.entry import VOCABULARY, Entry, Inputs, Sampler, folder_of, published

# Twenty English sentences in the International Phonetic Alphabet.
SENTENCES = Path(__file__).with_name("sentences.txt").read_text("utf-8").splitlines()
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO_VOICE = "af_heart.bin"


def kokoro(path: Path) -> None:
    """The model, and a voice from its makers' npm package. A random voice gives only noise."""
    published("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", "tokenizer.json")(path)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as package:
            voice = package.getmember(f"package/voices/{KOKORO_VOICE}")
            package.extract(voice.replace(name=KOKORO_VOICE), path.parent, filter="data")


def piper_inputs(phonemes: str) -> Inputs:
    """With both noise scales at 0, so that every runtime gives the same sound."""
    ids = json.loads((folder_of("piper") / VOCABULARY).read_bytes())["phoneme_id_map"]
    tokens = [ids[symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    return {
        "input": np.array([tokens]),
        "input_lengths": np.array([len(tokens)]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro_inputs(phonemes: str) -> Inputs:
    ids = json.loads((folder_of("kokoro") / VOCABULARY).read_bytes())["model"]["vocab"]
    styles = np.fromfile(folder_of("kokoro") / KOKORO_VOICE, np.float32).reshape(-1, 1, 256)
    return {
        "input_ids": np.array([[ids[symbol] for symbol in f"${phonemes}$"]]),
        "style": styles[min(len(phonemes), len(styles) - 1)],  # A voice has one for each length.
        "speed": np.ones(1, np.float32),
    }


def passage(encode: Callable[[str], Inputs], tokens_per_phoneme: int) -> Sampler:
    """Samples running text of about `length` tokens."""

    def sampler(rng: np.random.Generator, batch: int, length: int) -> Inputs:
        return encode(" ".join(rng.choice(SENTENCES, length))[: length // tokens_per_phoneme])

    return sampler


ENCODERS = {"piper": piper_inputs, "kokoro": kokoro_inputs}

ENTRIES = [
    Entry(
        "piper",
        published("rhasspy/piper-voices", PIPER_VOICE, vocabulary=f"{PIPER_VOICE}.json"),
        passage(piper_inputs, 2),
        random=True,
        batched=False,
        has_length=True,
    ),
    Entry(
        "kokoro",
        kokoro,
        passage(kokoro_inputs, 1),
        batched=False,
        has_length=True,
    ),
]
