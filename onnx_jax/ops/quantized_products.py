"""Matrix products and convolutions of quantised operands."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels import integers
from onnx_jax.kernels.division import divide
from onnx_jax.ops.convolution import arranged
from onnx_jax.ops.quantization import centred, to_grid
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Tensor, is_float, widened

_ZERO_POINTS = ("a_zero", "b_zero")
CONV_CONSTANTS = ("x_zero", "weight", "weight_zero")


@op("MatMulInteger", since=10, peek=_ZERO_POINTS)
def matmul_integer(a: Array, b: Array, a_zero: Tensor = None, b_zero: Tensor = None) -> Array:
    if b.ndim == 1:
        return matmul_integer(a, b[:, None], a_zero, b_zero)[..., 0]
    if a.ndim == 1:
        return matmul_integer(a[None], b, a_zero, b_zero)[..., 0, :]
    return integers.matmul(a, per_row(a_zero), b, per_column(b_zero))


@op("QLinearMatMul", since=10, peek=_ZERO_POINTS)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Tensor,
    b: Array,
    b_scale: Array,
    b_zero: Tensor,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    if is_float(a) or is_float(b):
        y = centred(a, per_row(a_zero)) @ centred(b, per_column(b_zero))
    else:
        y = matmul_integer(a, b, a_zero, b_zero)
    scale = widened(per_row(a_scale)) * widened(per_column(b_scale))
    return requantize(y, scale, per_row(y_scale), per_row(y_zero))


@op("ConvInteger", since=10, peek=CONV_CONSTANTS, channels_last=True)
def conv_integer(
    x: Array,
    weight: Tensor,
    x_zero: Tensor = None,
    weight_zero: Tensor = None,
    *,
    group: int = 1,
    channel_axis: int = 1,
    **geometry: Any,
) -> Array:
    x = jnp.moveaxis(x, channel_axis, -1)
    filters, where = arranged(x, weight, group, **geometry)
    y = integers.convolve(x, per_tensor(x_zero), filters, per_column(weight_zero), where, group)
    return jnp.moveaxis(y, -1, channel_axis)


@op("QLinearConv", since=10, peek=CONV_CONSTANTS, channels_last=True)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Array,
    weight_zero: Tensor,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    channel_axis: int = 1,
    **geometry: Any,
) -> Array:
    x = jnp.moveaxis(x, channel_axis, -1)
    y = conv_integer(x, weight, x_zero, weight_zero, channel_axis=-1, **geometry)
    if bias is not None:
        y = y + bias
    y = requantize(y, per_tensor(x_scale) * weight_scale, per_tensor(y_scale), per_tensor(y_zero))
    return jnp.moveaxis(y, -1, channel_axis)


def requantize(total: Array, scale: Array, y_scale: Array, y_zero: Array) -> Array:
    """Sums that count in steps of `scale`, in the type and the steps of the result."""
    return to_grid(total.astype(np.float32) * divide(scale, widened(y_scale)), y_zero, y_zero.dtype)


def per_tensor(value: Tensor) -> Tensor:
    """A scale or a zero point that serves the whole tensor."""
    if value is not None and value.size != 1:
        raise ValueError(f"a scale or zero point of shape {value.shape} must be a single number")
    return per_column(value)


def per_column(values: Tensor) -> Tensor:
    return values.reshape(()) if values is not None and values.size == 1 else values


def per_row(values: Tensor) -> Tensor:
    values = per_column(values)
    return values[:, None] if values is not None and values.ndim == 1 else values
