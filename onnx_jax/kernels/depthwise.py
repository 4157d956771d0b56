"""Depthwise convolution as shifted multiply-adds in one loop. XLA's own is 50 times slower."""

import math
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.products import unprepared
from onnx_jax.kernels.tap_sums import sum_over_taps
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

_WIDEST_ROW, _FEW_TAPS = 256, 9
"""Filters can be repeated along a row if they then fit the cache, and many rows make up for it."""


def depthwise(x: Array, filters: Array, window: Window) -> Array:
    wide = jnp.promote_types(x.dtype, jnp.float32)
    if (multiplier := filters.shape[-1] // x.shape[-1]) > 1:
        x = jnp.repeat(x, multiplier, -1)
    filters = unprepared(filters[..., 0, :].astype(wide))  # Or each tap would be an argument.
    sizes = window.output_sizes(x.shape[1:-1])
    terms: Iterator[Array]
    if not target().prepared:
        filters = lax.optimization_barrier(filters)
    if target().platform == "cpu" and set(window.strides) == {1}:
        padded = window.padded(x).astype(wide)
        if _suits_rows(window, sizes):
            terms = _along_rows(padded, filters, window, sizes)
        else:
            terms = iter([sum_over_taps(lambda tap, seen: seen * filters[tap], padded, window)])
    elif target().trains:
        # Slicing last spares the filters' gradient a shifted copy of the data for each tap.
        terms = ((phase * filters[tap])[part] for tap, phase, part in window.phases(x.astype(wide)))
    else:
        terms = (seen.astype(wide) * filters[tap] for tap, seen in window.taps(x))
    first, *others = terms
    y = sum(others, first).reshape(x.shape[0], *sizes, x.shape[-1]).astype(x.dtype)
    # Or else XLA would do all of this again in the gradient of the activation that follows.
    return lax.optimization_barrier(y) if target().derivatives else y


def _suits_rows(window: Window, sizes: tuple[int, ...]) -> bool:
    taps = math.prod(window.kernel)
    fits = len(sizes) == 2 and taps <= _FEW_TAPS and sizes[1] <= _WIDEST_ROW
    return fits and sizes[0] > taps and not target().trains


def _along_rows(
    x: Array, filters: Array, window: Window, sizes: tuple[int, ...]
) -> Iterator[Array]:
    """Treats a row's positions and channels as one axis, so the innermost loop is long."""
    batch, height, width, channels = x.shape
    rows = lax.optimization_barrier(x).reshape(batch, height, width * channels)
    tiled = jnp.tile(filters, (1, 1, sizes[1]))
    for down in range(window.kernel[0]):
        for across in range(window.kernel[1]):
            top, left = down * window.dilations[0], across * window.dilations[1] * channels
            ends = (batch, top + sizes[0], left + sizes[1] * channels)
            yield lax.slice(rows, (0, top, left), ends) * tiled[down, across]
