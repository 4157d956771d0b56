"""Sums and maxima over a sliding window of channels-last data."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.surrogates import with_surrogate
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

MOST_TAPS = 27
"""Up to this many shifted slices fuse into one loop, which beats XLA's windowed reduction."""

NOWHERE = np.int32(np.iinfo(np.int32).max)
"""The position of the maximum in a window that sees only padding."""


def window_sum(x: Array, window: Window) -> Array:
    is_static = not any(map(jax.export.is_symbolic_dim, x.shape))
    if is_static and x.size:
        window = _without_overhang(window, x.shape[1:-1])
    if is_static and math.prod(window.kernel) > MOST_TAPS and x.size:
        for axis, (size, stride, step, _) in enumerate(zip(*window)):
            if size >= stride > 1 and step == 1:
                along, across = _separated(window, axis)
                return window_sum(_sum_of_blocks(x, along, axis), across)
    sums = _reduce(lax.add, x, np.zeros((), x.dtype), window)
    # Or XLA would repeat the gradient of the nodes that follow for each tap.
    return lax.optimization_barrier(sums) if target().derivatives else sums


def _without_overhang(window: Window, sizes: tuple[int, ...]) -> Window:
    """A lone window that reaches past the data, as in some global pools, needn't go that far."""
    axes = []
    for size, count, axis in zip(sizes, window.output_sizes(sizes), zip(*window)):
        taps, _, step, (low, _) = axis
        overhangs = count == step == 1 and taps > low + size > 0
        axes.append((low + size, low + size, 1, (low, 0)) if overhangs else axis)
    return Window._make(zip(*axes))


def _sum_of_blocks(x: Array, window: Window, axis: int) -> Array:
    """Adds up each stride first. The gradient of XLA's own window is slow with a long stride."""
    sizes = window.output_sizes(x.shape[1:-1])
    whole, rest = divmod(window.kernel[axis], window.strides[axis])
    blocks, inner = window.in_blocks(x, sizes), tuple(range(2, 2 * len(sizes) + 1, 2))
    coarse = Window.dense(tuple(whole if at == axis else 1 for at in range(len(sizes))))
    sums = window_sum(lax.optimization_barrier(blocks.sum(inner)), coarse)
    total = lax.slice_in_dim(sums, 0, sizes[axis], axis=axis + 1)
    if not rest:
        return total
    starts = lax.slice_in_dim(blocks, 0, rest, axis=inner[axis]).sum(inner)
    return total + lax.slice_in_dim(starts, whole, None, axis=axis + 1)


def window_max(x: Array, window: Window) -> Array:
    """The whole derivative goes to the first of equal maxima, as in PyTorch."""
    largest = functools.partial(_reduce, lax.max, fills=lowest(x.dtype), window=window)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return largest(x)
    return with_surrogate(largest, functools.partial(_winning_values, window=window), x)


def _winning_values(x: Array, window: Window) -> Array:
    winners = window_argmax(x, window)
    if target().derivatives and math.prod(window.kernel) <= MOST_TAPS and winners.size:
        # The gradient of a gather is a scatter, which a CPU is slow at.
        winners = lax.optimization_barrier(winners)
        taps = zip(window.taps(_positions(x), NOWHERE), window.taps(x))
        return functools.reduce(
            lax.add, (jnp.where(at == winners, y, 0) for (_, at), (_, y) in taps)
        )
    picked = jnp.take_along_axis(_flat(x), _flat(winners), 1, mode="fill", fill_value=0)
    return picked.reshape(winners.shape)


def window_argmax(x: Array, window: Window) -> Array:
    """Where each window's first maximum is, counted row by row over the spatial axes."""
    operands = lax.stop_gradient(x), jnp.broadcast_to(_positions(x), x.shape)
    return _reduce(_winner, operands, (lowest(x.dtype), NOWHERE), window)[1]


def _positions(x: Array) -> Array:
    sizes = x.shape[1:-1]
    return lax.iota(np.int32, math.prod(sizes)).reshape(1, *sizes, 1)


def lowest(dtype: np.dtype) -> np.ndarray:
    return np.array(np.iinfo(dtype).min if jnp.issubdtype(dtype, jnp.integer) else -np.inf, dtype)


def _winner(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, at_a), (b, at_b) = one, other
    keep = (a > b) | (a != a) | ((a == b) & (at_a < at_b))
    return lax.select(keep, a, b), lax.select(keep, at_a, at_b)


def _separated(window: Window, axis: int) -> tuple[Window, Window]:
    """The part of a window along one axis, and the part along all others."""

    def part(is_along: bool) -> Window:
        fields: list[Any] = [
            tuple(value if (at == axis) == is_along else idle for at, value in enumerate(values))
            for values, idle in zip(window, (1, 1, 1, (0, 0)))
        ]
        return Window(*fields)

    return part(True), part(False)


def _flat(x: Array) -> Array:
    return lax.collapse(x, 1, x.ndim - 1)


def _reduce(combine: Callable[[Any, Any], Any], operands: Any, fills: Any, window: Window) -> Any:
    """Reduces an array, or a tuple of arrays together, with padding that holds `fills`."""
    arrays, structure = jax.tree.flatten(operands)
    batch, *sizes, channels = arrays[0].shape
    shape = (batch, *window.output_sizes(sizes), channels)
    if 0 in shape:
        return jax.tree.map(lambda fill: jnp.full(shape, fill), fills)
    if math.prod(window.kernel) <= MOST_TAPS:
        if channels == 1 and target().platform == "cpu":  # Or each tap checks the row's ends.
            arrays = lax.optimization_barrier([*map(window.padded, arrays, jax.tree.leaves(fills))])
            window = window.unpadded
        taps = zip(*map(window.taps, arrays, jax.tree.leaves(fills)))
        views = (jax.tree.unflatten(structure, [view for _, view in tap]) for tap in taps)
        return functools.reduce(combine, views)
    long_axes = [axis for axis, size in enumerate(window.kernel) if size > 1]
    if len(long_axes) > 1:
        along, across = _separated(window, long_axes[0])
        # The barrier keeps XLA from fusing the passes, which would redo the first for each tap.
        partly = lax.optimization_barrier(_reduce(combine, operands, fills, along))
        return _reduce(combine, partly, fills, across)
    return lax.reduce_window(
        operands,
        fills,
        combine,
        (1, *window.kernel, 1),
        (1, *window.strides, 1),
        ((0, 0), *window.padding, (0, 0)),
        window_dilation=(1, *window.dilations, 1),
    )
