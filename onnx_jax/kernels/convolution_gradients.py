"""Gives a convolution's gradients kernels of their own, on CPU.

Derived from the forward kernel, they would pad a copy of the data for each tap.
"""

from functools import lru_cache

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax import limits
from onnx_jax.kernels.bilinear import LEFT, RESULT, Kernels, bilinear, traced_once
from onnx_jax.kernels.depthwise import is_depthwise
from onnx_jax.kernels.filter_gradients import filter_gradient
from onnx_jax.kernels.target import Target, target
from onnx_jax.kernels.transposed_convolution import Convolve, convolve_transposed
from onnx_jax.kernels.window import Window


def with_own_gradients(
    convolve: Convolve, x: Array, filters: Array, window: Window, groups: int
) -> Array:
    if filters.shape[-2] == 1 and groups > 1:  # Each filter gets its own copy of its channel.
        x, groups = jnp.repeat(x, filters.shape[-1] // groups, -1), filters.shape[-1]
    kernels = _kernels(convolve, window, groups, x.shape[1:-1], target())
    return bilinear(kernels, RESULT, x, filters)


def transposed(convolve: Convolve, x: Array, filters: Array, window: Window, groups: int) -> Array:
    """A depthwise one is the data gradient of a convolution, and shares its kernels."""
    sizes = tuple(reach - sum(cut) for reach, cut in zip(_reach(x, window), window.padding))
    has_values = not any(map(jax.export.is_symbolic_dim, x.shape)) and min(x.size, *sizes) > 0
    if not (target().derivatives and is_depthwise(filters, groups) and has_values):
        return convolve_transposed(convolve, x, filters, window, groups)
    return bilinear(_kernels(convolve, window, groups, sizes, target()), LEFT, filters, x)


@lru_cache(limits.CACHED_STAGES)
def _kernels(
    convolve: Convolve, window: Window, groups: int, sizes: tuple[int, ...], traced_for: Target
) -> Kernels:
    def of_data(filters: Array, y: Array) -> Array:
        axes = zip(window.padding, _reach(y, window), sizes)
        cuts = tuple((low, reach - size - low) for (low, _), reach, size in axes)
        filters = _turned(filters, groups)
        if max(window.strides) > 1:
            return convolve_transposed(convolve, y, filters, window._replace(padding=cuts), groups)
        pads = tuple((n - 1 - low, n - 1 - high) for n, (low, high) in zip(window.extents, cuts))
        y, back = window._replace(padding=pads).cropped(y)
        return convolve(y, jnp.flip(filters, range(len(sizes))), back, groups)

    def of_filters(x: Array, y: Array) -> Array:
        return filter_gradient(x, y, window, groups)

    def result(x: Array, filters: Array) -> Array:
        x, rest = window.cropped(x)
        # Or else XLA would do all of this again in the gradient of the activation that follows.
        return lax.optimization_barrier(convolve(x, filters, rest, groups))

    return traced_once(traced_for, of_data, of_filters, result)


def _reach(y: Array, window: Window) -> list[int]:
    """How much of the padded data a result reads."""
    axes = zip(y.shape[1:-1], window.strides, window.extents)
    return [(size - 1) * stride + extent for size, stride, extent in axes]


def _turned(filters: Array, groups: int) -> Array:
    """With each group's inputs and outputs exchanged."""
    grouped = filters.reshape(*filters.shape[:-1], groups, -1)
    return lax.collapse(grouped.swapaxes(-1, -3), filters.ndim - 1)
