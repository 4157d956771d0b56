"""Convolution of a few channels, such as an image's blur, as multiply-adds along its rows."""

from functools import reduce
from itertools import starmap

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.products import unprepared
from onnx_jax.kernels.window import Window


def by_planes(x: Array, filters: Array, window: Window, groups: int) -> Array:
    """So few channels don't fill a vector, so each becomes a plane with a number for each tap."""
    batch, *sizes, _ = x.shape
    wide, ones = jnp.promote_types(x.dtype, jnp.float32), (1,) * len(sizes)
    planes = window.padded(jnp.moveaxis(x, -1, 1).reshape(-1, *sizes, 1).astype(wide))
    numbers = unprepared(filters.astype(wide)).reshape(*filters.shape[:-1], groups, -1, *ones)

    def term(tap: tuple[int, ...], seen: Array) -> Array:
        grouped = seen.reshape(batch, groups, -1, *seen.shape[1:-1])
        each = (grouped[:, :, at : at + 1] * factors for at, factors in enumerate(numbers[tap]))
        return reduce(lax.add, each).reshape(-1, *seen.shape[1:])

    taps = window.unpadded.taps(lax.optimization_barrier(planes))
    y = lax.optimization_barrier(reduce(lax.add, starmap(term, taps)))
    return jnp.moveaxis(y.reshape(batch, -1, *y.shape[1:-1]), 1, -1).astype(x.dtype)
