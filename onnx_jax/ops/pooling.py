"""Max, average and Lp pools, over a window or over everything, and MaxUnpool."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.division import divide
from onnx_jax.kernels.pooling import NOWHERE, lowest, window_argmax, window_max, window_sum
from onnx_jax.kernels.window import Window
from onnx_jax.ops import faults
from onnx_jax.ops.reductions import reduce_mean
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Ints, ints, widened
from onnx_jax.ops.windows import window


@op("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
    channel_axis: int = 1,
    num_outputs: int = 1,
) -> Array | tuple[Array, Array]:
    last = jnp.moveaxis(x, channel_axis, -1)
    where, _ = _windows(last, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    y = _each_channel(partial(window_max, window=where), x, channel_axis)
    return y if num_outputs == 1 else (y, _flat_indices(last, where, storage_order))


@op("AveragePool")
def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    channel_axis: int = 1,
) -> Array:
    last = jnp.moveaxis(x, channel_axis, -1)
    where, padded = _windows(last, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    # The overhang of `ceil_mode` is no padding, but the standard's tests count a dilated window's.
    included = where if max(where.dilations) > 1 else padded
    counted = included.padding if count_include_pad else where.unpadded.padding
    counts = _counts(last.shape[1:-1], where, counted)

    def mean(x: Array) -> Array:
        return divide(window_sum(x, where), counts.astype(x.dtype))

    return _each_channel(mean, widened(x), channel_axis).astype(x.dtype)


@op("LpPool")
def lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: float = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
    channel_axis: int = 1,
) -> Array:
    last = jnp.moveaxis(x, channel_axis, -1)
    where, _ = _windows(last, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    norm = partial(_norm, p=p, add_up=partial(window_sum, window=where))
    return _each_channel(norm, x, channel_axis)


@op("GlobalMaxPool")
def global_max_pool(x: Array, *, channel_axis: int = 1) -> Array:
    return x.max(_spatial_axes(x, channel_axis), keepdims=True, initial=lowest(x.dtype))


@op("GlobalAveragePool")
def global_average_pool(x: Array, *, channel_axis: int = 1) -> Array:
    return reduce_mean(x, _spatial_axes(x, channel_axis), noop_with_empty_axes=1)


@op("GlobalLpPool")
def global_lp_pool(x: Array, *, p: float = 2, channel_axis: int = 1) -> Array:
    return _norm(x, p, partial(jnp.sum, axis=_spatial_axes(x, channel_axis), keepdims=True))


@op("MaxUnpool", since=9, static=("output_shape",))
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    if indices.shape != x.shape:
        raise ValueError(f"the indices have shape {indices.shape}, but the data has {x.shape}")
    where = window(x.shape[2:], kernel_shape, pads=pads, strides=strides)
    shape = [*x.shape[:2]] + [
        (size - 1) * stride + extent - sum(padding)
        for size, stride, extent, padding in zip(
            x.shape[2:], where.strides, where.extents, where.padding
        )
    ]
    if output_shape is not None:
        shape = ints(output_shape)
    if len(shape) != x.ndim:
        raise ValueError(f"output_shape has {len(shape)} entries for data of rank {x.ndim}")
    size, indices = math.prod(shape), indices.ravel()
    faults.require((indices >= 0) & (indices < size), indices, f"indices must be in [0, {size})")
    # Overlapping windows repeat an index. The last one wins, on every device.
    writers = jnp.full(size, -1, np.int32).at[indices].max(lax.iota(np.int32, x.size))
    return jnp.pad(x.ravel(), (1, 0))[writers + 1].reshape(shape)


def _each_channel(pool: Callable[[Array], Array], x: Array, channel_axis: int) -> Array:
    """Channels that come first are pooled as samples of one channel, which moves no data."""
    if channel_axis != 1:
        return pool(x)
    y = pool(lax.collapse(x, 0, 2)[..., None])
    return y.reshape(*x.shape[:2], *y.shape[1:-1])


def _windows(
    x: Array,
    kernel: Sequence[int],
    auto_pad: str,
    pads: Ints | None,
    strides: Ints | None,
    dilations: Ints | None,
    ceil_mode: int,
) -> tuple[Window, Window]:
    """The window with the overhang that `ceil_mode` allows, and the one with only the padding."""
    if x.ndim < 3 or len(kernel) != x.ndim - 2:
        raise ValueError(f"kernel_shape {tuple(kernel)} doesn't fit data of rank {x.ndim}")
    sizes = x.shape[1:-1]
    padded = window(
        sizes, kernel, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    if not ceil_mode or auto_pad not in ("", "NOTSET"):
        return padded, padded
    padding = []
    for size, (low, high), extent, stride in zip(
        sizes, padded.padding, padded.extents, padded.strides
    ):
        # The last window must start before the end padding does.
        last = jax.core.min_dim(
            -(-(size + low + high - extent) // stride), (size + low - 1) // stride
        )
        padding.append((low, last * stride + extent - size - low))
    return padded._replace(padding=tuple(padding)), padded


def _counts(sizes: Sequence[int], where: Window, counted: Sequence[tuple[int, int]]) -> Array:
    """How many of each window's positions are in the data, or in the `counted` padding."""
    symbolic = any(map(jax.export.is_symbolic_dim, sizes))
    xp = jnp if symbolic else np
    counts = xp.ones((), np.int32)
    for axis, outputs in enumerate(where.output_sizes(sizes)):
        starts = xp.arange(outputs) * where.strides[axis] - where.padding[axis][0]
        seen = starts[:, None] + xp.arange(where.kernel[axis]) * where.dilations[axis]
        low, high = counted[axis]
        counts = counts[..., None] * ((seen >= -low) & (seen < sizes[axis] + high)).sum(1)
    if not symbolic and len(np.unique(counts)) == 1:
        counts = counts.max()
    return jnp.asarray(xp.maximum(counts, 1)[..., None])


def _flat_indices(x: Array, where: Window, storage_order: int) -> Array:
    """Where the maxima of channels-last `x` are in its flattened channels-first form."""
    batch, *sizes, channels = x.shape
    winners = jnp.moveaxis(window_argmax(x, where), -1, 1)
    in_plane = winners.astype(np.int64)
    if storage_order:
        rest, in_plane = in_plane, jnp.zeros_like(in_plane)
        for size in reversed(sizes):
            rest, in_plane = rest // size, in_plane * size + rest % size
    planes = lax.iota(np.int64, batch * channels).reshape(batch, channels, *[1] * len(sizes))
    return jnp.where(winners == NOWHERE, -1, planes * math.prod(sizes) + in_plane)


def _spatial_axes(x: Array, channel_axis: int) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError(f"the data needs a batch and a channel axis, but has rank {x.ndim}")
    return tuple(axis for axis in range(1, x.ndim) if axis != channel_axis % x.ndim)


def _norm(x: Array, p: float, add_up: Callable[[Array], Array]) -> Array:
    if p <= 0:
        raise ValueError(f"p must be positive, not {p}")
    wide = widened(x)
    total = add_up(wide * wide if p == 2 else jnp.abs(wide) ** (int(p) if p == int(p) else p))
    # The root has no finite slope at zero.
    root = jnp.where(total == 0, 1, total) ** (1 / p)
    return jnp.where(total == 0, 0, root).astype(x.dtype)
