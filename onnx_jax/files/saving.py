"""Writes a model's original message with its present tensors, atomically."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, numpy_helper

from onnx_jax.files.names import text
from onnx_jax.files.parser import Parser
from onnx_jax.files.provenance import nodes_of
from onnx_jax.files.tensors import Storage

LARGEST_MESSAGE = 2**31 - 2**24
"""In bytes: protobuf's limit, less a margin for its framing."""

_SMALLEST_EXTERNAL = 2**12
"""In bytes. Smaller tensors stay in the message, where shape inference looks for them."""

_PAGE = 4096
"""A tensor that starts on a page can be mapped into memory."""

Slot = tuple[TensorProto, Any]
"""A part of the message, and the array that it must hold."""


def save(
    skeleton: bytes,
    tensors: Mapping[str, Any],
    untied: Mapping[str, str],
    path: Path,
    replaced: Iterable[str] = (),
) -> None:
    """The data file gets a fresh name and the model file is renamed last, so a crash harms none."""
    model = onnx.load_model_from_string(skeleton)
    slots = [*_stored(model, tensors, replaced), *_separated(model.graph, tensors, untied)]
    token = secrets.token_hex(8)
    draft, data = path.with_name(f".{token}.partial"), path.with_name(f"{path.name}.{token}.data")
    outdated = _own_data_files(path)
    try:
        if len(skeleton) + sum(array.nbytes for _, array in slots) < LARGEST_MESSAGE:
            _fill(slots, None)
        else:
            with _new_file(data, like=path) as file:
                _fill(slots, file)
        formats = onnx.serialization.registry
        form = formats.get_format_from_file_extension(path.suffix.lower()) or "protobuf"
        with _new_file(draft, like=path) as file:
            file.write(formats.get(form).serialize_proto(model))
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        if data not in _own_data_files(path):  # An interrupt may come just after the rename.
            data.unlink(missing_ok=True)
        raise
    for each in outdated:
        each.unlink(missing_ok=True)


def _stored(
    model: onnx.ModelProto, tensors: Mapping[str, Any], replaced: Iterable[str]
) -> Iterator[Slot]:
    """The tensors that the skeleton lacks or that have changed. The others stay as they are."""
    for name, part in Parser(model, replaced=replaced).tensors.items():
        array = tensors[name]
        if not _is_hollow(part) and _same(Storage().read(part), array):
            continue
        if isinstance(part, SparseTensorProto):
            flat = np.asarray(array).ravel()
            positions = np.flatnonzero(flat)
            part.dims[:] = array.shape
            _fill([(part.indices, positions)], None)  # The checker can't read external ones.
            yield part.values, flat[positions]
        else:
            yield part, array


def _separated(
    graph: onnx.GraphProto, tensors: Mapping[str, Any], untied: Mapping[str, str]
) -> Iterator[Slot]:
    """Turns each Identity that no longer equals its initializer into an initializer."""
    for node in nodes_of(graph, "Identity"):
        name = text(node.output[0])
        if name in untied and not _same(tensors[name], tensors[untied[name]]):
            graph.node.remove(node)
            yield graph.initializer.add(name=name), tensors[name]


def _is_hollow(part: TensorProto | SparseTensorProto) -> bool:
    has_data = any(field.name.endswith("_data") for field, _ in part.ListFields())
    return isinstance(part, TensorProto) and not has_data and 0 not in part.dims


def _same(a: Any, b: Any) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    equal = np.array_equal(a, b) if a.dtype == object else a.tobytes() == b.tobytes()
    return a.shape == b.shape and equal


def _fill(slots: list[Slot], data_file: IO[bytes] | None) -> None:
    for part, array in slots:
        for field, _ in part.ListFields():
            if field.name == "dims" or field.name.endswith("_data"):
                part.ClearField(field.name)
        filled = numpy_helper.from_array(np.asarray(array))
        if data_file and len(content := filled.raw_data) >= _SMALLEST_EXTERNAL:
            data_file.write(bytes(-data_file.tell() % _PAGE))
            location = Path(data_file.name).name
            entries = {"location": location, "offset": data_file.tell(), "length": len(content)}
            data_file.write(content)
            filled.ClearField("raw_data")
            filled.data_location = TensorProto.EXTERNAL
            for key, value in entries.items():
                filled.external_data.add(key=key, value=str(value))
        part.MergeFrom(filled)


@contextmanager
def _new_file(path: Path, *, like: Path) -> Iterator[IO[bytes]]:
    """A file with the permissions of the one that it replaces, and on the disk when closed."""
    with path.open("xb") as file:
        if like.exists():
            shutil.copymode(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())


def _own_data_files(path: Path) -> set[Path]:
    """The data files that a save made for the model now at `path`. Others may be shared."""
    pattern = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{16}}\.data")
    candidates = list(filter(pattern.fullmatch, os.listdir(path.parent)))
    content = path.read_bytes() if candidates and path.is_file() else b""
    return {path.with_name(name) for name in candidates if os.fsencode(name) in content}
