"""Depthwise convolution as shifted multiply-adds in one loop. XLA's own is 50 times slower."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.products import unprepared
from onnx_jax.kernels.surrogates import with_surrogate
from onnx_jax.kernels.tap_sums import FEW_TAPS, sum_over_taps
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

Taps = Iterator[tuple[tuple[int, ...], Array]]

_FEWEST_GATHERED = 2**21
_WIDEST_ROW = 256
"""Positions in a row. The filters are repeated for each, which only many rows make up for."""


def depthwise(x: Array, filters: Array, window: Window) -> Array:
    wide = jnp.promote_types(x.dtype, jnp.float32)
    if (multiplier := filters.shape[-1] // x.shape[-1]) > 1:
        x = jnp.repeat(x, multiplier, -1)
    filters = unprepared(filters[..., 0, :].astype(wide))  # Or each tap would be an argument.
    sizes = window.output_sizes(x.shape[1:-1])
    terms: Iterable[Array]
    if not target().prepared:
        filters = lax.optimization_barrier(filters)
    has_strides = max(window.strides) > 1
    if target().trains and (has_strides or math.prod(window.kernel) <= FEW_TAPS):
        # Slicing last spares the filters' gradient a shifted copy of the data for each tap.
        terms = ((phase * filters[tap])[part] for tap, phase, part in window.phases(x.astype(wide)))
    elif _suits_gathers(x, window):
        forms = (
            partial(_weighted, taps)
            for taps in (partial(_gathered_taps, window=window), window.taps)
        )
        terms = [with_surrogate(*forms, x, filters)]  # The gradient of a gather is a slow scatter.
    elif target().platform != "cpu" or has_strides:
        terms = [_weighted(window.taps, x, filters)]
    elif _suits_rows(window, sizes):
        terms = _along_rows(window.padded(x).astype(wide), filters, window, sizes)
    else:
        padded = window.padded(x).astype(wide)
        terms = [sum_over_taps(lambda tap, seen: seen * filters[tap], padded, window)]
    first, *others = terms
    y = sum(others, first).reshape(x.shape[0], *sizes, x.shape[-1]).astype(x.dtype)
    # Or else XLA would do all of this again in the gradient of the activation that follows.
    return lax.optimization_barrier(y) if target().derivatives else y


def _weighted(taps: Callable[[Array], Taps], x: Array, filters: Array) -> Array:
    return reduce(jnp.add, (seen.astype(filters.dtype) * filters[tap] for tap, seen in taps(x)))


def _suits_gathers(x: Array, window: Window) -> bool:
    is_padded = any(pads != (0, 0) for pads in window.padding)
    if target().platform != "gpu" or jax.export.is_symbolic_dim(x.size) or not is_padded:
        return False
    return _FEWEST_GATHERED <= x.size < 2**31


def _gathered_taps(x: Array, window: Window) -> Taps:
    """As `window.taps`. A GPU reads padded data a value at a time, but gathers whole vectors."""
    spatial, sizes = x.shape[1:-1], window.output_sizes(x.shape[1:-1])
    rows = lax.collapse(x, 1, -1)
    for tap in itertools.product(*map(range, window.kernel)):
        row, masks = jnp.zeros(sizes, jnp.int32), []
        for axis, (at, _, stride, step, (low, _)) in enumerate(zip(tap, *window)):
            start = at * step - low
            row = (
                row * spatial[axis] + lax.broadcasted_iota(jnp.int32, sizes, axis) * stride + start
            )
            places = start + stride * np.arange(sizes[axis])
            inside = (places >= 0) & (places < spatial[axis])
            masks += [] if inside.all() else [inside.reshape(-1, *[1] * (len(sizes) - axis))]
        seen = rows.at[:, row].get(mode="clip", wrap_negative_indices=False)
        yield tap, reduce(lambda seen, inside: jnp.where(inside, seen, 0), masks, seen)


def _suits_rows(window: Window, sizes: tuple[int, ...]) -> bool:
    taps = math.prod(window.kernel)
    return len(sizes) == 2 and taps <= FEW_TAPS and sizes[0] > taps and sizes[1] <= _WIDEST_ROW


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
