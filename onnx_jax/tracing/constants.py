"""The values of a graph that follow from its constants and its inputs' shapes alone."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from onnx_jax import limits
from onnx_jax.calls import call
from onnx_jax.errors import NodeError
from onnx_jax.graph import Node, needed_for
from onnx_jax.ops import faults
from onnx_jax.ops.values import is_known, is_small, is_symbolic, sizes_array, stays_on_host
from onnx_jax.specs import StaticGraph, TensorSpec, spec_of
from onnx_jax.tracing.budget import Budget
from onnx_jax.tracing.sizes import fold_sizes, not_foldable


class Constants:
    def __init__(self, graph: StaticGraph, compiled: Sequence[Node]) -> None:
        """`graph` learns of each value, and `compiled` has the nodes that were not folded."""
        self._graph, self._compiled = graph, compiled
        self.values: dict[str, Any] = {}
        self.computable: set[str] = set()  # Those too that are left to the program so far.
        self.undecided: dict[Node, NodeError] = {}  # Why arithmetic on symbols didn't fold.

    def add(self, name: str, value: Any) -> None:
        self.values[name] = value
        self._graph.specs[name] = spec_of(value)
        self._graph.fixed.add(name)
        self.computable.add(name)
        if is_known(value):
            self._graph.known[name] = np.asarray(value)

    def can_compute(self, node: Node) -> bool:
        pure = not node.operator.random and not node.subgraphs
        return pure and self.computable.issuperset(node.reads)

    def fold(self, node: Node) -> None:
        """Does the node in NumPy if its results are small."""
        known = self._graph.known
        specs = {name: self._graph.specs[name] for name in node.outputs if name}
        if not all(is_small(spec.shape, limits.KNOWN_SIZE) for spec in specs.values()):
            return
        if symbolic := any(is_symbolic(known[name]) for name in node.reads):
            try:
                results = fold_sizes(node, known, specs)
            except NodeError as error:  # The program computes it, unless a shape depends on it.
                self.undecided[node] = error
                return
        else:
            with np.errstate(all="ignore"):
                results = call(node, known, traced=False)
        for name, result in results.items():
            dtype = specs[name].dtype
            array = sizes_array(result, dtype) if symbolic else np.asarray(result).astype(dtype)
            self.add(name, array)

    def compute_on_host(self, node: Node, budget: Budget) -> bool:
        """Runs a host node on constants, and tells whether its results can be constants too."""
        for name in node.reads:
            self.make_known(name, budget)
        with jax.core.eval_context(), faults.collecting():
            for name, value in call(node, self._graph.known, traced=False).items():
                if not stays_on_host(value) and not isinstance(spec_of(value), TensorSpec):
                    return False
                self.add(name, np.asarray(value))
        return True

    def make_known(self, name: str, budget: Budget) -> None:
        """Computes a constant that NumPy couldn't, or that is large. This is rare and slow."""
        if name in self._graph.known:
            return
        values = dict(self.values)
        with jax.core.eval_context(), faults.collecting() as found:
            for node in needed_for([name], self._compiled, self.values):
                if any(is_symbolic(values[each]) for each in node.reads):
                    raise self.undecided.get(node) or not_foldable(node)
                for each in filter(None, node.outputs):
                    budget.spend(node.label, self._graph.specs[each])
                values |= call(node, values)
            faults.raise_from(np.asarray(found.report()), found.messages)
        self.add(name, np.asarray(values[name]))
