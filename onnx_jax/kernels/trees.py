"""Evaluates a `Forest`.

A processor takes many rows a few trees at a time, so that those stay in its cache. It starts each
tree with selects, which vectorise, and gathers its way down the rest. With few rows, or on an
accelerator, trees descend from their roots.
"""

from functools import partial, reduce
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.bits import ordinals
from onnx_jax.kernels.forest import Forest
from onnx_jax.kernels.target import target
from onnx_jax.kernels.tree_selects import Start, Tables, crown, sweep

Reduction = Literal["add", "min", "max"]

NEUTRAL = {"add": 0.0, "min": np.inf, "max": -np.inf}

_CROWN_DEPTH = 6
"""Each further level doubles the selects, and then costs more than a round of gathers."""
_MANY_ROWS, _FEW_TREES = 32, 12
_TREES_REDUCED = 16
"""With fewer in a step, XLA's reduction over trees is slow on jax 0.10."""
_AT_ONCE, _SELECTED_AT_ONCE, _GATHERED_AT_ONCE = 2**26, 2**18, 2**12
"""Leaf values in a step. Selects need many before XLA uses every core; gathers need the cache."""
_BLOCK_VALUES = 2**20
"""Of the data, which all the trees read before they go on to the next rows."""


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
    if not target().loops_over_rows or jax.export.is_symbolic_dim(x.size):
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


def _schedule(forest: Forest, rows: int) -> tuple[Start, int]:
    """How trees start, and how many of them to take in a step."""
    deepest = int(forest.depths.max())
    depth = min(deepest, _CROWN_DEPTH)
    if jax.export.is_symbolic_dim(rows):
        return crown(forest, depth), 1
    values = rows * forest.values.shape[1]
    if target().platform != "cpu" or rows < _MANY_ROWS:
        return crown(forest, 0), _AT_ONCE // values
    if depth == deepest:
        return crown(forest, depth), _SELECTED_AT_ONCE // values
    if swept := sweep(forest):
        return swept, _SELECTED_AT_ONCE // values
    return crown(forest, depth), _GATHERED_AT_ONCE // values


def _columns(forest: Forest, x: Array) -> tuple[Array, Tables]:
    """A row of ordinals for each feature that is tested, and each side that its NaN takes."""
    wanted, columns = np.unique(forest.features * 2 + forest.nan_is_above, return_inverse=True)
    picked = x.T[(wanted // 2).astype(np.int32)]
    bounds = np.iinfo(forest.thresholds.dtype)
    for_nan = np.array([bounds.min, bounds.max], bounds.dtype)[wanted % 2, None]
    data = jnp.where(jnp.isnan(picked), for_nan, ordinals(picked))
    return data, Tables(columns.astype(np.int32), forest.thresholds)


def _by_groups(
    forest: Forest,
    members: np.ndarray,
    start: Start,
    data: Array,
    tables: Tables,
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

    tests = Tables(*(table[start.tests] for table in tables))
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


def _descend(nodes: Array, steps: Any, children: np.ndarray, data: Array, tables: Tables) -> Array:
    """The nodes that are `steps` further down. The last axis is the rows'."""
    rows = lax.broadcasted_iota(jnp.int32, nodes.shape, nodes.ndim - 1)

    def step(_: Array, nodes: Array) -> Array:
        value = _take(data, _take(tables.columns, nodes), rows)
        return _take(children, nodes, (value > _take(tables.thresholds, nodes)).astype(jnp.int32))

    return lax.fori_loop(np.int32(0), jnp.asarray(steps, jnp.int32), step, nodes)


def _take(table: Any, *index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
