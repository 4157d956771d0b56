"""Reads the attribute tables of the tree operators, in their two layouts, into `Trees`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.ml.tree_lowering import Mode, Trees

_MODES = {f"BRANCH_{mode.name}": mode for mode in Mode if mode < Mode.MEMBER} | {"LEAF": Mode.LEAF}


def read_by_ids(tables: Mapping[str, Any], prefix: str, targets: int | None) -> Trees:
    """The layout in which a node is named by its tree and its id, and a leaf is a node."""
    names = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids", "values")
    tree_ids, node_ids, features, if_true, if_false, splits = _columns(tables, "nodes", *names)
    given_modes = tables.get("nodes_modes", ())
    for mode in set(given_modes):
        check_choice("a node's mode", mode, _MODES)
    modes = np.fromiter(map(_MODES.__getitem__, given_modes), np.int8)
    _check_lengths("nodes", modes, splits)

    known_trees, trees = np.unique(tree_ids, return_inverse=True)
    known_ids = np.unique(node_ids)
    keys = trees * len(known_ids) + np.searchsorted(known_ids, node_ids)
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():
        raise ValueError("two nodes of a tree have the same id")

    def positions(trees: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return order[_find(keys[order], trees * len(known_ids) + _find(known_ids, ids))]

    inner = modes != Mode.LEAF
    children = np.stack(
        [positions(trees, np.where(inner, ids, node_ids)) for ids in (if_true, if_false)], 1
    )
    is_root = np.ones(len(modes), bool)
    is_root[children[inner]] = False
    rooted, first_roots = np.unique(trees[is_root], return_index=True)
    if len(rooted) != len(known_trees):
        raise ValueError("a tree's nodes form a cycle")

    vote_trees, vote_ids, voted, weights = _columns(
        tables, prefix, "treeids", "nodeids", "ids", "weights"
    )
    vote_trees = _find(known_trees, vote_trees)
    return Trees(
        roots=np.flatnonzero(is_root)[first_roots],
        modes=modes,
        features=np.where(inner, features, 0),
        splits=splits,
        nan_is_true=_nan_flags(tables, len(modes)),
        children=children,
        members={},
        voters=positions(vote_trees, vote_ids),
        voted=voted,
        weights=weights,
        targets=_target_count(targets, voted),
    )


def read_by_positions(tables: Mapping[str, Any], targets: int | None) -> Trees:
    """TreeEnsemble's layout, with tests and leaves in tables of their own. Leaves go last."""
    names = (
        "modes",
        "featureids",
        "splits",
        "truenodeids",
        "trueleafs",
        "falsenodeids",
        "falseleafs",
    )
    modes, features, splits, *branches = _columns(tables, "nodes", *names)
    voted, weights = _columns(tables, "leaf", "targetids", "weights")
    tests, leaves = np.arange(len(modes)), np.arange(len(voted))
    _find(np.arange(Mode.LEAF), modes, "mode")
    children = np.zeros((len(tests), 2), np.int64)
    for side, (ids, is_leaf) in enumerate((branches[:2], branches[2:])):
        children[is_leaf == 0, side] = _find(tests, ids[is_leaf == 0])
        children[is_leaf != 0, side] = _find(leaves, ids[is_leaf != 0]) + len(tests)

    values, holders = np.ravel(tables.get("membership_values", ())), tests[modes == Mode.MEMBER]
    sets = np.split(values, np.flatnonzero(np.isnan(values[:-1])) + 1) if values.size else []
    if len(sets) != len(holders):
        raise ValueError(f"membership_values has {len(sets)} sets for {len(holders)} nodes")
    voters, room = leaves + len(tests), (0, len(leaves))
    return Trees(
        roots=_find(tests, np.array(tables["tree_roots"], np.int64)),
        modes=np.pad(modes, room, constant_values=Mode.LEAF),
        features=np.pad(features, room),
        splits=np.pad(splits, room),
        nan_is_true=np.pad(_nan_flags(tables, len(tests)), room),
        children=np.concatenate([children, np.stack([voters, voters], 1)]),
        members={at: each[~np.isnan(each)] for at, each in zip(holders.tolist(), sets)},
        voters=voters,
        voted=voted,
        weights=weights,
        targets=_target_count(targets, voted),
    )


def column(tables: Mapping[str, Any], name: str) -> np.ndarray:
    """A list attribute, or the tensor that holds it in another precision."""
    given = tables.get(f"{name}_as_tensor", tables.get(name, ()))
    if isinstance(given, np.ndarray):
        return given.ravel()
    return np.fromiter(
        given, np.float32 if name.endswith(("values", "weights")) else np.int64, len(given)
    )


def _columns(tables: Mapping[str, Any], prefix: str, *names: str) -> list[np.ndarray]:
    columns = [column(tables, f"{prefix}_{name}") for name in names]
    _check_lengths(prefix, *columns)
    return columns


def _check_lengths(prefix: str, *columns: np.ndarray) -> None:
    if len(lengths := {len(each) for each in columns}) > 1:
        raise ValueError(f"the {prefix}_* attributes have different lengths: {sorted(lengths)}")


def _nan_flags(tables: Mapping[str, Any], count: int) -> np.ndarray:
    flags, unset = column(tables, "nodes_missing_value_tracks_true") != 0, np.zeros(count, bool)
    flags = flags if flags.size else unset
    _check_lengths("nodes", flags, unset)
    return flags


def _target_count(stated: int | None, voted: np.ndarray) -> int:
    count = int(voted.max(initial=0)) + 1 if stated is None else stated
    if count < 1 or ((voted < 0) | (voted >= count)).any():
        raise ValueError(f"a leaf has a weight for none of the {count} targets")
    return count


def _find(ascending: np.ndarray, wanted: np.ndarray, what: str = "node") -> np.ndarray:
    places = np.searchsorted(ascending, wanted)
    if (places >= len(ascending)).any() or (ascending[places] != wanted).any():
        raise ValueError(f"the tables refer to a {what} that doesn't exist")
    return places
