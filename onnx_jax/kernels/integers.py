"""Exact int32 products and convolutions of 8-bit operands, each less its zero point.

XLA is only fast on signed bytes as they are. So unsigned ones are shifted, and zero points are
taken out afterwards, by (a - p)(b - q) = ab - p sum(b) - q sum(a - p).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels import convolution
from onnx_jax.kernels.depthwise import is_depthwise
from onnx_jax.kernels.patches import patches_by_group
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

Zero = Any
"""A zero point: None, or an array that broadcasts. A NumPy array that is all 0 costs nothing."""

_EXACT_TERMS = 2**24 // 255**2
"""Float32 holds a sum of this many products exactly."""

_FEW_CHANNELS = 16
"""XLA's fast convolution on CPU takes more channels than this."""


def matmul(a: Array, a_zero: Zero, b: Array, b_zero: Zero) -> Array:
    """`(a - a_zero) @ (b - b_zero)`. Zero points may differ between a's rows and b's columns."""
    (a, a_zero), (b, b_zero) = _signed(a, a_zero), _signed(b, b_zero)
    y = _dot(a, b)
    if not _is_zero(a_zero):
        y = y - a_zero * b.sum(-2, jnp.int32, keepdims=b.ndim > 2)
    if not _is_zero(b_zero):
        sums = _dot(a, jnp.ones((a.shape[-1], 1), jnp.int8))
        y = y - b_zero * (sums - a_zero * jnp.asarray(a.shape[-1], jnp.int32))
    return y


def convolve(
    x: Array, x_zero: Zero, filters: Any, filters_zero: Zero, window: Window, groups: int
) -> Array:
    """As `convolution.convolve`. The filters' zero point may differ between output channels.

    Give small filters as NumPy arrays: XLA reads a constant through its transpose, slowly.
    """
    (x, x_zero), (filters, filters_zero) = _signed(x, x_zero), _signed(filters, filters_zero)
    terms, (inputs, outputs) = math.prod(filters.shape[:-1]), filters.shape[-2:]
    is_thin = inputs <= _FEW_CHANNELS and not is_depthwise(filters, groups)
    if target().platform == "cpu" and is_thin and terms <= _EXACT_TERMS:
        centred = (_centred(x, x_zero), _centred(filters, filters_zero))
        return convolution.convolve(*centred, window, groups).astype(jnp.int32)

    edges = [(0, 0, 0), *((low, high, 0) for low, high in window.padding), (0, 0, 0)]
    x = lax.pad(x, x_zero.astype(jnp.int8), edges) if any(map(any, edges)) else x
    window = window.unpadded
    if is_depthwise(filters, groups):
        filters, filters_zero = filters.astype(jnp.int32) - filters_zero, np.zeros((), np.int32)
        y = _depthwise(x, filters, window)
    else:
        y = _convolve(x, filters, window, groups)
    if not _is_zero(x_zero):
        y = y - x_zero * filters.reshape(terms, outputs).sum(0, jnp.int32)
    if not _is_zero(filters_zero):
        sums = _convolve(x, jnp.ones((*filters.shape[:-1], groups), jnp.int8), window, groups)
        y = y - filters_zero * (jnp.repeat(sums, outputs // groups, -1) - x_zero * terms)
    return y


def _depthwise(x: Array, filters: Array, window: Window) -> Array:
    x = lax.optimization_barrier(x)  # Else XLA stores the input widened.
    first, *others = (seen.astype(jnp.int32) * filters[tap][0] for tap, seen in window.taps(x))
    return sum(others, first)


def _convolve(x: Array, filters: Array, window: Window, groups: int) -> Array:
    """XLA has no int32 convolution on GPU and few fast ones on CPU, so most are one product."""
    terms, (inputs, outputs) = math.prod(filters.shape[:-1]), filters.shape[-2:]
    shape = (x.shape[0], *window.output_sizes(x.shape[1:-1]), outputs)
    positions = math.prod(shape[:-1])
    is_planar = len(window.kernel) == 2 and terms > inputs and groups == 1
    has_many_rows = jax.export.is_symbolic_dim(positions) or positions > outputs
    is_large = has_many_rows and min(inputs, outputs) > _FEW_CHANNELS
    if target().platform == "cpu" and is_planar and is_large:
        return lax.conv_general_dilated(
            x,
            filters,
            window.strides,
            window.padding,
            rhs_dilation=window.dilations,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            preferred_element_type=jnp.int32,
        )
    if 0 in shape:
        return jnp.zeros(shape, jnp.int32)
    patches = patches_by_group(x, window, groups)
    if groups == 1:
        return _dot(patches[0], filters.reshape(terms, outputs)).reshape(shape)
    by_group = filters.reshape(terms, groups, outputs // groups).swapaxes(0, 1)
    return _dot(patches, by_group).swapaxes(0, 1).reshape(shape)


def _dot(a: Array, b: Array) -> Array:
    if target().platform == "gpu" and b.ndim == 2:  # Or XLA transposes the weights in every call.
        return jnp.einsum("...k,nk->...n", a, b.T, preferred_element_type=jnp.int32)
    return jnp.matmul(a, b, preferred_element_type=jnp.int32)


def _signed(x: Array, zero: Zero) -> tuple[Array, Zero]:
    """The same differences, as int8 values and an int32 zero point."""
    if x.dtype not in (jnp.int8, jnp.uint8):
        raise ValueError(f"a quantised operand must be int8 or uint8, not {x.dtype}")
    zero = np.zeros((), np.int32) if zero is None else zero.astype(np.int32)
    if x.dtype == jnp.int8:
        return x, zero
    return (x ^ np.uint8(128)).view(np.int8), zero - np.int32(128)


def _centred(x: Array, zero: Zero) -> Array:
    return x.astype(jnp.float32) - zero.astype(np.float32)


def _is_zero(zero: Zero) -> bool:
    return not isinstance(zero, jax.Array) and not zero.any()
