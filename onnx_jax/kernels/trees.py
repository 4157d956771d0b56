"""Evaluates a `Forest`.

A processor takes many rows one tree at a time, so that the tree stays in its cache. It evaluates
the first levels in full, as nested selects that vectorise, and gathers its way down the rest.
With few rows, or on an accelerator, all trees descend at once.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.forest import Forest, ordinals
from onnx_jax.kernels.target import target

Reduction = Literal["add", "min", "max"]

NEUTRAL = {"add": 0.0, "min": np.inf, "max": -np.inf}

_CROWN_DEPTH = 6
"""Each further level doubles the selects, and then costs more than a round of gathers."""
_MANY_ROWS = 256
_MOST_AT_ONCE = 2**26
"""Leaf values that may be held before they are reduced."""


class _Tables(NamedTuple):
    """Where to look and what to compare with, by node. NumPy on the way in, and then JAX."""

    columns: Any
    thresholds: Any


def evaluate(forest: Forest, x: Array, reduction: Reduction) -> Array:
    """[rows, targets] for [rows, features]. A target that no leaf reaches has the neutral value."""
    rows, trees, width = x.shape[0], len(forest.roots), forest.values.shape[1]
    totals = jnp.full((forest.targets, rows), NEUTRAL[reduction], forest.values.dtype)
    if trees == 0 or rows == 0:
        return totals.T
    data, tables = _columns(forest, x)
    if not jax.export.is_symbolic_dim(rows):
        is_parallel = rows < _MANY_ROWS or target().platform != "cpu"
        if is_parallel and trees * rows * width <= _MOST_AT_ONCE:
            return _all_at_once(forest, data, tables, totals, reduction).T
    return _tree_by_tree(forest, data, tables, totals, reduction).T


def _columns(forest: Forest, x: Array) -> tuple[Array, _Tables]:
    """A row of ordinals for each feature that is tested, and each side that its NaN takes."""
    wanted, columns = np.unique(forest.features * 2 + forest.nan_is_above, return_inverse=True)
    picked = lax.stop_gradient(x).T[(wanted // 2).astype(np.int32)]
    bounds = np.iinfo(forest.thresholds.dtype)
    for_nan = np.array([bounds.min, bounds.max], bounds.dtype)[wanted % 2, None]
    data = jnp.where(jnp.isnan(picked), for_nan, ordinals(picked))
    return data, _Tables(columns.astype(np.int32), forest.thresholds)


def _all_at_once(
    forest: Forest, data: Array, tables: _Tables, totals: Array, reduction: Reduction
) -> Array:
    nodes = jnp.broadcast_to(forest.roots[:, None], (len(forest.roots), data.shape[1]))
    leaves = _descend(nodes, int(forest.depths.max()), forest.children, data, tables)
    values = _take(forest.values, leaves)
    if values.shape[2] == forest.targets:
        return getattr(values, "sum" if reduction == "add" else reduction)(0).T
    return getattr(totals.at[forest.first_targets], reduction)(values[..., 0])


def _tree_by_tree(
    forest: Forest, data: Array, tables: _Tables, totals: Array, reduction: Reduction
) -> Array:
    deepest, width = int(forest.depths.max()), forest.values.shape[1]
    depth = min(deepest, _CROWN_DEPTH)
    tests, ends = np.split(forest.crown(depth), [2**depth - 1], 1)
    selects_values = depth == deepest and width == 1
    combine = getattr(lax, reduction)

    def add_tree(totals: Array, tree: Any) -> tuple[Array, None]:
        crown, ends, steps, first_target = tree
        found = jnp.broadcast_to(_select(data, crown, ends), data.shape[1:])
        if selects_values:
            values = found[None]
        else:
            values = _take(forest.values, _descend(found, steps, forest.children, data, tables)).T
        if width == forest.targets:
            return combine(totals, values), None
        row = combine(lax.dynamic_index_in_dim(totals, first_target), values)
        return lax.dynamic_update_index_in_dim(totals, row, first_target, 0), None

    crowns = _Tables(*(table[tests] for table in tables))
    ends = forest.values[ends, 0] if selects_values else ends
    return lax.scan(add_tree, totals, (crowns, ends, forest.depths - depth, forest.first_targets))[
        0
    ]


def _select(data: Array, crown: _Tables, ends: Array, at: int = 0) -> Array:
    """Which of `ends` each row reaches, from position `at` of a heap of tests."""
    if at >= len(crown.columns):
        return ends[at - len(crown.columns)]
    column = lax.dynamic_index_in_dim(
        data, crown.columns[at], 0, False, allow_negative_indices=False
    )
    below, above = (_select(data, crown, ends, 2 * at + side) for side in (1, 2))
    return jnp.where(column > crown.thresholds[at], above, below)


def _descend(nodes: Array, steps: Any, children: np.ndarray, data: Array, tables: _Tables) -> Array:
    """The nodes that are `steps` further down. The last axis is the rows'."""
    rows = lax.broadcasted_iota(jnp.int32, nodes.shape, nodes.ndim - 1)

    def step(_: Array, nodes: Array) -> Array:
        value = _take(data, _take(tables.columns, nodes), rows)
        return _take(children, nodes, (value > _take(tables.thresholds, nodes)).astype(jnp.int32))

    return lax.fori_loop(np.int32(0), jnp.asarray(steps, jnp.int32), step, nodes)


def _take(table: Any, *index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
