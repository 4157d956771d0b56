"""Reading an array between its elements."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.target import target


class Tap(NamedTuple):
    """One of the neighbours, along one axis, of each of some points. It may lie outside."""

    index: Any
    weight: Any


def linear_taps(position: Array) -> list[Tap]:
    below = jnp.floor(position)
    return [Tap(below, 1 - (position - below)), Tap(below + 1, position - below)]


def cubic_taps(position: Array, a: float = -0.75) -> list[Tap]:
    below = jnp.floor(position)
    past = position - below
    weights = _far(1 + past, a), _near(past, a), _near(1 - past, a), _far(2 - past, a)
    return [Tap(below + offset, weight) for offset, weight in enumerate(weights, -1)]


def cubic_filter(distance: Any, a: float) -> Any:
    """Keys' cubic convolution kernel, for NumPy or JAX distances that aren't negative."""
    is_far = (distance > 1) & (distance < 2)
    return (distance <= 1) * _near(distance, a) + is_far * _far(distance, a)


def _near(distance: Any, a: float) -> Any:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far(distance: Any, a: float) -> Any:
    return a * (distance - 1) * (distance - 2) ** 2


def pixels(x: Array, image: Array, indices: Sequence[Array], fill: Any = 0) -> Array:
    """All channels of channels-last `x` at whole-number positions, and `fill` outside it."""
    where = (image, *(index.astype(np.int32) for index in indices))
    return x.at[where].get(mode="fill", fill_value=fill, wrap_negative_indices=False)


def interpolated(x: Array, image: Array, taps: Sequence[Sequence[Tap]]) -> Array:
    y = functools.reduce(jnp.add, weighted_corners(x, image, taps))
    # A loop that a transpose has joined reads one channel at a time, not a vector of them.
    return lax.optimization_barrier(y) if target().platform == "cpu" else y


def weighted_corners(x: Array, image: Array, taps: Sequence[Sequence[Tap]]) -> Iterator[Array]:
    """The terms whose sum interpolates channels-last `x`, given each spatial axis's taps."""
    for corner in itertools.product(*taps):
        weight: Any = math.prod(tap.weight for tap in corner)
        yield pixels(x, image, [tap.index for tap in corner]) * weight[..., None]
