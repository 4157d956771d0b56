"""Convolution in a loop, over strips of a large input or over parts of a long kernel."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.equivalents import Convolve
from onnx_jax.kernels.hoisting import hoisted
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

_MOST_BYTES, _STRIP_BYTES = 32 * 2**20, 3 * 2**20
"""Of a kernel's own values. Larger ones leave the cache, and each call pages them in afresh."""

_FEWEST_ROWS = 256
"""Of a strip's product, which reads all the filters again."""

_PART_TAPS = 40


def in_strips(
    kernel: Callable[[Array, Window], Array], x: Array, window: Window, size: int, tile: int = 1
) -> Array:
    """`kernel(x, window)`, which fills `size` bytes, a few samples or tiles of rows at a time."""
    if target().trains:  # Those values are many times as large as the data, so they aren't kept.
        kernel = jax.checkpoint(kernel, static_argnums=1)
    rows, *others = window.output_sizes(x.shape[1:-1])
    tiles = len(x) * rows * math.prod(others) // tile**2
    pieces = min(size // _STRIP_BYTES, tiles // _FEWEST_ROWS)
    # A loop over the batch would undo its sharding.
    if size <= _MOST_BYTES or pieces < 2 or jax.device_count() > 1:
        return kernel(x, window)
    stride, extent = window.strides[0], window.extents[0]
    height = max(-(-rows // -(-pieces // len(x))), extent // stride)
    height += -height % tile
    if height >= rows:
        count = max(n for n in range(1, -(-len(x) // pieces) + 1) if len(x) % n == 0)
        batches = x.reshape(-1, count, *x.shape[1:])
        return lax.collapse(lax.map(hoisted(lambda batch: kernel(batch, window)), batches), 0, 2)

    def of_strip(parts: tuple[Array, Array]) -> Array:
        return kernel(jnp.concatenate(parts)[None], window.unpadded)[0]

    y = lax.map(hoisted(of_strip), _cut(x, window, -(-rows // height), height))
    return y.reshape(len(x), -1, *y.shape[2:])[:, :rows]


def _cut(x: Array, window: Window, count: int, height: int) -> tuple[Array, Array]:
    """Each strip's own rows, and those that it shares with the next.

    They are cut before the loop, whose gradient would else add up a whole input in each step.
    """
    (top, _), *others = window.padding
    step, shared = height * window.strides[0], max(0, window.extents[0] - window.strides[0])

    def from_row(first: int) -> Array:
        padding = (top - first, count * step + first - top - x.shape[1]), *others
        padded = window._replace(padding=padding).padded(x)
        return padded.reshape(-1, step, *padded.shape[2:])

    return from_row(0), from_row(step)[:, :shared]


def in_parts(convolve: Convolve, x: Array, filters: Array, window: Window) -> Array:
    """The sum over parts of the kernel, along its first long axis, that are few enough taps."""
    axis = next(at for at, size in enumerate(window.kernel) if size > 1)
    taps, step = window.kernel[axis], window.dilations[axis]
    each = max(1, _PART_TAPS * taps // math.prod(window.kernel))
    wide = jnp.promote_types(x.dtype, jnp.float32)
    padded, filters = window.padded(x).astype(wide), filters.astype(wide)

    def of_part(first: Array, count: int) -> Array:
        length = padded.shape[axis + 1] - (taps - count) * step
        seen = lax.dynamic_slice_in_dim(padded, first * step, length, axis + 1)
        part = lax.dynamic_slice_in_dim(filters, first, count, axis)
        return convolve(seen, part, window.unpadded._replace(kernel=part.shape[:-2]))

    def add(total: Array, first: Array) -> tuple[Array, None]:
        return total + jax.checkpoint(of_part, static_argnums=1)(first, each), None

    odd = taps % each
    shape = (len(x), *window.output_sizes(x.shape[1:-1]), filters.shape[-1])
    start = of_part(jnp.int32(0), odd) if odd else jnp.zeros_like(padded, shape=shape)
    return lax.scan(add, start, jnp.arange(odd, taps, each, jnp.int32))[0].astype(x.dtype)
