"""Conversions between element types."""

from typing import Any

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax
from onnx import TensorProto

from onnx_jax.errors import InputError
from onnx_jax.ops.registry import op
from onnx_jax.ops.scope import scope
from onnx_jax.ops.values import (
    FLOAT6,
    Tensor,
    as_jax,
    concrete,
    element_type,
    is_float,
    is_symbolic,
    is_text,
    namespace,
    sizes_array,
    to_dtype,
    widened,
)


@op("Cast", since=6, folds=True, elementwise=True)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, to_dtype(to), saturate=saturate, round_mode=round_mode)


@op("Cast", folds=True, elementwise=True)
def cast_to_named_type(x: Tensor, *, to: str) -> Tensor:
    return cast(x, to=TensorProto.DataType.Value(to.upper()))


@op("CastLike", peek=("x",))
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = element_type(like)
    if is_symbolic(x) and dtype.kind != "i":
        x = as_jax(x)
    return convert(x, dtype, saturate=saturate, round_mode=round_mode)


@op("BitCast", elementwise=True)
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = to_dtype(to)
    if dtype.kind == "O" or _bits(dtype) != _bits(x.dtype):
        raise ValueError(f"{x.dtype} and {TensorProto.DataType.Name(to)} differ in width")
    if {x.dtype.kind, dtype.kind} & {"b", "c"}:
        return x.reshape(-1).view(dtype).reshape(x.shape)
    return lax.bitcast_convert_type(x, dtype)


def convert(x: Tensor, dtype: np.dtype, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`x` in another type, by the rules of Cast."""
    if is_symbolic(x):
        if dtype.kind != "i":
            raise ValueError(f"a symbolic size has no known value as {dtype}")
        return sizes_array(x, dtype)
    if x.dtype == dtype:
        return x
    if dtype.kind == "O":
        return _formatted(concrete(x))
    if is_text(x):
        x = _parsed(x, dtype)
    if x.dtype.kind not in "biufc":  # The narrow types convert to few others directly.
        x = x.astype(np.float32 if is_float(x) else np.int8)
    if dtype.kind == "b":
        return x != 0
    if jnp.issubdtype(dtype, jnp.integer):
        return _truncated(x, dtype) if is_float(x) else x.astype(dtype)
    if dtype.itemsize > 1:
        return x.astype(dtype)
    if dtype in FLOAT6:
        x = concrete(x)
    x = widened(x) if is_float(x) else x.astype(np.float32)
    if dtype == ml_dtypes.float8_e8m0fnu:
        return _to_power_of_two(x, saturate, round_mode)
    if saturate or _bits(dtype) < 8:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = namespace(x).clip(x, -largest, largest)
    return x.astype(dtype)


def _bits(dtype: np.dtype) -> int:
    if dtype.kind in "biufc":
        return 8 * dtype.itemsize
    return (ml_dtypes.finfo if jnp.issubdtype(dtype, jnp.floating) else ml_dtypes.iinfo)(dtype).bits


def _truncated(x: Tensor, dtype: np.dtype) -> Tensor:
    """The standard leaves a float out of range undefined. This does what NumPy's types do."""
    if dtype.itemsize >= 4:
        return x.astype(dtype)
    whole = x.astype(np.int32)
    if _bits(dtype) < 8:
        bounds = ml_dtypes.iinfo(dtype)
        whole = namespace(x).where((whole < bounds.min) | (whole > bounds.max), 0, whole)
    return whole.astype(dtype)


def _to_power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    """Float8E8M0 is an exponent alone. It is read from the bits, as XLA flushes subnormals."""
    xp, layout = namespace(x), np.finfo(x.dtype)
    half, bias = 1 << (layout.nmant - 1), layout.maxexp - 1
    carries = {"up": 2 * half - 1, "nearest": half, "down": 0}
    if round_mode not in carries:
        raise ValueError(f"round_mode is {round_mode!r}; it must be 'up', 'down' or 'nearest'")
    integer = np.dtype(f"int{layout.bits}")
    magnitude = x.view(integer) & np.iinfo(integer).max
    smallest, largest = np.array([2.0**-127, 2.0**127], x.dtype).view(integer)
    within = xp.clip(magnitude, smallest, largest)
    code = ((within + carries[round_mode]) >> layout.nmant) - bias + 127
    # In float32 the smallest power is subnormal, so its mantissa isn't zero.
    code = xp.where(within < smallest + (half // 2 if round_mode == "nearest" else 1), 0, code)
    is_invalid = xp.isnan(x) if saturate else magnitude != within
    return xp.where(is_invalid, 255, code).astype(np.uint8).view(ml_dtypes.float8_e8m0fnu)


def _formatted(x: np.ndarray) -> np.ndarray:
    def text(number: Any) -> str:
        if not is_float(x):
            return str(int(number))
        plain = np.format_float_positional(number, trim="-")
        return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(plain, plain)

    return np.array([text(number) for number in widened(x).flat], object).reshape(x.shape)


def _parsed(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Float64, or for an integer type the low 64 bits, which a float would round."""
    is_integer = jnp.issubdtype(dtype, jnp.integer)

    def number(text: str) -> float:
        try:
            if not is_integer:
                return float(text)
            return int(text if text.strip().lstrip("+-").isdigit() else float(text)) % 2**64
        except (ValueError, OverflowError):
            raise InputError(f"{scope().label}: {text!r} can't be read as {dtype}.") from None

    numbers = [number(text) for text in x.flat]
    return np.array(numbers, np.uint64 if is_integer else np.float64).reshape(x.shape)
