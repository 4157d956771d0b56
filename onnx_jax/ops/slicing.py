"""Operators that cut a tensor down, pad it, or blank a part of it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.indices import grid
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import (
    Ints,
    Tensor,
    concrete,
    ints,
    is_known,
    is_text,
    namespace,
    normalize_axis,
)

ENDLESS = 2**31 - 1
"""A bound from here on lies beyond any symbolic size."""

_PAD_MODES = ("constant", "reflect", "edge", "wrap")


@op("Slice", static=("starts", "ends", "axes", "steps"), folds=True)
def slice_(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    starts, ends = ints(starts), ints(ends)
    axes, steps = axes_and_steps(len(starts), len(ends), axes, steps, x.ndim)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        x = _slice_axis(x, axis, start, end, step)
    return x


def axes_and_steps(
    start_count: int, end_count: int, axes: Ints | None, steps: Ints | None, rank: int
) -> tuple[list[int], list[int]]:
    axes = _distinct_axes(range(start_count) if axes is None else axes, rank)
    steps = [1] * start_count if steps is None else ints(steps)
    if not start_count == end_count == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must be equally long")
    return axes, steps


def _slice_axis(x: Tensor, axis: int, start: int, end: int, step: int) -> Tensor:
    size = x.shape[axis]
    if step == 0:
        raise ValueError("a step can't be 0")
    if size == 0:
        return x
    if step > 0:
        start, end = _clamped(start, size, 0, size), _clamped(end, size, 0, size)
    else:  # Going backward is going forward through the mirror image.
        x = namespace(x).flip(x, axis)
        start = size - 1 - _clamped(start, size, 0, size - 1)
        end = size - 1 - _clamped(end, size, -1, size - 1)
    end, step = jax.core.max_dim(start, end), min(abs(step), ENDLESS)
    if is_known(x):
        return x[(slice(None),) * axis + (slice(start, end, step),)]
    return lax.slice_in_dim(x, start, end, step, axis)


def _clamped(bound: int, size: int, lowest: int, highest: int) -> int:
    if jax.export.is_symbolic_dim(size) and isinstance(bound, int) and abs(bound) >= ENDLESS:
        return highest if bound > 0 else lowest
    position = bound if bound >= 0 else bound + size
    return jax.core.min_dim(jax.core.max_dim(position, lowest), highest)


def _distinct_axes(axes: Ints, rank: int) -> list[int]:
    normalized = [normalize_axis(axis, rank) for axis in ints(axes)]
    if len(set(normalized)) != len(normalized):
        raise ValueError(f"the axes {ints(axes)} repeat one")
    return normalized


@op("Pad", since=11, static=("pads", "axes"), folds=True)
def pad(
    x: Tensor,
    pads: Ints,
    constant_value: Tensor = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """A negative amount crops. The other modes copy from what is left after that."""
    if mode not in _PAD_MODES:
        raise ValueError(f"mode is {mode!r}; it must be one of {', '.join(_PAD_MODES)}")
    pads, axes = ints(pads), _distinct_axes(range(x.ndim) if axes is None else axes, x.ndim)
    if len(pads) != 2 * len(axes):
        raise ValueError(f"it needs {2 * len(axes)} pads, two for each axis, not {pads}")
    listed = dict(zip(axes, zip(pads, pads[len(axes) :])))
    widths = [listed.get(axis, (0, 0)) for axis in range(x.ndim)]
    if all(width == (0, 0) for width in widths):
        return x
    if namespace(x) is np:
        check_table(*(n + max(low, 0) + max(high, 0) for n, (low, high) in zip(x.shape, widths)))
    if mode == "constant":
        return _pad_with_constant(x, widths, constant_value)
    growth = [(max(before, 0), max(after, 0)) for before, after in widths]
    return namespace(x).pad(_cropped(x, widths), growth, mode)


def _pad_with_constant(x: Tensor, widths: list[tuple[int, int]], value: Tensor) -> Tensor:
    xp = namespace(x)
    value = _zero(x) if value is None or np.size(value) == 0 else value
    value = xp.asarray(value, x.dtype).reshape(())
    if xp is jnp:
        return lax.pad(x, value, [(before, after, 0) for before, after in widths])
    growth = [(max(before, 0), max(after, 0)) for before, after in widths]
    return _cropped(np.pad(x, growth, constant_values=value), widths)


def _cropped(x: Tensor, widths: list[tuple[int, int]]) -> Tensor:
    return x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)]


def _zero(x: Tensor) -> Any:
    return np.array("" if is_text(x) else 0, x.dtype)


@op("Pad", since=2)
def pad_by_attributes(
    x: Tensor, *, pads: Ints, mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(x, pads, value, mode=mode)


@op("Pad")
def pad_by_paddings(
    x: Tensor, *, paddings: Ints, mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(x, paddings, value, mode=mode)


@op("CenterCropPad", static=("shape",))
def center_crop_pad(x: Tensor, shape: Ints, *, axes: Ints | None = None) -> Tensor:
    """An odd element is added or removed at the end."""
    axes = _distinct_axes(range(x.ndim) if axes is None else axes, x.ndim)
    if len(ints(shape)) != len(axes):
        raise ValueError(f"it needs {len(axes)} sizes, one for each axis, not {ints(shape)}")
    changes = [size - x.shape[axis] for axis, size in zip(axes, ints(shape))]
    grown = [jax.core.max_dim(change, 0) for change in changes]
    before = [more // 2 - (more - change) // 2 for more, change in zip(grown, changes)]
    return pad(x, before + [change - n for change, n in zip(changes, before)], axes=axes)


@op("Trilu")
def trilu(x: Tensor, k: Tensor = None, *, upper: int = 1) -> Tensor:
    if x.ndim < 2:
        raise ValueError("it needs a matrix, or a batch of them")
    xp = namespace(x)
    diagonal = 0 if k is None else (concrete(k) if xp is np else k).reshape(())
    rows, columns = grid(x.shape[-2:], xp)
    kept = columns - rows >= diagonal if upper else columns - rows <= diagonal
    return xp.where(kept, x, _zero(x))
