"""Stored tensors, whether inline, external or sparse, as NumPy arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from onnx_jax import limits
from onnx_jax.errors import ModelError
from onnx_jax.files.declarations import DTYPES
from onnx_jax.files.external import DataFiles
from onnx_jax.files.wire import Extent

StoredTensor = TensorProto | SparseTensorProto

_ALIGNMENT = 64
"""On the CPU, JAX takes over a buffer that is aligned like this, rather than copy it."""


@dataclass
class Storage:
    """Where one model's tensors have their data, if not in the message."""

    data_files: DataFiles | None = None
    left_in_file: Mapping[str, Extent] = field(default_factory=dict)
    """The `raw_data` of the main graph's large initializers."""
    _made: int = 0
    _read: int = 0

    def read(self, tensor: StoredTensor, name: str | None = None) -> np.ndarray:
        """The tensor's values. `name` is that of the value which it initialises, if any."""
        if isinstance(tensor, SparseTensorProto):
            with _explained(name or tensor.values.name, tensor):
                return self._densify(tensor)
        with _explained(name or tensor.name, tensor):
            dtype, count = _dtype(tensor), _count(tensor.dims)
            if tensor.data_location == TensorProto.EXTERNAL:
                array = _from_extent(tensor, self._external(tensor))
            elif name and name in self.left_in_file:
                array = _from_extent(tensor, self.left_in_file[name])
            else:
                _check_inline_size(tensor, count)
                array = _from_message(tensor)
            # XLA assumes that a bool is 0 or 1.
            return np.asarray(array.view(np.uint8) != 0) if dtype.kind == "b" else array

    def check_external(self, tensors: Iterable[StoredTensor]) -> None:
        """Finds a missing, short or overdrawn data file before gigabytes of others are read."""
        total = self._read
        for tensor in tensors:
            if isinstance(tensor, TensorProto) and tensor.data_location == TensorProto.EXTERNAL:
                with _explained(tensor.name, tensor):
                    self._external(tensor)
        self._read = total

    def embed(self, tensor: StoredTensor) -> None:
        """Moves external data into the message, for a tensor that has to stay there."""
        if isinstance(tensor, SparseTensorProto):
            self.embed(tensor.values)
            self.embed(tensor.indices)
        elif tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(self.read(tensor), tensor.name))

    def _external(self, tensor: TensorProto) -> Extent:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if not (location := entries.get("location")):
            raise ValueError("it has external data but no location")
        if not self.data_files:
            raise ValueError(f"its data is in the file {location!r}. Load the model by its path")
        whole = self.data_files.open(location)
        offset, length = (int(entries.get(key) or 0) for key in ("offset", "length"))
        length = length or _raw_size(tensor)
        if min(offset, length) < 0 or offset + length > whole.length:
            raise ValueError(
                f"its data file {location!r} is too short: it has {whole.length:,} bytes, "
                f"and the tensor takes {length:,} from byte {offset:,}"
            )
        self._read += length
        self._check_growth()
        return Extent(whole.file, offset, length)

    def _densify(self, tensor: SparseTensorProto) -> np.ndarray:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        shape, count = tuple(tensor.dims), _count(tensor.dims)
        forms = (values.shape, (*values.shape, len(shape)))
        if values.ndim != 1 or indices.dtype.kind != "i" or indices.shape not in forms:
            raise ValueError(
                f"it has values of shape {values.shape} "
                f"but {indices.dtype} indices of shape {indices.shape}"
            )
        self._made += count * values.itemsize
        self._check_growth()
        if ((indices < 0) | (indices >= (count if indices.ndim == 1 else shape))).any():
            raise ValueError("an index is out of range")
        if indices.ndim == 2:
            indices = np.ravel_multi_index(tuple(indices.T), shape)
        dense = (
            np.full(count, "", object) if values.dtype.hasobject else _zeros(count, values.dtype)
        )
        dense[indices] = values
        return dense.reshape(shape)

    def _check_growth(self) -> None:
        """Sparse tensors, and external ones that overlap, take more memory than their files."""
        opened = self.data_files.opened.values() if self.data_files else ()
        growth = self._made + max(self._read - sum(file.length for file in opened), 0)
        if growth > limits.MADE_BYTES:
            raise ValueError(
                f"the model's tensors would take {growth:,} bytes more than its files hold; "
                f"limits.MADE_BYTES is {limits.MADE_BYTES:,}"
            )


def read_tensor(tensor: TensorProto, folder: Path) -> np.ndarray:
    """A tensor that is no part of a model."""
    with ExitStack() as closing:
        return Storage(DataFiles(folder, closing)).read(tensor)


@contextmanager
def _explained(name: str, tensor: StoredTensor) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        shape = tuple(tensor.dims[: limits.RANK])
        raise ModelError(f"tensor {name!r} of shape {shape} can't be read: {error}.") from error


def _dtype(tensor: TensorProto) -> np.dtype:
    if tensor.data_type not in DTYPES:
        raise ValueError(f"{tensor.data_type} is not an element type that onnx knows")
    return DTYPES[tensor.data_type]


def _count(dims: Sequence[int]) -> int:
    if len(dims) > limits.RANK:
        raise ValueError(f"it has {len(dims)} axes; limits.RANK is {limits.RANK}")
    if min(dims, default=0) < 0:
        raise ValueError("a size is negative")
    return math.prod(dims)


def _bits(dtype: np.dtype) -> int:
    if dtype.itemsize > 1 or dtype.kind == "b":
        return 8 * dtype.itemsize
    return (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits


def _raw_size(tensor: TensorProto) -> int:
    if tensor.data_type == TensorProto.STRING:
        raise ValueError("strings can't be raw or external data")
    return -(-_count(tensor.dims) * _bits(_dtype(tensor)) // 8)


def _check_size(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ValueError(f"its data doesn't match its shape: {found:,} {unit}, not {needed:,}")


def _check_inline_size(tensor: TensorProto, count: int) -> None:
    dtype = _dtype(tensor)
    if tensor.HasField("raw_data") and tensor.data_type != TensorProto.STRING:
        return _check_size(len(tensor.raw_data), _raw_size(tensor), "bytes")
    if dtype.kind == "c":
        count *= 2
    elif _bits(dtype) in (2, 4):
        count = _raw_size(tensor)
    numbers = getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))
    return _check_size(len(numbers), count, "entries")


def _from_message(tensor: TensorProto) -> np.ndarray:
    if tensor.data_type == TensorProto.STRING:  # A fixed-width array would drop trailing NULs.
        strings = [each.decode(errors="surrogateescape") for each in tensor.string_data]
        return np.array(strings, object).reshape(tensor.dims)
    return numpy_helper.to_array(tensor)


def _from_extent(tensor: TensorProto, extent: Extent) -> np.ndarray:
    _check_size(extent.length, _raw_size(tensor), "bytes")
    dtype = _dtype(tensor)
    if _bits(dtype) < 8:
        packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=extent.read())
        return numpy_helper.to_array(packed)
    buffer = _zeros(extent.length, np.dtype(np.uint8))
    extent.file.seek(extent.offset)
    _check_size(extent.file.readinto(buffer), extent.length, "bytes")  # type: ignore[attr-defined]
    return buffer.view(dtype).reshape(tensor.dims)


def _zeros(count: int, dtype: np.dtype) -> np.ndarray:
    size = count * dtype.itemsize
    buffer = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype)
