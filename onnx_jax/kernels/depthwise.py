"""Depthwise convolution as shifted multiply-adds in one loop. XLA's own is 50 times slower."""

import math
from collections.abc import Iterable, Iterator

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.products import unprepared
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

_FEW_TAPS = 9
_WIDEST_ROW = 256
"""Positions in a row. The filters are repeated for each, which only many rows make up for."""


def is_depthwise(filters: Array, groups: int) -> bool:
    """Whether each channel has one filter of its own."""
    return filters.shape[-2:] == (1, groups) and groups > 1


def depthwise(x: Array, filters: Array, window: Window) -> Array:
    wide = jnp.promote_types(x.dtype, jnp.float32)
    if (multiplier := filters.shape[-1] // x.shape[-1]) > 1:
        x = jnp.repeat(x, multiplier, -1)
    filters = unprepared(filters[..., 0, :].astype(wide))  # Or each tap would be an argument.
    sizes = window.output_sizes(x.shape[1:-1])
    terms: Iterable[Array]
    if not target().prepared:
        filters = lax.optimization_barrier(filters)
    if target().platform != "cpu" or max(window.strides) > 1:
        terms = (seen.astype(wide) * filters[tap] for tap, seen in window.taps(x))
    elif _suits_rows(window, sizes):
        terms = _along_rows(window.padded(x).astype(wide), filters, window, sizes)
    else:
        # The barrier keeps the activation before it in a loop of its own, which is vectorised.
        padded = lax.optimization_barrier(window.padded(x).astype(wide))
        terms = (seen * filters[tap] for tap, seen in window.unpadded.taps(padded))
    first, *others = terms
    return sum(others, first).reshape(x.shape[0], *sizes, x.shape[-1]).astype(x.dtype)


def _suits_rows(window: Window, sizes: tuple[int, ...]) -> bool:
    taps = math.prod(window.kernel)
    return len(sizes) == 2 and taps <= _FEW_TAPS and sizes[0] > taps and sizes[1] <= _WIDEST_ROW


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
