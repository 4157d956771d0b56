"""Resize along one axis: where each output lies in the input, and the filter that reads it there.

Positions and weights are NumPy constants, unless a length is symbolic or the region is data.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.division import divide
from onnx_jax.kernels.short_rows import indexed_along
from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.values import Tensor, is_known, namespace

CROP = "tf_crop_and_resize"

LONGEST_IN_FLOAT32 = 2**22
"""Runtimes find positions in float32, which decides between neighbours that are nearly tied. So
do we, as far as float32 can tell half pixels apart."""

MOST_UNROLLED_TAPS = 8


class Axis(NamedTuple):
    size: Any
    new_size: Any
    scale: Any
    start: Any = 0.0  # The region that CROP reads, as fractions of the axis.
    end: Any = 1.0


def _half_pixel(at: Tensor, axis: Axis) -> Tensor:
    return divide(at + 0.5, axis.scale) - 0.5


def _half_pixel_symmetric(at: Tensor, axis: Axis) -> Tensor:
    adjustment = axis.new_size / (axis.scale * axis.size)
    return axis.size / 2 * (1 - adjustment) + divide(at + 0.5, axis.scale) - 0.5


def _corner_to_corner(at: Tensor, axis: Axis) -> Tensor:
    return divide(at * (axis.size - 1), namespace(at).maximum(axis.new_size - 1, 1))


def _crop(at: Tensor, axis: Axis) -> Tensor:
    spread = axis.start * (axis.size - 1) + _corner_to_corner(at * (axis.end - axis.start), axis)
    middle = (axis.start + axis.end) / 2 * (axis.size - 1)
    return namespace(at).where(axis.new_size > 1, spread, middle)


TRANSFORMS: dict[str, Callable[[Tensor, Axis], Tensor]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _half_pixel_symmetric,
    "pytorch_half_pixel": lambda at, axis: _half_pixel(at, axis) * (axis.new_size > 1),
    "align_corners": _corner_to_corner,
    "asymmetric": lambda at, axis: divide(at, axis.scale),
    "tf_half_pixel_for_nn": lambda at, axis: divide(at + 0.5, axis.scale),
    CROP: _crop,
}

ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda position: namespace(position).ceil(position - 0.5),
    "round_prefer_ceil": lambda position: namespace(position).floor(position + 0.5),
    "floor": lambda position: namespace(position).floor(position),
    "ceil": lambda position: namespace(position).ceil(position),
}


def source_positions(axis: Axis, transform: str, *, precise: bool) -> Tensor:
    """Where in the input each element of the output lies."""
    symbolic = any(map(jax.export.is_symbolic_dim, axis))
    is_long = not symbolic and max(axis.size, axis.new_size) > LONGEST_IN_FLOAT32
    dtype = np.float64 if precise or is_long else np.float32
    if symbolic or is_long or namespace(*axis) is jnp:  # A long table is no job for the host.
        numbers = (jnp.asarray(each).astype(dtype) for each in axis)
        return TRANSFORMS[transform](lax.iota(dtype, axis.new_size), Axis(*numbers))
    return TRANSFORMS[transform](np.arange(axis.new_size, dtype=dtype), Axis(*map(dtype, axis)))


def picked(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The elements at whole-number `indices`, the edges going on for ever."""
    xp, size = namespace(indices), x.shape[axis]
    indices = xp.clip(indices.astype(np.int32), 0, size - 1)
    if is_known(indices) and len(indices) >= size and len(indices) % size == 0:
        times = len(indices) // size
        if np.array_equal(indices, np.arange(size).repeat(times)):
            return x.repeat(times, axis)
    return indexed_along(lambda x, at: x.take(indices, at, mode="clip"), x, axis, indices.size)


def filtered(
    x: Array,
    axis: int,
    positions: Tensor,
    kernel: Callable[[Tensor], Tensor],
    radius: int,
    *,
    stretch: float,
    exclude_outside: bool,
) -> Array:
    """`x` read at `positions` through a kernel, which `stretch` widens against aliasing."""
    xp, reach = namespace(positions), math.ceil(radius * stretch)
    check_table(2 * reach)
    below = xp.floor(positions)
    offsets = np.arange(1 - reach, reach + 1, dtype=positions.dtype)[:, None]
    indices, weights = below + offsets, kernel(abs(offsets - (positions - below)) / stretch)
    if exclude_outside:
        weights = weights * ((indices >= 0) & (indices < x.shape[axis]))
    if exclude_outside or stretch != 1:
        total = weights.sum(0)
        weights = weights / xp.where(total == 0, 1, total)
    weights = weights.astype(jnp.finfo(x.dtype).dtype)
    if len(offsets) > MOST_UNROLLED_TAPS:
        return jnp.moveaxis(_rows_added_up(jnp.moveaxis(x, axis, 0), indices, weights), 0, axis)

    def add_taps(x: Array, axis: int) -> Array:
        taps = zip(indices, along(weights, axis, x.ndim))
        first, *others = (picked(x, axis, index) * weight for index, weight in taps)
        return _with_stored_derivative(sum(others, first))

    return indexed_along(add_taps, x, axis, indices.size)


def _rows_added_up(x: Array, indices: Tensor, weights: Tensor) -> Array:
    def add(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
        return total + picked(x, 0, tap[0]) * along(tap[1], 0, x.ndim), None

    return lax.scan(add, jnp.zeros((indices.shape[1], *x.shape[1:]), x.dtype), (indices, weights))[
        0
    ]


@jax.custom_jvp
def _with_stored_derivative(x: Array) -> Array:
    """Keeps XLA from fusing the work behind a gradient into each tap's scatter, to repeat it."""
    return x


_with_stored_derivative.defjvps(lambda tangent, *_: lax.optimization_barrier(tangent))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """`values`, shaped so that their last axis broadcasts along `axis`."""
    return values.reshape(*values.shape, *[1] * (rank - 1 - axis))
