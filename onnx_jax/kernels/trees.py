"""Evaluates a `Forest`.

A processor takes many rows a few trees at a time, so that those stay in its cache. It evaluates
the first levels in full, as nested selects that vectorise, and gathers its way down the rest.
With few rows, or on an accelerator, trees descend from their roots.
"""

from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.bits import ordinals
from onnx_jax.kernels.forest import Forest
from onnx_jax.kernels.target import target

Reduction = Literal["add", "min", "max"]

NEUTRAL = {"add": 0.0, "min": np.inf, "max": -np.inf}

_CROWN_DEPTH = 6
"""Each further level doubles the selects, and then costs more than a round of gathers."""
_MANY_ROWS, _FEW_TREES = 32, 12
_AT_ONCE, _SELECTED_AT_ONCE, _GATHERED_AT_ONCE = 2**26, 2**18, 2**12
"""Leaf values in a step. Selects need many before XLA uses every core; gathers need the cache."""


class _Tables(NamedTuple):
    """Where to look and what to compare with, by node. NumPy on the way in, and then JAX."""

    columns: Any
    thresholds: Any


def evaluate(forest: Forest, x: Array, reduction: Reduction) -> Array:
    """[rows, targets] for [rows, features]. A target that no leaf reaches has the neutral value."""
    rows, trees = x.shape[0], len(forest.roots)
    totals = jnp.full((forest.targets, rows), NEUTRAL[reduction], forest.values.dtype)
    if trees == 0 or rows == 0:
        return totals.T
    data, tables = _columns(forest, x)
    depth, at_once = _schedule(forest, rows)
    groups = np.array_split(np.arange(trees), -(-trees // max(at_once, 1)))
    members = np.array([np.resize(group, len(groups[0])) for group in groups])
    return _by_groups(forest, members, depth, data, tables, totals, reduction).T


def _schedule(forest: Forest, rows: int) -> tuple[int, int]:
    """How many levels to evaluate in full, and how many trees to take in a step."""
    deepest, width = int(forest.depths.max()), forest.values.shape[1]
    depth = min(deepest, _CROWN_DEPTH)
    if jax.export.is_symbolic_dim(rows):
        return depth, 1
    if target().platform != "cpu" or rows < _MANY_ROWS:
        return 0, _AT_ONCE // (rows * width)
    return depth, (_SELECTED_AT_ONCE if depth == deepest else _GATHERED_AT_ONCE) // (rows * width)


def _columns(forest: Forest, x: Array) -> tuple[Array, _Tables]:
    """A row of ordinals for each feature that is tested, and each side that its NaN takes."""
    wanted, columns = np.unique(forest.features * 2 + forest.nan_is_above, return_inverse=True)
    picked = lax.stop_gradient(x).T[(wanted // 2).astype(np.int32)]
    bounds = np.iinfo(forest.thresholds.dtype)
    for_nan = np.array([bounds.min, bounds.max], bounds.dtype)[wanted % 2, None]
    data = jnp.where(jnp.isnan(picked), for_nan, ordinals(picked))
    return data, _Tables(columns.astype(np.int32), forest.thresholds)


def _by_groups(
    forest: Forest,
    members: np.ndarray,
    depth: int,
    data: Array,
    tables: _Tables,
    totals: Array,
    reduction: Reduction,
) -> Array:
    """Each row of `members` is a step's trees. One that is short of a tree repeats its first."""
    width = forest.values.shape[1]
    tests, ends = np.split(forest.crown(depth), [2**depth - 1], 1)
    selects_values = depth == forest.depths.max() and width == 1

    def add_group(totals: Array, group: Any) -> tuple[Array, None]:
        (crowns, ends, steps, first_targets), is_new = group
        found = jax.vmap(partial(_select, data))(crowns, ends).reshape(len(ends), -1)
        found = jnp.broadcast_to(found, (len(ends), data.shape[1]))
        if selects_values:
            values = found[..., None]
        else:
            # XLA would unroll a loop of one step or none, and repeat the selects for each target.
            most = lax.optimization_barrier(steps.max())
            leaves = _descend(found, most, forest.children, data, tables)
            values = _take(forest.values, leaves)
        values = jnp.where(is_new[:, None, None], values, NEUTRAL[reduction])
        if width == forest.targets:
            return getattr(lax, reduction)(totals, _over_trees(values, reduction).T), None
        return getattr(totals.at[first_targets], reduction)(values[..., 0]), None

    crowns = _Tables(*(table[tests] for table in tables))
    ends = forest.values[ends, 0] if selects_values else ends
    by_tree = crowns, ends, forest.depths - depth, forest.first_targets
    by_group = jax.tree.map(lambda table: table[members], by_tree)
    is_new = np.diff(members, prepend=-1) > 0
    return lax.scan(add_group, totals, (by_group, is_new))[0]


def _over_trees(values: Array, reduction: Reduction) -> Array:
    """XLA's reduction is slow over few trees. Spelled out, it joins the loop that gathers."""
    trees, _, width = values.shape
    if width > 1 and trees <= _FEW_TREES:
        return reduce(getattr(lax, reduction), values)
    return getattr(values, "sum" if reduction == "add" else reduction)(0)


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
