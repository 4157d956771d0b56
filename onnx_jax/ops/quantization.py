"""QuantizeLinear, DequantizeLinear, and the pair of them that gradients pass through."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.division import divide
from onnx_jax.kernels.products import unprepared
from onnx_jax.kernels.surrogates import with_surrogate
from onnx_jax.ops.casts import convert
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Tensor, normalize_axis, to_dtype

Attributes = tuple[tuple[str, Any], ...]

_UNIT_SPACED = np.float32(1.5 * 2**23)
"""Floats around this one are 1 apart, so adding it rounds a number into the low bits."""


@op("QuantizeLinear", since=10)
@op("QuantizeLinear", domain="com.microsoft")
def quantize(
    x: Array,
    scale: Array,
    zero_point: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    channel_axis: int = 1,
) -> Array:
    dtype = quantized_type(zero_point, output_dtype)
    spread = partial(_spread, x=x, axis=axis, block_size=block_size, channel_axis=channel_axis)
    steps = _steps(x, spread(scale), precision)
    codes = to_grid(steps, spread(zero_point), dtype, saturate)
    # For several readers, XLA would rather store the float quotients, four times the size.
    return lax.optimization_barrier(codes) if dtype in (np.int8, np.uint8) else codes


@op("DequantizeLinear", since=10)
@op("DequantizeLinear", domain="com.microsoft")
def dequantize(
    x: Array,
    scale: Array,
    zero_point: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    channel_axis: int = 1,
) -> Array:
    dtype = to_dtype(output_dtype) if output_dtype else scale.dtype
    if block_size:  # Blocks are for weights that are too large to keep as floats.
        x, scale = unprepared(x), unprepared(scale)
    spread = partial(_spread, x=x, axis=axis, block_size=block_size, channel_axis=channel_axis)
    return (centred(x, spread(zero_point)) * _float32(spread(scale))).astype(dtype)


def fake_quantize(
    x: Array,
    scale: Array,
    zero_point: Tensor = None,
    back_scale: Tensor = None,
    back_zero_point: Tensor = None,
    *,
    there: Attributes = (),
    back: Attributes = (),
    channel_axis: int = 1,
) -> Array:
    """QuantizeLinear with the attributes `there`, and then DequantizeLinear with those of `back`.

    The derivative is that of the same formula with no rounding: straight through inside the
    quantised type's range, and zero outside.
    """
    first: dict[str, Any] = dict(there, channel_axis=channel_axis)
    second: dict[str, Any] = dict(back, channel_axis=channel_axis)

    def exact(x: Array, scale: Array, zero: Tensor, *back_grid: Tensor) -> Array:
        return dequantize(quantize(x, scale, zero, **first), *back_grid, **second)

    def unrounded(x: Array, scale: Array, zero: Tensor, *back_grid: Tensor) -> Array:
        layout: dict[str, Any] = {
            key: first[key] for key in first.keys() & {"axis", "block_size", "channel_axis"}
        }
        codes = quantize(x, scale, zero, **first)
        steps = _float32(x) / _float32(_spread(scale, x=x, **layout))
        shift = 0 if zero is None else _float32(_spread(zero, x=x, **layout))
        low, high = _bounds(codes.dtype)
        inside = (jnp.rint(steps) + shift >= low) & (jnp.rint(steps) + shift <= high)
        moving = jnp.where(inside, steps, 0)
        passed = lax.stop_gradient(_float32(codes)) + (moving - lax.stop_gradient(moving))
        return dequantize(passed, *back_grid, **second)

    return with_surrogate(exact, unrounded, x, scale, zero_point, back_scale, back_zero_point)


@op("DynamicQuantizeLinear", since=11)
def dynamic_quantize(
    x: Array, *, channel_axis: int = 1, nonnegative: bool = False
) -> tuple[Array, Array, Array]:
    """`nonnegative` is a rewrite's promise about `x`, which saves a pass over it."""
    x = lax.stop_gradient(x)
    low, high = 0 if nonnegative else x.min(initial=0), x.max(initial=0)
    scale = jnp.where(low == high, 1, divide(high - low, np.float32(255)))
    zero_point = to_grid(-low / scale, None, np.dtype(np.uint8))
    return quantize(x, scale, zero_point), scale, zero_point


def quantized_type(zero_point: Tensor, output_dtype: int = 0) -> np.dtype:
    if zero_point is None:
        return to_dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    if output_dtype and to_dtype(output_dtype) != zero_point.dtype:
        raise ValueError(
            f"output_dtype is {to_dtype(output_dtype)}, but the zero point is {zero_point.dtype}"
        )
    return zero_point.dtype


def to_grid(steps: Array, zero_point: Tensor, dtype: np.dtype, saturate: int = 1) -> Array:
    """The nearest values of a quantised type, for numbers that are divided by its scale already."""
    steps, zero = _float32(steps), None if zero_point is None else _float32(zero_point)
    if not jnp.issubdtype(dtype, jnp.integer):
        return convert(steps if zero is None else steps + zero, dtype, saturate=saturate)
    zero = np.float32(0) if zero is None else zero
    low, high = (bound - zero for bound in _bounds(dtype))
    steps = jnp.where(steps > low, steps, low)
    steps = jnp.where(steps < high, steps, high)
    # This rounds and converts in a third of the time that rint, clip and a cast take on a CPU.
    rounded = lax.bitcast_convert_type(steps + _UNIT_SPACED, jnp.int32) - _UNIT_SPACED.view("i4")
    return (rounded + zero.astype(np.int32)).astype(dtype)


def centred(x: Array, zero_point: Tensor) -> Array:
    """`x - zero_point` in float32."""
    return _float32(x) if zero_point is None else _float32(x) - _float32(zero_point)


def _float32(x: Tensor) -> Tensor:
    return convert(x, np.dtype(np.float32))


def _bounds(dtype: np.dtype) -> tuple[float, float]:
    info = (ml_dtypes.iinfo if jnp.issubdtype(dtype, jnp.integer) else ml_dtypes.finfo)(dtype)
    return float(info.min), float(info.max)


def _steps(x: Array, scale: Array, precision: int) -> Array:
    """`x / scale` in the given precision, which by default is the scale's."""
    dtype = to_dtype(precision) if precision else scale.dtype
    if dtype not in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
        dtype = np.dtype(np.float32)
    return divide(convert(x, dtype), convert(scale, dtype))


def _spread(
    values: Tensor, *, x: Array, axis: int = 1, block_size: int = 0, channel_axis: int = 1
) -> Tensor:
    """Scales or zero points (for the tensor, an axis, or blocks), shaped to broadcast against x."""
    if values is None or (values.size == 1 and not block_size):
        return values if values is None else values.reshape(())
    shape = list(x.shape)
    if channel_axis != 1:
        shape.insert(1, shape.pop())
    axis = 0 if x.ndim == 1 else normalize_axis(axis, x.ndim)
    size = shape[axis]
    if block_size > 0:
        shape[axis] = -(-size // block_size)
    expected = tuple(shape) if block_size else (size,)
    if values.shape != expected:
        raise ValueError(f"scales and zero points must have shape {expected}, not {values.shape}")
    if block_size:
        repeated = jnp.repeat(values, min(block_size, size), axis)
        values = lax.slice_in_dim(repeated, 0, size, axis=axis)
    else:
        values = values.reshape([size if at == axis else 1 for at in range(x.ndim)])
    return values if channel_axis == 1 else jnp.moveaxis(values, 1, -1)
