"""Turns whatever `load` is given into a protobuf message of our own."""

import os
from pathlib import Path
from typing import IO, TYPE_CHECKING, Union

import onnx

from onnx_jax.errors import InputError, ModelError

if TYPE_CHECKING:
    import onnx_ir

Source = Union[str, os.PathLike[str], bytes, IO[bytes], IO[str], onnx.ModelProto, "onnx_ir.Model"]


def open_source(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """The model, and the folder from which it may read external data, if any."""
    if isinstance(source, str) and source.startswith("hf://"):
        from onnx_jax.files.hub import download

        source = download(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser().absolute()
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"can't read {str(path)!r}: {error.strerror}.") from error
        return _parse(data, path.suffix), path.parent
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), ""), None
    if isinstance(source, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(source)
        return copy, None
    if hasattr(source, "read"):
        content, name = source.read(), getattr(source, "name", None)
        data = content.encode() if isinstance(content, str) else content
        if isinstance(name, str) and os.path.isfile(name):
            return _parse(data, Path(name).suffix), Path(name).absolute().parent
        return _parse(data, ""), None
    return _from_ir(source)


def _parse(data: bytes, suffix: str) -> onnx.ModelProto:
    form = onnx.serialization.registry.get_format_from_file_extension(suffix.lower()) or "protobuf"
    try:
        content = data if form == "protobuf" else data.decode("utf-8-sig")
        return onnx.load_model_from_string(content, form)
    except Exception as error:  # Each format's parser has errors of its own.
        raise ModelError(f"this is not an ONNX model: {error}") from error


def _from_ir(source: object) -> tuple[onnx.ModelProto, Path | None]:
    import onnx_ir

    if not isinstance(source, onnx_ir.Model):
        raise InputError(
            f"can't load a {type(source).__name__}. Pass a path, bytes, an open file, "
            "an onnx.ModelProto, an onnx_ir.Model or 'hf://owner/repo/path.onnx'."
        )
    tensors = (value.const_value for g in source.graphs() for value in g.initializers.values())
    folders = (Path(t.base_dir) for t in tensors if isinstance(t, onnx_ir.ExternalTensor))
    return onnx_ir.to_proto(source), next(folders, None)
