"""Operators that select, fill in and scale features."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from onnx_jax.kernels.division import divide
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.indices import beside, checked, pick
from onnx_jax.ops.ml.domain import as_float, as_rows, ml_op
from onnx_jax.ops.normalization import lp_normalization
from onnx_jax.ops.values import Ints, Tensor, is_float


@ml_op("ArrayFeatureExtractor", folds=True, peek=("indices",))
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    rows = x[None] if x.ndim == 1 else x
    return pick(rows, (..., checked(beside(x, indices).ravel(), x.shape[-1])))


@ml_op("Binarizer")
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return (x > threshold).astype(x.dtype)


@ml_op("FeatureVectorizer")
def feature_vectorizer(*parts: Array, inputdimensions: Ints = ()) -> Array:
    """Each part is cut, or padded with zeros, to its stated width."""
    tables = [x.reshape(len(x), math.prod(x.shape[1:])) for x in map(jnp.atleast_2d, parts)]
    widths = list(inputdimensions) or [table.shape[1] for table in tables]
    if len(widths) != len(parts):
        raise ValueError(f"inputdimensions has {len(widths)} sizes for {len(parts)} inputs")
    fitted = (
        jnp.pad(table[:, :width], [(0, 0), (0, max(width - table.shape[1], 0))])
        for table, width in zip(tables, widths)
    )
    return jnp.concatenate(list(fitted), 1, jnp.float32)


@ml_op("Imputer")
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    name, values, replaced = (
        ("imputed_value_floats", imputed_value_floats, replaced_value_float)
        if is_float(x)
        else ("imputed_value_int64s", imputed_value_int64s, replaced_value_int64)
    )
    missing = jnp.isnan(x) if math.isnan(replaced) else x == replaced
    return jnp.where(missing, _per_feature(name, values, x, x.dtype), x)


@ml_op("Normalizer")
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    check_choice("norm", norm, ("MAX", "L1", "L2"))
    rows = as_rows(x)
    if norm == "MAX":
        top = rows.max(1, keepdims=True)
        y = divide(rows, jnp.where(top == 0, 1, top))
    else:
        y = lp_normalization(rows, p=1 if norm == "L1" else 2)
    return y.reshape(x.shape).astype(jnp.float32)


@ml_op("Scaler")
def scaler(x: Array, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Array:
    shifted = as_float(x) - _per_feature("offset", offset, x, np.float32)
    return (shifted * _per_feature("scale", scale, x, np.float32)).astype(jnp.float32)


def _per_feature(name: str, values: Sequence[float], x: Array, dtype: DTypeLike) -> np.ndarray:
    if len(values) not in (1, *x.shape[-1:]):
        raise ValueError(f"{name} has {len(values)} values; it needs 1, or one for each feature")
    return np.array(values, dtype).squeeze()
