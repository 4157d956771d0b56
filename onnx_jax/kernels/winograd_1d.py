"""Winograd's F(4, 4) along a signal: 7 products for four outputs and four taps, not 16.

A longer filter is cut into parts of four taps. Each lies one tile after the last, so at each of
the seven points the sum over parts is a convolution again, over tiles.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.native_convolution import planar
from onnx_jax.kernels.toom_cook import TILE, mixed, mixed_along, transforms
from onnx_jax.kernels.window import Window

_DATA, _FILTER, _RESULT = transforms([0, 1, -1, 2, -2, 1 / 2])
_SPAN = len(_DATA)
_USUAL_PARTS = 3
"""Filters of up to so many parts transform as much data, so that they share its kernels."""


def spared_taps(taps: int) -> float:
    """How many fewer products each output takes, for each pair of channels."""
    return taps - -(-taps // TILE) * _SPAN / TILE


def winograd_1d(x: Array, filters: Array, window: Window) -> Array:
    """With no stride."""
    whole = jnp.pad(filters, [(0, -len(filters) % TILE), (0, 0), (0, 0)])
    parts = whole.reshape(-1, TILE, *filters.shape[1:])
    return _at_points(x, list(jnp.tensordot(_FILTER.astype(x.dtype), parts, (1, 1))), window)


@partial(jax.jit, static_argnums=2)  # Layers repeat, and this is long to trace.
def _at_points(x: Array, transformed: list[Array], window: Window) -> Array:
    """Positions one dilation apart share a tile, so that many tiles lie side by side."""
    (batch, length, channels), parts = x.shape, len(transformed[0])
    [dilation], [(low, _)] = window.dilations, window.padding
    [count] = window.output_sizes([length])
    tiles = -(-count // (TILE * dilation))
    read = tiles + max(parts, _USUAL_PARTS) - 1
    high = (read + 1) * TILE * dilation - length - low
    padded = lax.optimization_barrier(window._replace(padding=((low, high),)).padded(x))
    blocks = padded.reshape(batch, read + 1, TILE, -1)
    starts = (divmod(line, TILE) for line in range(_SPAN))
    lines = [blocks[:, block : block + read, line] for block, line in starts]

    over_tiles = window.unpadded._replace(kernel=(parts,))
    products = (
        planar(data.reshape(batch, -1, channels), filters, over_tiles, 1)
        for data, filters in zip(mixed(_DATA, lines), transformed)
    )
    by_tile = [y[:, : tiles * dilation].reshape(batch, tiles, -1) for y in products]
    return mixed_along(_RESULT, by_tile, 2).reshape(batch, tiles * TILE * dilation, -1)[:, :count]
