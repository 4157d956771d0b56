"""Trees as a file has them, with seven kinds of test, and their lowering to the kernel's one."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from onnx_jax.kernels.bits import ordinals
from onnx_jax.kernels.forest import Forest, heights
from onnx_jax.kernels.trees import NEUTRAL, Reduction
from onnx_jax.ops.bounds import check_table

Mode = IntEnum("Mode", "LEQ LT GTE GT EQ NEQ MEMBER LEAF", start=0)

_UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True, eq=False)
class Trees:
    roots: np.ndarray
    modes: np.ndarray
    features: np.ndarray
    splits: np.ndarray
    nan_is_true: np.ndarray
    children: np.ndarray
    """[nodes, 2]: the true branch and the false one. A leaf is both of its own children."""
    members: dict[int, np.ndarray]
    """The sets of the MEMBER nodes."""
    voters: np.ndarray
    voted: np.ndarray
    weights: np.ndarray
    """With the two above, a list of votes: the leaf, the target and the weight."""
    targets: int
    _forests: dict[tuple[np.dtype, Reduction], Forest] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        heights(self.children)  # Refuses a cycle.
        if (self.features < 0).any():
            raise ValueError("a node tests a feature with a negative index")

    def forest(self, dtype: np.dtype, reduction: Reduction) -> Forest:
        """The kernel's tables for data of this type."""
        if (dtype, reduction) not in self._forests:
            self._forests[dtype, reduction] = self._lowered(dtype, reduction)
        return self._forests[dtype, reduction]

    def _lowered(self, dtype: np.dtype, reduction: Reduction) -> Forest:
        splits = ordinals(self.splits.astype(dtype))
        true_is_above = np.isin(self.modes, (Mode.GTE, Mode.GT))
        thresholds = splits - np.isin(self.modes, (Mode.LT, Mode.GTE))
        children = np.where(true_is_above[:, None], self.children[:, ::-1], self.children)
        # No number passes a comparison with NaN.
        never = np.where(true_is_above, np.iinfo(splits.dtype).max - 1, np.iinfo(splits.dtype).min)
        thresholds = np.where(np.isnan(self.splits), never, thresholds)
        nan_is_above = self.nan_is_true == true_is_above
        table = np.column_stack([self.features, thresholds, nan_is_above, children])
        added: list[tuple[int, ...]] = []
        for node in np.flatnonzero(np.isin(self.modes, (Mode.EQ, Mode.NEQ, Mode.MEMBER))).tolist():
            table[node] = self._search(node, dtype, added)
        table = np.concatenate([table, np.array(added, np.int64).reshape(-1, 5)])

        first_targets = self._only_targets()
        width = self.targets if first_targets is None else 1
        check_table(width)
        values = np.full((len(table), width), NEUTRAL[reduction], dtype)
        _UFUNCS[reduction].at(values, (self.voters, self.voted % width), self.weights.astype(dtype))
        return Forest(
            roots=self.roots.astype(np.int32),
            features=table[:, 0].copy(),
            thresholds=table[:, 1].astype(splits.dtype),
            nan_is_above=table[:, 2].astype(bool),
            children=table[:, 3:].astype(np.int32),
            values=values,
            first_targets=(self.roots * 0 if first_targets is None else first_targets).astype(
                np.int32
            ),
            targets=self.targets,
        )

    def _search(self, node: int, dtype: np.dtype, added: list[tuple[int, ...]]) -> tuple[int, ...]:
        """A test for being in a set, as a binary search. Gives its first row, and adds the rest."""
        members = self.members.get(node, self.splits[node : node + 1]).astype(dtype)
        points = ordinals(members[~np.isnan(members)])
        is_negated = self.modes[node] == Mode.NEQ
        inside, outside = self.children[node, :: -1 if is_negated else 1].tolist()
        # NaN has the lowest ordinal of all, so it is one more point that the set may hold.
        nan, held = np.iinfo(points.dtype).min, set(points.tolist())
        edges = sorted({nan} | held | {point - 1 for point in held})
        if self.nan_is_true[node] != is_negated:
            held.add(nan)
        elif held:
            edges.remove(nan)

        def row(start: int, stop: int) -> tuple[int, ...]:
            middle = (start + stop) // 2
            return (
                self.features[node],
                edges[middle],
                0,
                branch(start, middle),
                branch(middle + 1, stop),
            )

        def branch(start: int, stop: int) -> int:
            if start == stop:  # The value is above the edge before, and at most this one.
                return inside if start < len(edges) and edges[start] in held else outside
            added.append(row(start, stop))
            return len(self.modes) + len(added) - 1

        return row(0, len(edges))

    def _only_targets(self) -> np.ndarray | None:
        """Each tree's target, if each has just one, as in boosting. Then a leaf is one number."""
        lowest, highest = np.full(len(self.modes), self.targets), np.full(len(self.modes), -1)
        np.minimum.at(lowest, self.voters, self.voted)
        np.maximum.at(highest, self.voters, self.voted)
        if (lowest < highest).any():
            return None
        height = heights(self.children)
        order = np.argsort(height)
        for level in np.split(order, np.flatnonzero(np.diff(height[order])) + 1)[1:]:
            lowest[level] = lowest[self.children[level]].min(1)
            highest[level] = highest[self.children[level]].max(1)
        return None if (lowest < highest)[self.roots].any() else highest[self.roots].clip(min=0)
