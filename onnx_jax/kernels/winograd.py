"""Winograd's F(4x4, 3x3) convolution: 36 products for each 4x4 tile of outputs, not 144.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.pieces import in_strips
from onnx_jax.kernels.target import target
from onnx_jax.kernels.toom_cook import TILE, mixed, mixed_along, transforms
from onnx_jax.kernels.window import Window

_SPAN = TILE + 2
# These points round less than the usual ±1, ±2.
_DATA, _FILTER, _RESULT = transforms([0, 3 / 4, -3 / 4, 3 / 2, -3 / 2])


def winograd(x: Array, filters: Array, window: Window, groups: int = 1) -> Array:
    by_group = filters.reshape(*filters.shape[:-1], groups, -1)
    both_axes = np.kron(_FILTER, _FILTER).astype(x.dtype)
    taps = lax.collapse(by_group.transpose(1, 0, 3, 2, 4), 0, 2)
    transformed = lax.collapse(jnp.tensordot(both_axes, taps, 1), 0, 2)

    derivatives = target().derivatives

    def of_strip(x: Array, window: Window) -> Array:
        if groups == 1:
            return _of_groups(x, transformed, window, derivatives)
        x = jnp.moveaxis(x.reshape(*x.shape[:-1], groups, -1), -2, 0)
        y = _of_groups(lax.collapse(x, 0, 2), transformed, window, derivatives)
        return lax.collapse(jnp.moveaxis(y.reshape(groups, -1, *y.shape[1:]), 0, -2), 3)

    size = math.prod(x.shape[:-1]) * max(x.shape[-1], filters.shape[-1]) * x.dtype.itemsize
    return in_strips(of_strip, x, window, size * _SPAN**2 // TILE**2, TILE)


@partial(jax.jit, static_argnums=(2, 3))  # Layers repeat, and this is long to trace.
def _of_groups(x: Array, transformed: Array, window: Window, derivatives: bool) -> Array:
    """The batch holds one group after another, and so does each of the 36 transformed filters."""

    def mix(matrix: np.ndarray, lines: list[Array], axis: int) -> Array:
        if derivatives:  # The gradient of a broadcast is a slow reduction.
            return jnp.stack(mixed(matrix, lines), axis)
        return lax.optimization_barrier(mixed_along(matrix, lines, axis))

    batch, height, width, channels = x.shape
    rows, columns = window.output_sizes((height, width))
    down, across = -(-rows // TILE), -(-columns // TILE)
    (top, _), (left, _) = window.padding
    bottom, right = down * TILE + 2 - height - top, across * TILE + 2 - width - left
    x = lax.pad(x, x.dtype.type(0), [(0, 0, 0), (top, bottom, 0), (left, right, 0), (0, 0, 0)])

    x = mix(_DATA, _tile_lines(x, axis=1), axis=0)
    x = mix(_DATA, _tile_lines(x, axis=3), axis=0)
    y = x.reshape(len(transformed), -1, channels) @ transformed

    y = mix(_RESULT, list(y.reshape(_SPAN, _SPAN, batch, down, across, -1)), axis=4)
    y = mix(_RESULT, list(y), axis=2)
    return y.reshape(batch, down * TILE, across * TILE, -1)[:, :rows, :columns]


def _tile_lines(x: Array, axis: int) -> list[Array]:
    """The first line of every tile, the second line of every tile, and so on."""
    reach = x.shape[axis] - _SPAN + 1
    return [lax.slice_in_dim(x, line, line + reach, TILE, axis) for line in range(_SPAN)]
