"""Operators between tensors and maps, which are dictionaries on the host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.ml.domain import ml_op
from onnx_jax.ops.values import Tensor, concrete

_CASTS: dict[str, tuple[Callable[[Any], Any], type]] = {
    "TO_FLOAT": (float, np.float32),
    "TO_INT64": (int, np.int64),
    "TO_STRING": (lambda value: value if isinstance(value, str) else f"{value:f}", object),
}


@ml_op("ZipMap", host=True)
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels, rows = classlabels_strings or classlabels_int64s, np.atleast_2d(concrete(x))
    if rows.shape[1:] != (len(labels),):
        raise ValueError(f"the data must be rows of {len(labels)} scores, one for each label")
    return [dict(zip(labels, row)) for row in rows.tolist()]


@ml_op("DictVectorizer", host=True)
def dict_vectorizer(
    x: Mapping[Any, Any],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> np.ndarray:
    """A row in the order of the vocabulary. Other keys are left out."""
    values = np.array(list(x.values()), None if x else np.float32)
    dtype, absent = (object, "") if values.dtype.kind in "OU" else (values.dtype, 0)
    given = dict(zip(x, values.tolist()))
    row = [given.get(key, absent) for key in string_vocabulary or int64_vocabulary]
    return np.array([row], dtype)


@ml_op("CastMap", host=True)
def cast_map(
    x: Mapping[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> np.ndarray:
    check_choice("cast_to", cast_to, _CASTS)
    check_choice("map_form", map_form, ("DENSE", "SPARSE"))
    convert, dtype = _CASTS[cast_to]
    values = {key: convert(np.asarray(x[key]).item()) for key in sorted(x)}
    if map_form == "DENSE":
        return np.array([list(values.values())], dtype)
    check_table(max_map)
    # The specification names no filler for strings. This one is ONNX Runtime's.
    row: np.ndarray = np.full((1, max_map), "0.f" if dtype is object else 0, dtype)
    for key, value in values.items():
        if not 0 <= key < max_map:
            raise ValueError(f"the key {key} is out of range for max_map={max_map}")
        row[0, key] = value
    return row
