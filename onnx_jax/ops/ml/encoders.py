"""Operators that look values up in a table. Only those with strings leave the compiled program."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from onnx_jax.ops import faults
from onnx_jax.ops.ml.domain import ml_op
from onnx_jax.ops.values import Tensor, concrete, is_float, is_text, namespace

_LIST_TYPES = {"strings": object, "int64s": np.int64, "floats": np.float32}


@ml_op("LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: np.ndarray | None = None,
    **tables: Any,
) -> Tensor:
    keys, values = _table("keys", tables), _table("values", tables)
    default = {"O": default_string, "i": default_int64, "f": default_float}[values.dtype.kind]
    return _translate(x, keys, values, default if default_tensor is None else default_tensor.item())


@ml_op("LabelEncoder")
def label_encoder_by_position(
    x: Tensor,
    *,
    classes_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    """Before version 2, a string's number is its position."""
    return category_mapper(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@ml_op("CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    numbers, strings = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    if is_text(x):
        return _translate(x, strings, numbers, default_int64)
    return _translate(x, numbers, strings, default_string)


@ml_op("OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    categories = np.array(cats_strings, object) if cats_strings else np.array(cats_int64s, np.int64)
    found = _positions(x if is_text(x) else x.astype(np.int64), categories)
    if not is_text(x) and is_float(x):  # The cast has made a category of NaN.
        found = jnp.where(jnp.isnan(x), len(categories), found)
    if not zeros:
        faults.require(found < len(categories), x, "with zeros=0, a value must be a category")
    return (found[..., None] == np.arange(len(categories), dtype=np.int32)).astype(np.float32)


def _table(role: str, tables: dict[str, Any]) -> np.ndarray:
    given = [name for name in tables if name.startswith(role)]
    if len(given) != 1:
        raise ValueError(f"it needs exactly one of the {role}_* attributes, but has {len(given)}")
    return np.asarray(tables[given[0]], _LIST_TYPES.get(given[0].partition("_")[2])).ravel()


def _translate(x: Tensor, keys: np.ndarray, values: np.ndarray, default: Any) -> Tensor:
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys)} keys but {len(values)} values")
    found = _positions(concrete(x) if is_text(values) else x, keys)
    choices = np.append(values, np.array(default, values.dtype))
    xp = namespace(found)
    return xp.asarray(xp.asarray(choices)[found], values.dtype)


def _positions(x: Tensor, keys: np.ndarray) -> Tensor:
    """The last position of each value among the keys, or their count if it isn't there."""
    if x.dtype != keys.dtype:
        raise ValueError(f"the data has type {x.dtype}, but the keys have type {keys.dtype}")
    if is_text(x) or keys.size == 0:
        places = {key: at for at, key in enumerate(keys)}
        found = [places.get(each, len(keys)) for each in concrete(x).flat]
        return np.array(found, np.int32).reshape(x.shape)
    xp, order = namespace(x), np.argsort(keys, stable=True).astype(np.int32)
    nearest = xp.asarray(order)[xp.searchsorted(keys[order], x, side="right") - 1]
    key = xp.asarray(keys)[nearest]
    return xp.where((key == x) | (xp.isnan(key) & xp.isnan(x)), nearest, len(keys))
