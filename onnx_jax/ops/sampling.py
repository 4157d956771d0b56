"""Operators that read an image at computed points: GridSample, AffineGrid and DeformConv."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.interpolation import Tap, cubic_taps, interpolated, linear_taps, pixels
from onnx_jax.kernels.products import einsum
from onnx_jax.kernels.window import Window
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Ints, ints, is_text, per_channel, widened
from onnx_jax.ops.windows import window

GRID_TAPS: dict[str, Callable[[Array], list[Tap]]] = {
    "nearest": lambda position: [Tap(jnp.round(position), None)],
    "linear": linear_taps,
    "cubic": cubic_taps,
    "bilinear": linear_taps,  # The names before opset 20.
    "bicubic": cubic_taps,
}


@op("GridSample", since=16)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
    channel_axis: int = 1,
) -> Array:
    check_choice("mode", mode, GRID_TAPS)
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if is_text(x):
        raise NotImplementedError("strings can't be sampled")
    x = jnp.moveaxis(x, channel_axis, -1)
    batch, *sizes, _ = x.shape
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (batch, len(sizes)):
        raise ValueError(f"the grid must have rank {x.ndim} and shape ({batch}, ..., {len(sizes)})")
    taps = []
    for size, unit in zip(sizes, jnp.unstack(widened(grid), axis=-1)[::-1]):
        position = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        if padding_mode != "reflection":
            position = jnp.clip(position, -3, size + 2)  # Nothing changes further out.
        taps.append(
            [
                Tap(_brought_inside(index, size, padding_mode, align_corners), weight)
                for index, weight in GRID_TAPS[mode](position)
            ]
        )
    image = lax.broadcasted_iota(np.int32, grid.shape[:-1], 0)
    if mode == "nearest":
        y = pixels(x, image, [tap.index for (tap,) in taps])
    else:
        y = interpolated(x, image, taps).astype(x.dtype)
    return jnp.moveaxis(y, -1, channel_axis)


@op("AffineGrid", since=20, static=("size",))
def affine_grid(theta: Array, size: Ints, *, align_corners: int = 0) -> Array:
    batch, _, *sizes = ints(size)
    rank = len(sizes)
    if theta.shape != (batch, rank, rank + 1):
        raise ValueError(f"theta must have shape {(batch, rank, rank + 1)} for size {ints(size)}")
    columns = widened(theta).reshape(batch, *[1] * rank, rank, rank + 1)
    grid = columns[..., rank]
    for axis, length in enumerate(sizes):
        at = lax.broadcasted_iota(grid.dtype, (*sizes, 1), axis)
        unit = 2 * at / jnp.maximum(length - 1, 1) if align_corners else (2 * at + 1) / length
        grid = grid + columns[..., rank - 1 - axis] * (unit - 1)
    return grid.astype(theta.dtype)


@op("DeformConv", since=19)
def deform_conv(
    x: Array,
    weight: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weight's is {weight.shape[2:]}")
    where = window(x.shape[2:], weight.shape[2:], pads=pads, strides=strides, dilations=dilations)
    y = convolve_deformed(x, weight, offset, mask, where, group, offset_group)
    return y if bias is None else y + per_channel(bias, y.ndim)


def convolve_deformed(
    x: Array,
    weight: Array,
    offset: Array,
    mask: Array | None,
    where: Window,
    group: int,
    offset_group: int,
    taps: Callable[[Array, int], Sequence[Tap]] = lambda position, size: linear_taps(position),
) -> Array:
    """DeformConv with no bias. `taps` gives the neighbours of positions on an axis of some size."""
    batch, channels, *sizes = x.shape
    if channels != weight.shape[1] * group or weight.shape[0] % group or channels % offset_group:
        raise ValueError(f"the channels don't fit {group} groups and {offset_group} offset groups")
    outputs, points, rank = where.output_sizes(sizes), math.prod(where.kernel), len(sizes)
    for name, given, each in ("offset", offset, rank), ("mask", mask, 1):
        needed = (batch, offset_group * points * each, *outputs)
        if given is not None and given.shape != needed:
            raise ValueError(f"the {name} has shape {given.shape}, but must have {needed}")

    # Each offset group is an image of its own, read at every kernel point for every output.
    images, depth = batch * offset_group, channels // offset_group
    shape = (images, points, *outputs)
    shifts = widened(offset).reshape(images, points, rank, *outputs)
    neighbours = []
    for axis, in_kernel in enumerate(np.indices(where.kernel, np.int32)):
        regular = lax.broadcasted_iota(np.int32, shape, 2 + axis) * where.strides[axis]
        regular += in_kernel.reshape(points, *[1] * rank) * where.dilations[axis]
        neighbours.append(taps(regular - where.padding[axis][0] + shifts[:, :, axis], sizes[axis]))
    split = jnp.moveaxis(x.reshape(images, depth, *sizes), 1, -1)
    seen = interpolated(split, lax.broadcasted_iota(np.int32, shape, 0), neighbours)
    if mask is not None:
        seen = seen * mask.reshape(*shape, 1)

    count = math.prod(outputs)
    columns = seen.astype(x.dtype).reshape(batch, offset_group, points, count, depth)
    columns = columns.transpose(0, 3, 2, 1, 4).reshape(batch, count, points, group, weight.shape[1])
    filters = weight.reshape(group, weight.shape[0] // group, weight.shape[1], points)
    return einsum("nlkgc,gock->ngol", columns, filters).reshape(batch, weight.shape[0], *outputs)


def _brought_inside(index: Array, size: int, padding_mode: str, align_corners: int) -> Array:
    if padding_mode == "zeros":
        return index
    if padding_mode == "reflection":
        # The mirror is on the edge pixel if corners are aligned, and else half a pixel beyond.
        gap = 0 if align_corners else 1
        period = jnp.maximum(2 * (size - 1 + gap), 1)
        index = jnp.minimum(index % period, period - gap - index % period)
    return jnp.clip(index, 0, size - 1)
