"""A tree ensemble as flat tables, in which every test is one comparison of two integers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Forest:
    """A row goes to a node's second child if its feature's ordinal is above the threshold."""

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    nan_is_above: np.ndarray
    children: np.ndarray
    """[nodes, 2]. A leaf is both of its own children. Nodes may share a child."""
    values: np.ndarray
    """[nodes, width]: what a leaf gives to consecutive targets."""
    first_targets: np.ndarray
    """Where those targets start, for each tree."""
    targets: int

    @cached_property
    def depths(self) -> np.ndarray:
        return self._heights[self.roots]

    @cached_property
    def _heights(self) -> np.ndarray:
        return heights(self.children)

    def crown(self, depth: int) -> np.ndarray:
        """Each tree's first levels as a complete heap: [trees, 2 ** (depth + 1) - 1] nodes."""
        levels = [self.roots[:, None]]
        for _ in range(depth):
            levels.append(self.children[levels[-1]].reshape(len(self.roots), -1))
        return np.concatenate(levels, 1)

    def tests_in_order(self, most: int) -> np.ndarray | None:
        """[trees, tests], parents first and leaves to fill up. None if a tree has over `most`."""
        order: list[np.ndarray] = []
        waiting = self.roots[:, None]
        while self._heights[waiting].any():
            if len(order) == most:
                return None
            node = np.take_along_axis(waiting, self._heights[waiting].argmax(1)[:, None], 1)
            below, above = np.moveaxis(self.children[node], -1, 0)
            waiting = np.hstack([np.where(waiting == node, below, waiting), above])
            order.append(node)
        return np.hstack(order)


def heights(children: np.ndarray) -> np.ndarray:
    """The longest way from each node down to a leaf."""
    result = np.where((np.arange(len(children)) == children.T).all(0), 0, -1).astype(np.int32)
    waiting, height = np.flatnonzero(result), 0
    while waiting.size:
        ready, height = (result[children[waiting]] >= 0).all(1), height + 1
        if not ready.any():
            raise ValueError("a tree's nodes form a cycle")
        result[waiting[ready]] = height
        waiting = waiting[~ready]
    return result
