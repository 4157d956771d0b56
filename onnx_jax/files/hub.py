"""Models named `hf://owner/repo/path.onnx`, from the Hugging Face Hub."""

from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath

from onnx_jax.errors import InputError, ModelError, UnsupportedError


def download(name: str) -> tuple[Path, Callable[[str], Path]]:
    """The model in the Hub's cache, and a function that fetches a file beside it."""
    parts = name.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts) or ".." in name.split("/"):
        raise InputError(f"{name!r} is not of the form 'hf://owner/repo/path.onnx'.")
    repository, file = f"{parts[0]}/{parts[1]}", PurePosixPath(parts[2])
    path = _fetch(repository, file, None)
    commit = path.parents[len(file.parts) - 1].name  # The data must be of the model's revision.
    return path, cache(lambda location: _fetch(repository, file.parent / location, commit))


def _fetch(repository: str, file: PurePosixPath, revision: str | None) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise UnsupportedError("hf:// names need `pip install huggingface_hub`.") from error
    try:
        return Path(hf_hub_download(repository, str(file), revision=revision))
    except Exception as error:  # The client's errors have no common base.
        raise ModelError(f"can't fetch {str(file)!r} from {repository!r}: {error}") from error
