"""Traces a static graph, and the subgraphs that its control flow calls."""

from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from onnx_jax.calls import call
from onnx_jax.graph import Graph, Node
from onnx_jax.kernels.target import target
from onnx_jax.ops.scope import scope, within
from onnx_jax.ops.values import NeedsHost, NeedsValue, is_known
from onnx_jax.rewrites import rewrite
from onnx_jax.specs import Known, StaticGraph, spec_of
from onnx_jax.tracing.residuals import with_fewer_residuals
from onnx_jax.tracing.specialize import Cut, specialize


class Interpreter:
    """Serves one stage, and remembers the subgraphs that it has specialised for it."""

    def __init__(self, optimize: bool) -> None:
        self._optimize = optimize
        self._subgraphs: dict[Hashable, Cut] = {}

    def specialize(self, graph: Graph, given: Mapping[str, Any]) -> Cut:
        return specialize(graph, given, self._run_subgraph, self._optimize)

    def optimized(self, graph: StaticGraph) -> StaticGraph:
        return rewrite(graph) if self._optimize else graph

    def run(self, graph: StaticGraph, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Every value of the graph."""
        values = {**arguments, **graph.known}
        for node in graph.nodes:
            if self._optimize and target().derivatives:
                node = with_fewer_residuals(node, graph)
            with _offering_weights(node, graph, values):
                results = call(node, values, self._run_subgraph)
            values.update({name: x for name, x in results.items() if name not in graph.known})
        return values

    def _run_subgraph(self, graph: Graph, values: dict[str, Any]) -> list[Any]:
        given = {n: Known(np.asarray(x)) if is_known(x) else spec_of(x) for n, x in values.items()}
        key = (graph, *given.values())
        if key not in self._subgraphs:
            cut = self._subgraphs[key] = self.specialize(graph, given)
            cut.graph = self.optimized(cut.graph)
        cut = self._subgraphs[key]
        for need in cut.needs:
            if need.name in values:
                raise NeedsValue(values[need.name])
        if cut.rest or cut.on_host:
            raise NeedsHost
        values = self.run(cut.graph, values)
        return [values[name] for name in graph.outputs]


def _offering_weights(
    node: Node, graph: StaticGraph, values: Mapping[str, Any]
) -> AbstractContextManager[None]:
    """Only on CPU do weights that are differentiated have a program of their own."""
    if not (node.subgraphs and target().platform == "cpu" and target().prepared):
        return nullcontext()
    fixed = (values[name] for name in node.reads if name in graph.fixed and name not in graph.known)
    return within(prepared=(*scope().prepared, *fixed))
