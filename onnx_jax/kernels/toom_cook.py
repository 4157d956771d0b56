"""A short convolution as a product of polynomials, which is taken at a few points."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

TILE = 4
"""Outputs that are computed together."""


def transforms(points: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For data, for a filter and for their product, which is also taken at infinity."""
    span = len(points) + 1

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(span)).T.round(14)
    scales = np.array([row[row != 0][-1] for row in interpolation])[:, None]
    return interpolation / scales, evaluation(span - TILE + 1) * scales, evaluation(TILE).T


def mixed(matrix: np.ndarray, lines: Sequence[Array]) -> list[Array]:
    """`matrix @ lines` as sums, which XLA fuses into one pass and a product it would not."""
    rows = []
    for weights in matrix.astype(lines[0].dtype):
        first, *others = (x if w == 1 else x * w for w, x in zip(weights, lines) if w)
        rows.append(sum(others, first))
    return rows


def mixed_along(matrix: np.ndarray, lines: Sequence[Array], axis: int) -> Array:
    """The same, along a new axis. This is one loop, where a stack compiles one for each row."""
    columns = matrix.T.astype(lines[0].dtype).reshape(len(lines), -1, *[1] * (lines[0].ndim - axis))
    first, *others = (column * jnp.expand_dims(x, axis) for column, x in zip(columns, lines))
    return sum(others, first)
