"""Two ways to start down a tree by selects, which vectorise over rows as gathers don't."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.forest import Forest

_MOST_SWEPT = 127
"""Tests of a tree that cost less to do, all of them, than gathers do below a crown."""


class Tables(NamedTuple):
    """Where to look and what to compare with, by node. NumPy on the way in, and then JAX."""

    columns: Any
    thresholds: Any


class Start(NamedTuple):
    """The part of each tree that is done by selects. Its arrays have a row for each tree."""

    find: Callable[[Array, Tables, Any], Array]
    """Takes one tree's tests and `ends`, and gives the end that each row reaches."""
    tests: np.ndarray
    ends: Any
    steps_left: np.ndarray
    gives_values: bool = False
    """Whether the ends are the values of leaves, and not nodes."""


def crown(forest: Forest, depth: int) -> Start:
    """The first levels in full."""
    tests, ends = np.split(forest.crown(depth), [2**depth - 1], 1)
    gives_values = depth == forest.depths.max() and forest.values.shape[1] == 1
    ends = forest.values[ends, 0] if gives_values else ends
    return Start(_nested, tests, ends, forest.depths - depth, gives_values)


def sweep(forest: Forest) -> Start | None:
    """Whole trees of any shape, if they have few tests."""
    if (tests := forest.tests_in_order(_MOST_SWEPT)) is None:
        return None
    return Start(_in_turn, tests, (tests, forest.children[tests]), np.zeros_like(forest.depths))


def _nested(data: Array, tests: Tables, ends: Array, at: int = 0) -> Array:
    """Which of `ends` each row reaches, from position `at` of a heap of tests."""
    if at >= len(tests.columns):
        return ends[at - len(tests.columns)]
    below, above = (_nested(data, tests, ends, 2 * at + side) for side in (1, 2))
    return jnp.where(_is_above(data, tests, at), above, below)


def _in_turn(data: Array, tests: Tables, links: tuple[Array, Array]) -> Array:
    """Each row's leaf. Every test in turn moves on the rows that are waiting at it."""
    nodes, children = links
    reached = nodes[0]
    for at, (node, (below, above)) in enumerate(zip(nodes, children)):
        following = jnp.where(_is_above(data, tests, at), above, below)
        reached = jnp.where(reached == node, following, reached)
    return reached


def _is_above(data: Array, tests: Tables, at: int) -> Array:
    column = lax.dynamic_index_in_dim(
        data, tests.columns[at], 0, False, allow_negative_indices=False
    )
    return column > tests.thresholds[at]
