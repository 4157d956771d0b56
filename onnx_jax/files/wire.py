"""Reads a binary model around its weights, so that each can go straight to its own buffer.

Protobuf would hold the whole file, copy it while parsing, and copy each tensor out again.
"""

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from onnx import GraphProto, ModelProto, TensorProto

from onnx_jax.files.names import text

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LARGE = 4096
"""Bytes of a field that is worth looking into."""


class Extent(NamedTuple):
    """A run of bytes in an open file."""

    file: BinaryIO
    offset: int
    length: int

    def read(self) -> bytes:
        self.file.seek(self.offset)
        return self.file.read(self.length)


class _Field(NamedTuple):
    number: int
    whole: Extent
    content: Extent | None  # Of a delimited field: a message, a string or bytes.


def read_around_weights(whole: Extent) -> tuple[ModelProto, dict[str, Extent]]:
    """The model without the `raw_data` of its large initializers, and where that is, by name."""
    model, weights = ModelProto(), {}
    # Parsing a message in pieces is the same as parsing it whole.
    for graph in _large_fields(whole, model, ModelProto.GRAPH_FIELD_NUMBER):
        for stored in _large_fields(graph, model.graph, GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor = model.graph.initializer.add()
            if data := list(_large_fields(stored, tensor, TensorProto.RAW_DATA_FIELD_NUMBER)):
                weights[text(tensor.name)] = data[-1]
    return model, weights


def _large_fields(
    encoded: Extent, message: ModelProto | GraphProto | TensorProto, number: int
) -> Iterator[Extent]:
    """The contents of the large fields with this number. All others are merged into `message`."""
    file, merged, end = encoded.file, encoded.offset, encoded.offset + encoded.length
    for field in _fields(encoded):
        if field.number == number and field.content and field.content.length >= _LARGE:
            message.MergeFromString(Extent(file, merged, field.whole.offset - merged).read())
            merged = field.whole.offset + field.whole.length
            yield field.content
    message.MergeFromString(Extent(file, merged, end - merged).read())


def _fields(encoded: Extent) -> Iterator[_Field]:
    file, start, end = encoded.file, encoded.offset, encoded.offset + encoded.length
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if number == 0 or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise ValueError(f"byte {start:,} starts no protobuf field")
        value = _FIXED_SIZES.get(kind) or _varint(file)
        offset, length = file.seek(0, io.SEEK_CUR), 0 if kind == _VARINT else value
        if offset + length > end:
            raise ValueError(
                f"it is truncated or corrupt: the field at byte {start:,} "
                f"lacks {offset + length - end:,} bytes"
            )
        content = Extent(file, offset, length) if kind == _DELIMITED else None
        yield _Field(number, Extent(file, start, offset + length - start), content)
        start = offset + length


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError(f"it is truncated or corrupt: a number is cut off at byte {file.tell():,}")
