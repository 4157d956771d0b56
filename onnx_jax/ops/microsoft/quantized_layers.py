"""The QLinear operators that are a float operator between dequantising and quantising."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.ops import activations, pooling
from onnx_jax.ops.microsoft.domain import microsoft_op
from onnx_jax.ops.quantization import dequantize, quantize
from onnx_jax.ops.registry import find
from onnx_jax.ops.values import Tensor


def _unary(
    function: Callable[[Array], Array], x: Array, x_scale: Array, x_zero: Tensor, *grid: Tensor
) -> Array:
    return _like(x, function(dequantize(x, x_scale, x_zero)), *grid)


def _binary(
    function: Callable[[Array, Array], Array],
    a: Array,
    a_scale: Array,
    a_zero: Tensor,
    b: Array,
    b_scale: Array,
    b_zero: Tensor,
    *grid: Tensor,
) -> Array:
    return _like(a, function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), *grid)


def _like(x: Array, y: Array, scale: Array, zero: Tensor = None) -> Array:
    """`y`, quantised to the type of `x`."""
    return quantize(y, scale, np.zeros((), x.dtype) if zero is None else zero)


microsoft_op("QLinearAdd", elementwise=True)(partial(_binary, jnp.add))
microsoft_op("QLinearMul", elementwise=True)(partial(_binary, jnp.multiply))
microsoft_op("QLinearSigmoid", elementwise=True)(partial(_unary, activations.sigmoid))


@microsoft_op("QLinearLeakyRelu", elementwise=True)
def leaky_relu(*inputs: Tensor, alpha: float = 0.01) -> Array:
    return _unary(partial(activations.leaky_relu, alpha=alpha), *inputs)


@microsoft_op("QLinearWhere", elementwise=True)
def where(condition: Array, *inputs: Tensor) -> Array:
    return _binary(lambda x, y: jnp.where(condition, x, y), *inputs)


@microsoft_op("QLinearSoftmax")
def softmax(*inputs: Tensor, opset: int, axis: int = -1) -> Array:
    standard = find("", "Softmax", opset)
    if not standard:
        raise ValueError(f"opset is {opset}; it must be positive")
    return _unary(partial(standard.function, axis=axis), *inputs)


@microsoft_op("QLinearConcat")
def concat(y_scale: Array, y_zero: Array, *inputs: Array, axis: int) -> Array:
    parts = map(dequantize, inputs[::3], inputs[1::3], inputs[2::3])
    return jnp.concatenate([quantize(part, y_scale, y_zero) for part in parts], axis)


@microsoft_op("QLinearAveragePool", channels_last=True)
def average_pool(
    *inputs: Tensor, channels_last: int = 0, channel_axis: int = 1, **window: Any
) -> Array:
    return _pooled(partial(pooling.average_pool, **window), inputs, channels_last, channel_axis)


@microsoft_op("QLinearGlobalAveragePool")
def global_average_pool(*inputs: Tensor, channels_last: int = 0, channel_axis: int = 1) -> Array:
    return _pooled(pooling.global_average_pool, inputs, channels_last, channel_axis)


def _pooled(pool: Any, inputs: tuple[Tensor, ...], channels_last: int, channel_axis: int) -> Array:
    """A node that is channels-last by its own attribute may have had its axis 1 moved as well."""
    if not channels_last:
        return _unary(partial(pool, channel_axis=channel_axis), *inputs)
    x = jnp.moveaxis(inputs[0], channel_axis, 1)
    return jnp.moveaxis(_unary(partial(pool, channel_axis=-1), x, *inputs[1:]), 1, channel_axis)
