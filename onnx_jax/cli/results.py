"""A model's outputs on the screen, as JSON and in files."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from onnx_jax.cli.terminal import show
from onnx_jax.errors import InputError
from onnx_jax.explore.text import actual_type, counted, printable, type_name

_SHOWN_IN_FULL = 100
_SHOWN_ITEMS = 5


def show_outputs(outputs: Mapping[str, Any]) -> None:
    for name, value in outputs.items():
        show(f"{printable(name)}: {actual_type(value)}", "bold")
        for line in _preview(value):
            show(f"  {line}")


def _preview(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value[:_SHOWN_ITEMS]:
            yield from _preview(item)
        if hidden := value[_SHOWN_ITEMS:]:
            yield f"and {len(hidden):,} more"
    elif isinstance(value, dict):
        yield repr(value)
    elif value is not None:
        array = _plain(value)
        # Tiny numbers beside ordinary ones read better as zeros than with exponents.
        ordinary = array.dtype.kind == "f" and bool((abs(array) > 0.01).any())
        with np.printoptions(4, _SHOWN_IN_FULL, edgeitems=2, linewidth=96, suppress=ordinary):
            text = np.array2string(array)
        if array.size <= _SHOWN_IN_FULL or array.ndim <= 2:
            yield from filter(None, text.split("\n"))
        if array.size > _SHOWN_IN_FULL and array.dtype.kind in "biuf":
            yield _statistics(array)


def _statistics(array: np.ndarray) -> str:
    finite = array[np.isfinite(array)].astype(float)
    parts = []
    if finite.size:
        peak = np.unravel_index(np.where(np.isfinite(array), array, -np.inf).argmax(), array.shape)
        parts += [f"min {finite.min():.4g}", f"mean {finite.mean():.4g}"]
        parts += [f"max {finite.max():.4g} at {list(map(int, peak))}"]
    if finite.size < array.size:
        parts += [f"{counted(array.size - finite.size, 'element')} NaN or infinite"]
    return ", ".join(parts)


def as_data(value: Any) -> Any:
    """An output for `--json`."""
    if isinstance(value, list):
        return [as_data(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    return {"dtype": type_name(value.dtype), "shape": value.shape, "values": _plain(value).tolist()}


def write_outputs(outputs: Mapping[str, Any], path: Path) -> list[Path]:
    """Writes one .npy, one .npz by name, or else a folder of .npy files. Returns the files."""
    arrays = [pair for name, value in outputs.items() for pair in _arrays(name, value)]
    if path.suffix == ".npz":
        with zipfile.ZipFile(path, "w") as archive:  # np.savez would take "file" for its own.
            for name, array in arrays:
                with archive.open(f"{printable(name)}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
        return [path]
    if path.suffix == ".npy":
        if len(arrays) != 1:
            raise InputError(f"a .npy holds one array, not {len(arrays)}. Name a .npz or a folder.")
        files = [path]
    else:
        path.mkdir(parents=True, exist_ok=True)
        files = [path / f"{quote(name, safe='')}.npy" for name, _ in arrays]
    for file, (_, array) in zip(files, arrays):
        np.save(file, array)
    return files


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A sequence is an array for each item, but a sequence of maps is one array of records."""
    if isinstance(value, dict):
        value = [value]
    if isinstance(value, list) and value and isinstance(value[0], dict):
        columns = [np.array([item[key] for item in value]) for key in value[0]]
        fields = [(str(key), column.dtype) for key, column in zip(value[0], columns)]
        yield name, np.array(list(zip(*columns)), fields)
    elif isinstance(value, list):
        yield from ((f"{name}.{at}", _plain(item)) for at, item in enumerate(value))
    elif value is not None:
        yield name, _plain(value)


def _plain(value: Any) -> np.ndarray:
    """In a type that NumPy reads back without pickle or ml_dtypes. No value changes."""
    array = np.asarray(value)
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
