"""The gradient of a convolution's filters, from its data `x` and its result's gradient `y`."""

import itertools
import math
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.patches import patches_by_group
from onnx_jax.kernels.products import summed_over_rows
from onnx_jax.kernels.window import Window

_STRIPS = 8
"""A loop adds up this many strips of rows, which leaves that much less to XLA's slow reduction."""

_PIECE_SIZE, _FEWEST_POSITIONS = 2**20, 2048
"""Elements of the patches that one step of a loop makes, and the rows that they have at least."""

_COST_OF_COPY = 16
"""In multiply-adds."""


def filter_gradient(x: Array, y: Array, window: Window, groups: int) -> Array:
    wide = jnp.promote_types(x.dtype, jnp.float32)
    kernel = _by_taps if x.shape[-1] == y.shape[-1] == groups > 1 else _by_pieces
    return kernel(x.astype(wide), y.astype(wide), window, groups).astype(x.dtype)


def _in_whole_strips(x: Array, y: Array, window: Window, height: int) -> tuple[Array, Array]:
    """The padded data, and `y` with rows of zeros up to a multiple of `height`."""
    spare = -y.shape[1] % height
    (top, bottom), *others = window.padding
    longer = window._replace(padding=((top, bottom + spare * window.strides[0]), *others))
    y = jnp.pad(y, [(0, 0), (0, spare), *[(0, 0)] * (y.ndim - 2)])
    return lax.optimization_barrier(longer.padded(x)), lax.optimization_barrier(y)


def _by_taps(x: Array, y: Array, window: Window, groups: int) -> Array:
    """For a depthwise layer: a loop over the taps, each the sum of `y` times what it sees."""
    height = -(-y.shape[1] // _STRIPS)
    padded, y = _in_whole_strips(x, y, window, height)
    strides = (1, *window.strides, 1)
    shape = (len(y), height, *y.shape[2:])
    spans = [(n - 1) * stride + 1 for n, stride in zip(shape, strides)]

    def of_tap(start: Array) -> Array:
        def of_strip(row: int) -> Array:
            first, *rest = start
            corner: Any = (np.int32(0), first + row * window.strides[0], *rest, np.int32(0))
            seen = lax.dynamic_slice(padded, corner, spans, allow_negative_indices=False)
            return lax.slice(seen, (0,) * y.ndim, spans, strides) * y[:, row : row + height]

        terms = reduce(lax.add, map(of_strip, range(0, y.shape[1], height)))
        return lax.collapse(lax.optimization_barrier(terms), 0, -1).sum(0)

    taps = np.array(list(itertools.product(*map(range, window.kernel)))) * window.dilations
    sums = lax.map(of_tap, taps.astype(np.int32))
    return sums.reshape(*window.kernel, 1, groups)


def _by_pieces(x: Array, y: Array, window: Window, groups: int) -> Array:
    """A sum over a few samples or rows at a time, whose patches stay in the cache."""
    coarse, fine = _shifts(x, y, window, groups)
    copies = math.prod(coarse.kernel) * x.shape[-1] + fine.kernel[-1] * y.shape[-1]
    rows = max(1, max(_PIECE_SIZE // copies, _FEWEST_POSITIONS) // math.prod(y.shape[2:-1]))
    height = -(-y.shape[1] // -(-y.shape[1] // rows))
    count = max(n for n in range(1, max(1, rows // y.shape[1]) + 1) if len(y) % n == 0)
    padded, y = _in_whole_strips(x, y, window, height)
    stride = window.strides[0]

    def piece(whole: Array, sample: Array, row: Array, length: int) -> Array:
        samples = lax.dynamic_slice_in_dim(whole, sample, count, 0, allow_negative_indices=False)
        return lax.dynamic_slice_in_dim(samples, row, length, 1, allow_negative_indices=False)

    def add(total: Array, start: Any) -> tuple[Array, None]:
        sample, row = start
        seen = piece(padded, sample, row * stride, (height - 1) * stride + window.extents[0])
        left = patches_by_group(seen, coarse, groups)
        right = patches_by_group(piece(y, sample, row, height), fine, groups)
        product = summed_over_rows(*lax.optimization_barrier((left, right)))
        return total + product.reshape(total.shape), None

    starts = itertools.product(range(0, len(y), count), range(0, y.shape[1], height))
    inputs, outputs = x.shape[-1] // groups, y.shape[-1] // groups
    shape = (groups, math.prod(coarse.kernel), inputs, fine.kernel[-1], outputs)
    sums, _ = lax.scan(add, jnp.zeros_like(y, shape=shape), np.array(list(starts), np.int32))
    by_tap = jnp.flip(sums, 3).transpose(1, 3, 2, 0, 4)
    filters = by_tap.reshape(*window.kernel[:-1], -1, inputs, y.shape[-1])
    return filters[..., : window.kernel[-1], :, :]


def _shifts(x: Array, y: Array, window: Window, groups: int) -> tuple[Window, Window]:
    """A window for the padded data and one for `y`, whose patches' product has every tap.

    `y` moves by single taps of the last axis, and the data by blocks of them and along the other
    axes. So n x n taps take 2n copies.
    """
    (*others, length), (*steps, step) = window.kernel, window.dilations

    def cost(width: int) -> int:
        left, right = math.prod(others) * -(-length // width) * x.shape[-1], width * y.shape[-1]
        columns = y.shape[-2] + (width - 1) * step
        return columns * (_COST_OF_COPY * (left + right) + left * right // groups)

    width = min(range(1, length + 1), key=cost) if window.strides[-1] == 1 else 1
    ones, unpadded = (1,) * len(others), ((0, 0),) * len(others)
    coarse = window._replace(
        kernel=(*others, -(-length // width)),
        dilations=(*steps, width * step),
        padding=(*unpadded, (0, -length % width * step)),
    )
    reach = (width - 1) * step
    return coarse, Window((*ones, width), (*ones, 1), (*ones, step), (*unpadded, (reach, reach)))
