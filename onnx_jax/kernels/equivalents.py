"""Turns a convolution into an equal one on rearranged operands, which some kernel is faster at."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.products import ALIGNMENT
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

Convolve = Callable[[Array, Array, Window], Array]


def without_idle_taps(x: Array, filters: Array, window: Window) -> tuple[Array, Array, Window]:
    """Leaves out the taps at either end that see only padding, as most do on a small input."""
    sizes = x.shape[1:-1]
    kept, padding = [], []
    for size, count, taps, stride, step, (low, high) in zip(
        sizes, window.output_sizes(sizes), *window
    ):
        first = max(0, -(((count - 1) * stride - low) // step))
        last = min(taps - 1, (size - 1 + low) // step)
        if first > last:
            return x, filters, window
        kept.append(slice(first, last + 1))
        padding.append((low - first * step, high - (taps - 1 - last) * step))
    if tuple(padding) == window.padding:
        return x, filters, window
    filters = filters[tuple(kept)]
    dilations = tuple(step if n > 1 else 1 for n, step in zip(filters.shape, window.dilations))
    x, smaller = Window(filters.shape[:-2], window.strides, dilations, tuple(padding)).cropped(x)
    return x, filters, smaller


def in_blocks(x: Array, filters: Array, window: Window) -> tuple[Array, Array, Window]:
    """With no stride, where each block of one stride is a single position."""
    rank = len(window.kernel)

    def merged(blocks: Array) -> Array:
        blocks = blocks.transpose(0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1)
        array = lax.collapse(blocks, rank + 1)
        spare = -array.shape[-1] % ALIGNMENT if target().platform == "gpu" else 0
        return jnp.pad(array, [(0, 0)] * (rank + 1) + [(0, spare)])

    x = merged(window.in_blocks(x, window.output_sizes(x.shape[1:-1])))
    filters = merged(window.unpadded.in_blocks(jnp.moveaxis(filters, -1, 0), (1,) * rank))
    return x, jnp.moveaxis(filters, 0, -1), Window.dense(filters.shape[1:-1])


def undilated(convolve: Convolve, x: Array, filters: Array, window: Window) -> Array:
    """In a plane with no stride, positions one dilation apart form an image of their own."""
    rows, columns = window.output_sizes(x.shape[1:-1])
    (down, across), (top, _), (left, _) = window.dilations, *window.padding
    height = -(-rows // down) + window.kernel[0] - 1
    width = -(-columns // across) + window.kernel[1] - 1
    pads = (top, height * down - top - x.shape[1]), (left, width * across - left - x.shape[2])
    woven = window._replace(padding=pads).padded(x).reshape(len(x), height, down, width, across, -1)
    images = lax.optimization_barrier(lax.collapse(woven.transpose(0, 2, 4, 1, 3, 5), 0, 3))
    y = convolve(images, filters, Window.dense(window.kernel))
    y = lax.optimization_barrier(y).reshape(len(x), down, across, *y.shape[1:])
    y = y.transpose(0, 3, 1, 4, 2, 5)
    return lax.collapse(lax.collapse(y, 3, 5), 1, 3)[:, :rows, :columns]


def layer_by_layer(
    convolve: Convolve, x: Array, filters: Array, window: Window, groups: int
) -> Array:
    """With one axis fewer: its positions join the batch, and its taps join the channels."""
    if Window._make(axis[1:] for axis in window) == Window.dense((1,) * (x.ndim - 3)):
        # A filter along time alone, as in a video network, sees each frame as a row.
        rows, column = lax.collapse(x, 2, -1), lax.collapse(filters, 1, -2)
        y = convolve(rows, column, Window._make(axis[:2] for axis in window))
        return y.reshape(*y.shape[:2], *x.shape[2:-1], -1)
    depth = Window._make(axis[:1] for axis in window)
    layers = (seen for _, seen in depth.taps(x.reshape(*x.shape[:2], -1)))
    grouped = [layer.reshape(-1, *x.shape[2:-1], groups, filters.shape[-2]) for layer in layers]
    stacked = lax.collapse(jnp.concatenate(grouped, -1), x.ndim - 2)
    filters = lax.collapse(jnp.moveaxis(filters, 0, -3), x.ndim - 3, x.ndim - 1)
    y = convolve(stacked, filters, Window._make(axis[1:] for axis in window))
    return y.reshape(len(x), -1, *y.shape[1:])
