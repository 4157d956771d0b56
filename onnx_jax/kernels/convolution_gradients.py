"""Gives a depthwise convolution's gradients kernels of their own, on CPU.

Derived from the forward kernel, they would pad a copy of the data for each tap.
"""

import itertools
from functools import lru_cache, partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax import limits
from onnx_jax.kernels import convolution, transposed_convolution
from onnx_jax.kernels.bilinear import Kernels, bilinear
from onnx_jax.kernels.target import Target, target, tracing_for
from onnx_jax.kernels.window import Window

_DATA, _FILTERS, _RESULT = range(3)

_RUNS = 8
"""A loop adds up this many runs of rows, which leaves that much less to XLA's slow reduction."""


def convolve(x: Array, filters: Array, window: Window, groups: int = 1) -> Array:
    sizes = x.shape[1:-1]
    if not _has_own_gradients(x, filters, groups) or 0 in window.output_sizes(sizes):
        return convolution.convolve(x, filters, window, groups)
    x = jnp.repeat(x, filters.shape[-1] // groups, -1)
    return bilinear(_kernels(window, sizes, target()), _RESULT, x, filters)


def convolve_transposed(x: Array, filters: Array, window: Window, groups: int = 1) -> Array:
    sizes = tuple(n - sum(cut) for n, cut in zip(_reach(x, window), window.padding))
    if not _has_own_gradients(x, filters, groups) or min(sizes) <= 0:
        return transposed_convolution.convolve_transposed(x, filters, window, groups)
    x = jnp.repeat(x, filters.shape[-1] // groups, -1)
    return bilinear(_kernels(window, sizes, target()), _DATA, filters, x)


def _has_own_gradients(x: Array, filters: Array, groups: int) -> bool:
    if not target().derivatives or any(map(jax.export.is_symbolic_dim, x.shape)):
        return False
    return filters.shape[-2] == 1 and groups > 1 and x.size > 0 and filters.size > 0


def _reach(y: Array, window: Window) -> list[int]:
    """How much of the padded data a result reads."""
    axes = zip(y.shape[1:-1], window.strides, window.extents)
    return [(size - 1) * stride + extent for size, stride, extent in axes]


@lru_cache(limits.CACHED_STAGES)
def _kernels(window: Window, sizes: tuple[int, ...], traced_for: Target) -> Kernels:
    kernels = (
        partial(_data_gradient, window=window, sizes=sizes),
        partial(_filter_gradient, window=window),
        partial(_result, window=window),
    )
    plain = tracing_for(traced_for._replace(derivatives=False, prepared=False))
    return tuple(jax.jit(plain(kernel), inline=True) for kernel in kernels)


def _result(x: Array, filters: Array, window: Window) -> Array:
    x, window = window.cropped(x)
    # Or else XLA would do all of this again in the gradient of the activation that follows.
    return lax.optimization_barrier(convolution.convolve(x, filters, window, x.shape[-1]))


def _data_gradient(filters: Array, y: Array, window: Window, sizes: tuple[int, ...]) -> Array:
    axes = zip(window.padding, _reach(y, window), sizes)
    cuts = tuple((low, reach - size - low) for (low, _), reach, size in axes)
    back = window._replace(padding=cuts)
    if max(window.strides) > 1:
        return transposed_convolution.convolve_transposed(y, filters, back, y.shape[-1])
    pads = tuple((n - 1 - low, n - 1 - high) for n, (low, high) in zip(window.extents, cuts))
    y, back = window._replace(padding=pads).cropped(y)
    return convolution.convolve(y, jnp.flip(filters, range(len(sizes))), back, y.shape[-1])


def _filter_gradient(x: Array, y: Array, window: Window) -> Array:
    """One loop over the taps, each the sum of `y` times what that tap sees."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    height = -(-y.shape[1] // _RUNS)
    spare = -y.shape[1] % height
    (top, bottom), *others = window.padding
    longer = window._replace(padding=((top, bottom + spare * window.strides[0]), *others))
    padded = lax.optimization_barrier(longer.padded(x).astype(wide))
    y = jnp.pad(y.astype(wide), [(0, 0), (0, spare), *[(0, 0)] * (y.ndim - 2)])
    y = lax.optimization_barrier(y)
    strides = (1, *window.strides, 1)
    shape = (len(y), height, *y.shape[2:])
    spans = [(n - 1) * stride + 1 for n, stride in zip(shape, strides)]

    def of_tap(start: Array) -> Array:
        def of_run(row: int) -> Array:
            first, *rest = start
            corner = (np.int32(0), first + row * window.strides[0], *rest, np.int32(0))
            seen = lax.dynamic_slice(padded, corner, spans, allow_negative_indices=False)
            return lax.slice(seen, (0,) * y.ndim, spans, strides) * y[:, row : row + height]

        terms = reduce(lax.add, map(of_run, range(0, y.shape[1], height)))
        return lax.collapse(lax.optimization_barrier(terms), 0, -1).sum(0)

    taps = np.array(list(itertools.product(*map(range, window.kernel)))) * window.dilations
    sums = lax.map(of_tap, taps.astype(np.int32))
    return sums.reshape(*window.kernel, 1, -1).astype(x.dtype)
