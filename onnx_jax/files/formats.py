"""Tells a model's format from its first bytes, since a file's name may be missing or wrong."""

import re

import onnx
from google.protobuf import json_format, text_format

from onnx_jax.errors import ModelError
from onnx_jax.files.wire import Extent, read_around_weights

_HEAD = 4096
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_LEADING_COMMENTS = re.compile(r"(?:\s|#.*)*+")

_FROM_PYTORCH = "Export it with torch.onnx.export."
_OTHER_FILES = {
    rb"\Z": "it is empty.",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the model with `git lfs pull`.",
    rb"(?i)\s*<(!doctype html|html|head|body)": "it is an HTML page. Download the raw file.",
    rb"PK\x03\x04": f"it is a ZIP archive, such as a PyTorch checkpoint. {_FROM_PYTORCH}",
    rb"\x80[\x02-\x05]": f"it is a pickle, such as a PyTorch checkpoint. {_FROM_PYTORCH}",
    rb'(?s).{4}\0{4}\{"': "it is a safetensors file, which holds weights but no graph.",
    rb"GGUF": "it is a GGUF file.",
    rb"\x89HDF": "it is an HDF5 file, such as a Keras model.",
    rb"(?s).\0\0\0TFL3": "it is a TensorFlow Lite model.",
    rb"(?s).\0\0\0ORTM": "it is in ONNX Runtime's own format. Load the file that it was made from.",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it first.",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text. Save it as UTF-8.",
}


def parse(whole: Extent) -> tuple[onnx.ModelProto, dict[str, Extent]]:
    """The model, and the place of each initializer's data that was left in the file."""
    head = whole._replace(length=min(whole.length, _HEAD)).read().removeprefix(b"\xef\xbb\xbf")
    for signature, reason in _OTHER_FILES.items():
        if re.match(signature, head):
            raise ModelError(f"this is not an ONNX model: {reason}")
    try:
        if _CONTROL_BYTE.search(head):  # Such as 8, the tag of the IR version.
            return read_around_weights(whole)
        return _parse_text(whole.read().decode("utf-8-sig")), {}
    except Exception as error:  # Each format's parser has errors of its own.
        raise ModelError(f"this is not an ONNX model: {repr(str(error))[1:-1][:500]}") from error


def _parse_text(text: str) -> onnx.ModelProto:
    start = _LEADING_COMMENTS.sub("", text, count=1)
    if start.startswith("{"):
        return json_format.Parse(text, onnx.ModelProto())
    if re.match(r'<|(\w+|"[^"]*")\s*\(', start):
        return onnx.parser.parse_model(text)
    return text_format.Parse(text, onnx.ModelProto())
