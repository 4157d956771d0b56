"""Turns whatever `load` is given into a protobuf message of our own, and its tensors' data."""

import io
import os
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Union

import onnx

from onnx_jax.errors import ModelError
from onnx_jax.files.external import DataFiles
from onnx_jax.files.formats import parse
from onnx_jax.files.hub import download
from onnx_jax.files.names import text
from onnx_jax.files.tensors import Storage
from onnx_jax.files.wire import Extent

if TYPE_CHECKING:
    import onnx_ir

Source = Union[str, os.PathLike[str], bytes, IO[bytes], IO[str], onnx.ModelProto, "onnx_ir.Model"]


def open_source(source: Source, closing: ExitStack) -> tuple[onnx.ModelProto, Storage]:
    """Files stay open until `closing` ends. Only a source with a path may read others."""
    if isinstance(source, str) and source.startswith("hf://"):
        path, fetch = download(source)
        return _from_file(_open(path, closing), DataFiles(path.parent, closing, fetch))
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source)).absolute()
        return _from_file(_open(path, closing), DataFiles(path.parent, closing))
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(io.BytesIO(source), None)
    if isinstance(source, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(source)
        return copy, Storage()
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        # A member of an archive has a name too, which says nothing of this machine's files.
        on_disk = isinstance(name, str | os.PathLike) and _is_open_at(source, name)
        return _from_file(source, DataFiles(Path(name).parent, closing) if on_disk else None)  # type: ignore[arg-type]

    from onnx_jax.files.from_ir import from_ir  # Importing onnx_ir takes a while.

    return from_ir(source, closing)


def _open(path: Path, closing: ExitStack) -> IO[bytes]:
    try:
        return closing.enter_context(path.open("rb"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ModelError(f"can't read {str(path)!r}: {reason}.") from error


def _is_open_at(file: Any, path: Any) -> bool:
    try:
        return os.path.isfile(path) and os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except (OSError, AttributeError, ValueError):
        return False


def _from_file(file: Any, data_files: DataFiles | None) -> tuple[onnx.ModelProto, Storage]:
    try:
        if not (isinstance(file, io.BufferedReader | io.BytesIO) and file.seekable()):
            content = file.read()
            file = io.BytesIO(content.encode() if isinstance(content, str) else content)
        start = file.tell()
        whole = Extent(file, start, max(file.seek(0, io.SEEK_END) - start, 0))
    except UnicodeError as error:
        raise ModelError("can't read the file as text. Open it with mode 'rb'.") from error
    except (OSError, ValueError) as error:
        raise ModelError(f"can't read the file: {error}.") from error
    model, weights = parse(whole)
    return model, Storage(data_files, weights)


def whole_message(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """The message with all its inline data, and the folder of its external data, if it has one."""
    with ExitStack() as closing:
        model, storage = open_source(source, closing)
        for tensor in model.graph.initializer:
            if extent := storage.left_in_file.get(text(tensor.name)):
                tensor.raw_data = extent.read()
    return model, storage.data_files.folder if storage.data_files else None
