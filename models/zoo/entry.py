"""What the zoo knows of a model: where its file is, how to make it and what to feed it."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, np.ndarray]
Recipe = Callable[[Path], object]
Sampler = Callable[[np.random.Generator, int, int], Inputs]

VOCABULARY = "vocabulary.json"


def folder_of(name: str) -> Path:
    """The folder of a model's file, its external data and its vocabulary."""
    return Path(os.environ.get("ONNX_JAX_MODELS") or "~/.cache/onnx_jax/models").expanduser() / name


@dataclass(frozen=True)
class Entry:
    """One ONNX file. `recipe` writes it to a path; `sampler` draws (rng, batch, length) inputs."""

    name: str
    recipe: Recipe
    sampler: Sampler
    batched: bool = True  # False where the file takes one example at a time.
    has_length: bool = False  # Whether `length` changes the inputs.
    random: bool = False  # Whether a call needs `rng=`.
    usual_batch: int = 1
    original: str | None = None  # The float32 model that this one was derived from.
    network: Callable[[], Any] | None = None  # Builds the PyTorch module that was exported.

    @property
    def path(self) -> Path:
        return folder_of(self.name) / "model.onnx"

    def inputs(self, batch: int = 1, length: int = 128, seed: int = 0) -> Inputs:
        """Sample inputs by name, in graph order."""
        if batch != 1 and not self.batched:
            raise ValueError(f"{self.name} takes one example at a time, not a batch of {batch}")
        return self.sampler(np.random.default_rng(seed), batch, length)

    def fetch(self) -> Path:
        """The path of the file, which is made first if it is missing."""
        if not self.path.exists():
            folder = self.path.parent
            folder.parent.mkdir(parents=True, exist_ok=True)
            # A model may be several files, so the whole folder appears in one rename.
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
                draft = Path(scratch, self.name)
                draft.mkdir()
                self.recipe(draft / self.path.name)
                if not self.path.exists():  # Another process may have been faster.
                    draft.rename(folder)
        return self.path


def published(repository: str, filename: str, vocabulary: str | None = None) -> Recipe:
    """The recipe for a file that is used as its authors put it on the Hugging Face Hub."""

    def recipe(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, filename), path)
        if vocabulary:
            shutil.copyfile(hf_hub_download(repository, vocabulary), path.parent / VOCABULARY)

    return recipe
