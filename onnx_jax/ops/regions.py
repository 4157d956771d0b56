"""Pools over regions of interest: RoiAlign and MaxRoiPool.

Each region is cut into bins. One pass of a loop reads one point of every bin of every region.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.division import divide
from onnx_jax.kernels.interpolation import Tap, linear_taps, pixels, weighted_corners
from onnx_jax.ops import faults
from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import widened

Visit = Callable[[Array, Any, Any], Array]
"""From the result so far, and a point's row and column within its bin, to the new result."""


@op("RoiAlign", since=16)
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    transform = coordinate_transformation_mode
    check_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    check_choice("mode", mode, ("avg", "max"))
    _check(x, rois, 4)
    image, data = _images(batch_indices, x, rois), jnp.moveaxis(widened(x), 1, -1)
    corners = widened(rois) * spatial_scale - (0.5 if transform == "half_pixel" else 0)
    rows, columns = (
        _Bins(start, end - start if transform == "half_pixel" else jnp.maximum(end - start, 1), at)
        for start, end, at in _spans(corners, output_height, output_width)
    )
    down, across = rows.samples(sampling_ratio), columns.samples(sampling_ratio)

    def visit(result: Array, row: Any, column: Any) -> Array:
        taps = rows.taps(row, down, x.shape[2]), columns.taps(column, across, x.shape[3])
        terms = weighted_corners(data, image, taps)
        # The standard's max is over the weighted corners, not over their sums.
        combined = functools.reduce(jnp.add if mode == "avg" else jnp.maximum, terms, result)
        return jnp.where(((row < down) & (column < across))[..., None], combined, result)

    shape = (rois.shape[0], output_height, output_width, x.shape[1])
    start = jnp.full(shape, 0 if mode == "avg" else -np.inf, data.dtype)
    if sampling_ratio > 0:
        result = _visit_square(visit, sampling_ratio, start)
    else:
        result = _visit_enough(visit, jnp.maximum(down, across), x, start)
    count = (down * across)[..., None]
    result = result / jnp.maximum(count, 1) if mode == "avg" else jnp.where(count > 0, result, 0)
    return jnp.moveaxis(result, -1, 1).astype(x.dtype)


@op("RoiAlign", since=10)
def roi_align_unshifted(x: Array, rois: Array, batch_indices: Array, **attributes: Any) -> Array:
    attributes["coordinate_transformation_mode"] = "output_half_pixel"
    return roi_align(x, rois, batch_indices, **attributes)


@op("MaxRoiPool")
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Array:
    _check(x, rois, 5)
    rois = lax.stop_gradient(widened(rois))
    image, data = _images(rois[:, 0].astype(np.int32), x, rois), jnp.moveaxis(x, 1, -1)
    corners = lax.round(rois[:, 1:] * spatial_scale, lax.RoundingMethod.AWAY_FROM_ZERO)
    (top, bottom), (left, right) = (
        _Bins(start, jnp.maximum(end - start + 1, 1), at).whole_pixels(size)
        for (start, end, at), size in zip(_spans(corners, *pooled_shape), x.shape[2:])
    )

    def visit(result: Array, row: Any, column: Any) -> Array:
        seen = pixels(data, image, (top + row, left + column))
        inside = (top + row < bottom) & (left + column < right)
        return jnp.where(inside[..., None] & ~(seen <= result) & ~jnp.isnan(result), seen, result)

    start = jnp.full((rois.shape[0], *pooled_shape, x.shape[1]), -np.inf, x.dtype)
    result = _visit_enough(visit, jnp.maximum(bottom - top, right - left), x, start)
    return jnp.moveaxis(jnp.where(((bottom > top) & (right > left))[..., None], result, 0), -1, 1)


class _Bins:
    """Equal parts of every region along one axis. Arrays broadcast to (region, row, column)."""

    def __init__(self, start: Array, length: Array, numbers: np.ndarray) -> None:
        self.start, self.numbers = start, numbers.astype(start.dtype)
        self.width = divide(length, numbers.size)

    def samples(self, ratio: int) -> Array:
        """How many points each bin is read at."""
        adaptive = jnp.maximum(jnp.ceil(lax.stop_gradient(self.width)), 0)
        return jnp.full_like(adaptive, ratio) if ratio > 0 else adaptive

    def taps(self, sample: Any, samples: Array, size: int) -> list[Tap]:
        """The edge reaches one pixel out, and beyond that the image is zero."""
        within = (jnp.asarray(sample, samples.dtype) + 0.5) * self.width / jnp.maximum(samples, 1)
        position = self.start + self.numbers * self.width + within
        is_near = (position >= -1) & (position <= size)
        taps = linear_taps(jnp.clip(position, 0, size - 1))
        return [Tap(jnp.where(is_near, index, -1), weight) for index, weight in taps]

    def whole_pixels(self, size: int) -> tuple[Array, Array]:
        """The first pixel that each bin touches, and the one after its last."""
        first, end = jnp.floor(self.numbers * self.width), jnp.ceil((self.numbers + 1) * self.width)
        return jnp.clip(self.start + first, 0, size), jnp.clip(self.start + end, 0, size)


def _spans(corners: Array, height: int, width: int) -> list[tuple[Array, Array, np.ndarray]]:
    """The regions' starts and ends and their bins' numbers, for rows and then for columns."""
    if min(height, width) < 1:
        raise ValueError(f"the output's size must be positive, not {height} by {width}")
    check_table(height, width)
    left, top, right, bottom = jnp.unstack(corners[:, None, None], axis=-1)
    return [(top, bottom, np.arange(height)[:, None]), (left, right, np.arange(width))]


def _visit_square(visit: Visit, side: int, start: Array) -> Array:
    @jax.checkpoint
    def step(result: Array, point: Array) -> tuple[Array, None]:
        return visit(result, point // side, point % side), None

    return lax.scan(step, start, lax.iota(np.int32, side * side), unroll=side <= 2)[0]


def _visit_enough(visit: Visit, sides: Array, x: Array, start: Array) -> Array:
    """Visits squares as large as `sides`, which are data.

    A loop of unknown length has no reverse gradient, so this picks among loops that double.
    """
    largest = max(size if isinstance(size, int) else 512 for size in (16, *x.shape[2:]))
    choices = [2**power for power in range((2 * largest - 1).bit_length() + 1)]
    faults.require(sides <= choices[-1], sides, f"a bin can span at most {choices[-1]} pixels")
    needed = (sides.max(initial=0) > np.array(choices[:-1], np.float32)).sum(dtype=np.int32)
    loops = [jax.checkpoint(functools.partial(_visit_square, visit, side)) for side in choices]
    return lax.switch(needed, loops, start)


def _check(x: Array, rois: Array, columns: int) -> None:
    if x.ndim != 4 or rois.shape[1:] != (columns,):
        raise ValueError(f"the data must have rank 4, and the regions shape (count, {columns})")


def _images(indices: Array, x: Array, rois: Array) -> Array:
    if indices.shape != rois.shape[:1]:
        raise ValueError(f"there are {rois.shape[0]} regions, but indices of shape {indices.shape}")
    valid = (indices >= 0) & (indices < x.shape[0])
    faults.require(valid, indices, f"a region's batch index must be in [0, {x.shape[0]})")
    return indices.astype(np.int32)[:, None, None]
