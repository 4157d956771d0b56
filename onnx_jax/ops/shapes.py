"""Operators that read a shape, or rearrange a tensor without changing an element."""

import itertools
import math

import numpy as np

from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import (
    Ints,
    Tensor,
    ints,
    namespace,
    normalize_axis,
    same_size,
    sizes_array,
)


@op("Identity", folds=True)
def identity(x: Tensor) -> Tensor:
    return x


@op("Shape", folds=True)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return sizes_array(x.shape[start:end])


@op("Size", folds=True)
def size_of(x: Tensor) -> np.ndarray:
    return sizes_array(math.prod(x.shape))


@op("Reshape", static=("shape",), folds=True)
def reshape(x: Tensor, shape: Ints = (), *, allowzero: int = 0) -> Tensor:
    sizes = ints(shape)
    copied = [] if allowzero else [axis for axis, size in enumerate(sizes) if size == 0]
    for axis in copied:
        sizes[axis] = x.shape[axis]
    if x.size == 0 and -1 in sizes and 0 in sizes:
        # Any size would hold no elements: take the one that the other axes imply.
        before = math.prod(size for size in x.shape if size != 0)
        sizes[sizes.index(-1)] = before // math.prod(size for size in sizes if size not in (0, -1))
    return x.reshape(sizes)


@op("Flatten", folds=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze", static=("axes",), folds=True)
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes is None or np.size(axes) == 0:
        return x.reshape([size for size in x.shape if not same_size(size, 1)])
    return x.squeeze(tuple({normalize_axis(axis, x.ndim) for axis in ints(axes)}))


@op("Unsqueeze", static=("axes",), folds=True)
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return namespace(x).expand_dims(x, tuple(ints(axes)))


@op("Transpose", folds=True)
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.transpose(perm)


@op("Expand", static=("shape",), folds=True)
def expand(x: Tensor, shape: Ints) -> Tensor:
    xp = namespace(x)
    return xp.broadcast_to(x, xp.broadcast_shapes(x.shape, tuple(ints(shape))))


@op("Tile", since=6, static=("repeats",), folds=True)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(ints(repeats)) != x.ndim:
        raise ValueError(f"it needs {x.ndim} repeats, one for each axis, not {ints(repeats)}")
    if namespace(x) is np:
        check_table(*x.shape, *ints(repeats))
    return namespace(x).tile(x, ints(repeats))


@op("Tile", static=("tiles", "axis"), folds=True)
def tile_one_axis(x: Tensor, tiles: np.ndarray, axis: np.ndarray) -> Tensor:
    repeats = [1] * x.ndim
    repeats[int(axis.item())] = int(tiles.item())
    return tile(x, repeats)


@op("Concat", folds=True)
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    # Like ONNX Runtime, overlook the other sizes of an empty part, such as a first key-value cache.
    axis = normalize_axis(axis, parts[0].ndim)
    filled = [part for part in parts if part.shape[axis] != 0] or parts
    return namespace(*filled).concatenate(filled, axis)


@op("Split", static=("split",), folds=True)
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int
) -> tuple[Tensor, ...]:
    length = x.shape[axis]
    if split is None or np.size(split) == 0:
        piece = -(-length // num_outputs)
        ends = [min(piece * (at + 1), length) for at in range(num_outputs - 1)] + [length]
    else:
        # In opset 1 the sizes have the data's float type.
        ends = list(
            itertools.accumulate(int(n) if isinstance(n, float) else n for n in ints(split))
        )
    if ends[-1] != length or len(ends) != num_outputs:
        raise ValueError(
            f"{num_outputs} pieces that end at {ends} don't make up a size of {length}"
        )
    return tuple(namespace(x).split(x, ends[:-1], axis))


@op("DepthToSpace", folds=True)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if _channel_comes_first(mode):
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width)
    else:
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width)
        blocks = blocks.transpose(0, 3, 1, 2, 4, 5)
    spread = blocks.transpose(0, 1, 4, 2, 5, 3)
    return spread.reshape(batch, depth, height * blocksize, width * blocksize)


@op("SpaceToDepth", folds=True)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 1, 3, 5, 2, 4) if _channel_comes_first(mode) else (0, 3, 5, 1, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)


def _channel_comes_first(mode: str) -> bool:
    if mode not in ("DCR", "CRD"):
        raise ValueError(f"mode is {mode!r}; it must be 'DCR' or 'CRD'")
    return mode == "CRD"
