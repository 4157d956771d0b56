"""Col2Im, which adds overlapping blocks up into an image."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Ints, ints, is_text
from onnx_jax.ops.windows import window


@op("Col2Im", since=18, static=("image_shape", "block_shape"))
def col2im(
    x: Array,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    if is_text(x):
        raise NotImplementedError("blocks of strings can't be added up")
    sizes = ints(image_shape)
    where = window(sizes, ints(block_shape), pads=pads, strides=strides, dilations=dilations)
    blocks, points = where.output_sizes(sizes), math.prod(where.kernel)
    if x.ndim != 3 or x.shape[1] % points or x.shape[2] != math.prod(blocks):
        raise ValueError(f"the input must have shape (N, C * {points}, {math.prod(blocks)})")
    leading, shape = (x.shape[0], x.shape[1] // points), (*where.kernel, *blocks)
    targets = [
        lax.broadcasted_iota(np.int32, shape, axis) * where.dilations[axis]
        + lax.broadcasted_iota(np.int32, shape, len(sizes) + axis) * where.strides[axis]
        - where.padding[axis][0]
        for axis in range(len(sizes))
    ]
    # With the batch and channels last, each update is one contiguous row.
    rows = jnp.moveaxis(x.reshape(*leading, *shape), (0, 1), (-2, -1))
    image = jnp.zeros((*sizes, *leading), x.dtype).at[tuple(targets)]
    add = image.max if x.dtype == bool else image.add
    return jnp.moveaxis(add(rows, mode="drop", wrap_negative_indices=False), (-2, -1), (0, 1))
