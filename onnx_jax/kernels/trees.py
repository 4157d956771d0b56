"""Evaluates a `Forest`.

A processor takes many rows a few trees at a time, so that those stay in its cache. It starts each
tree with selects, which vectorise, and gathers its way down the rest. With few rows, or on an
accelerator, trees descend from their roots.
"""

from collections.abc import Callable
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
_MOST_SWEPT = 127
"""Tests of a deeper tree that cost less to do, all of them, than the gathers."""
_MANY_ROWS, _FEW_TREES = 32, 12
_TREES_REDUCED = 16
"""With fewer in a step, XLA's reduction over trees is slow on jax 0.10."""
_AT_ONCE, _SELECTED_AT_ONCE, _GATHERED_AT_ONCE = 2**26, 2**18, 2**12
"""Leaf values in a step. Selects need many before XLA uses every core; gathers need the cache."""
_BLOCK_VALUES = 2**20
"""Of the data, which all the trees read before they go on to the next rows."""


class _Tables(NamedTuple):
    """Where to look and what to compare with, by node. NumPy on the way in, and then JAX."""

    columns: Any
    thresholds: Any


class _Start(NamedTuple):
    """The part of each tree that is done by selects. Its arrays have a row for each tree."""

    find: Callable[[Array, _Tables, Any], Array]
    """Takes one tree's tests and `ends`, and gives the end that each row reaches."""
    tests: np.ndarray
    ends: Any
    steps_left: np.ndarray
    gives_values: bool = False
    """Whether the ends are the values of leaves, and not nodes."""


def evaluate(forest: Forest, x: Array, reduction: Reduction) -> Array:
    """[rows, targets] for [rows, features]. A target that no leaf reaches has the neutral value."""
    rows = x.shape[0]
    totals = jnp.full((rows, forest.targets), NEUTRAL[reduction], forest.values.dtype)
    if len(forest.roots) == 0 or rows == 0:
        return totals
    x = lax.stop_gradient(x)
    if (blocks := _count_blocks(forest, x)) == 1:
        return _of_block(forest, x, reduction)
    count = -(-rows // blocks)

    def fill(block: Array, totals: Array) -> Array:
        first = jnp.minimum(block * count, rows - count)
        scores = _of_block(forest, lax.dynamic_slice_in_dim(x, first, count), reduction)
        return lax.dynamic_update_slice_in_dim(totals, scores, first, 0)

    return lax.fori_loop(0, blocks, fill, totals)


def _count_blocks(forest: Forest, x: Array) -> int:
    # A loop over the rows would undo their sharding.
    if target().platform != "cpu" or jax.device_count() > 1 or jax.export.is_symbolic_dim(x.size):
        return 1
    most = max(_BLOCK_VALUES // x.shape[1], 8 * _MANY_ROWS)
    if forest.values.shape[1] == 1 and jax.__version_info__ < (0, 11):
        most = min(most, _SELECTED_AT_ONCE // _TREES_REDUCED)
    return -(-len(x) // most)


def _of_block(forest: Forest, x: Array, reduction: Reduction) -> Array:
    rows, trees = x.shape[0], len(forest.roots)
    start, at_once = _schedule(forest, rows)
    groups = np.array_split(np.arange(trees), -(-trees // max(at_once, 1)))
    members = np.array([np.resize(group, len(groups[0])) for group in groups])
    return _by_groups(forest, members, start, *_columns(forest, x), reduction).T


def _schedule(forest: Forest, rows: int) -> tuple[_Start, int]:
    """How trees start, and how many of them to take in a step."""
    deepest = int(forest.depths.max())
    depth = min(deepest, _CROWN_DEPTH)
    if jax.export.is_symbolic_dim(rows):
        return _crown(forest, depth), 1
    values = rows * forest.values.shape[1]
    if target().platform != "cpu" or rows < _MANY_ROWS:
        return _crown(forest, 0), _AT_ONCE // values
    if depth == deepest:
        return _crown(forest, depth), _SELECTED_AT_ONCE // values
    if (tests := forest.tests_in_order(_MOST_SWEPT)) is None:
        return _crown(forest, depth), _GATHERED_AT_ONCE // values
    start = _Start(_sweep, tests, (tests, forest.children[tests]), forest.depths * 0)
    return start, _SELECTED_AT_ONCE // values


def _crown(forest: Forest, depth: int) -> _Start:
    tests, ends = np.split(forest.crown(depth), [2**depth - 1], 1)
    gives_values = depth == forest.depths.max() and forest.values.shape[1] == 1
    ends = forest.values[ends, 0] if gives_values else ends
    return _Start(_select, tests, ends, forest.depths - depth, gives_values)


def _columns(forest: Forest, x: Array) -> tuple[Array, _Tables]:
    """A row of ordinals for each feature that is tested, and each side that its NaN takes."""
    wanted, columns = np.unique(forest.features * 2 + forest.nan_is_above, return_inverse=True)
    picked = x.T[(wanted // 2).astype(np.int32)]
    bounds = np.iinfo(forest.thresholds.dtype)
    for_nan = np.array([bounds.min, bounds.max], bounds.dtype)[wanted % 2, None]
    data = jnp.where(jnp.isnan(picked), for_nan, ordinals(picked))
    return data, _Tables(columns.astype(np.int32), forest.thresholds)


def _by_groups(
    forest: Forest,
    members: np.ndarray,
    start: _Start,
    data: Array,
    tables: _Tables,
    reduction: Reduction,
) -> Array:
    """Each row of `members` is a step's trees. One that is short of a tree repeats its first."""
    width = forest.values.shape[1]

    def add_group(totals: Array, group: Any) -> tuple[Array, None]:
        (tests, ends, steps, first_targets), is_new = group
        found = jax.vmap(partial(start.find, data))(tests, ends).reshape(len(steps), -1)
        found = jnp.broadcast_to(found, (len(steps), data.shape[1]))
        if start.gives_values:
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

    tests = _Tables(*(table[start.tests] for table in tables))
    by_tree = tests, start.ends, start.steps_left, forest.first_targets
    by_group = jax.tree.map(lambda table: table[members], by_tree)
    is_new = np.diff(members, prepend=-1) > 0
    totals = jnp.full((forest.targets, data.shape[1]), NEUTRAL[reduction], forest.values.dtype)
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
    below, above = (_select(data, crown, ends, 2 * at + side) for side in (1, 2))
    return jnp.where(_is_above(data, crown, at), above, below)


def _sweep(data: Array, tests: _Tables, links: tuple[Array, Array]) -> Array:
    """Each row's leaf. Every test in turn moves on the rows that are waiting at it."""
    nodes, children = links
    reached = nodes[0]
    for at, (node, (below, above)) in enumerate(zip(nodes, children)):
        following = jnp.where(_is_above(data, tests, at), above, below)
        reached = jnp.where(reached == node, following, reached)
    return reached


def _is_above(data: Array, tests: _Tables, at: int) -> Array:
    column = lax.dynamic_index_in_dim(
        data, tests.columns[at], 0, False, allow_negative_indices=False
    )
    return column > tests.thresholds[at]


def _descend(nodes: Array, steps: Any, children: np.ndarray, data: Array, tables: _Tables) -> Array:
    """The nodes that are `steps` further down. The last axis is the rows'."""
    rows = lax.broadcasted_iota(jnp.int32, nodes.shape, nodes.ndim - 1)

    def step(_: Array, nodes: Array) -> Array:
        value = _take(data, _take(tables.columns, nodes), rows)
        return _take(children, nodes, (value > _take(tables.thresholds, nodes)).astype(jnp.int32))

    return lax.fori_loop(np.int32(0), jnp.asarray(steps, jnp.int32), step, nodes)


def _take(table: Any, *index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
