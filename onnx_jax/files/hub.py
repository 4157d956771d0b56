"""Models named `hf://owner/repo/path.onnx`, from the Hugging Face Hub."""

import posixpath
from pathlib import Path

import onnx

from onnx_jax.errors import InputError, ModelError, UnsupportedError
from onnx_jax.files.tensors import external_locations


def download(name: str) -> Path:
    """Fetches the model and its external data into the Hub's cache."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise UnsupportedError("hf:// names need `pip install huggingface_hub`.") from error

    parts = name.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InputError(f"{name!r} is not of the form 'hf://owner/repo/path.onnx'.")
    owner, repo, file = parts
    try:
        path = Path(hf_hub_download(f"{owner}/{repo}", file))
        for location in external_locations(onnx.load(path, load_external_data=False)):
            hf_hub_download(f"{owner}/{repo}", posixpath.join(posixpath.dirname(file), location))
    except Exception as error:  # The client's errors have no common base.
        raise ModelError(f"can't fetch {name!r}: {error}") from error
    return path
