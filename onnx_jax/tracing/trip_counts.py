"""Gives a Loop whose trip count is a model input a reverse gradient, under `jit` too.

A direct call runs it as a `while_loop`, with one program for all counts. Under a transformation,
a count that is still concrete is taken as known, which makes the loop a `scan`.
"""

from collections.abc import Container, Mapping
from typing import Any

import jax

from onnx_jax.graph import Graph, Node
from onnx_jax.tracing.weights import Weights


def trip_count_inputs(graph: Graph, inputs: Container[str]) -> dict[str, Node]:
    """The inputs from which shape arithmetic computes a trip count, each with its Loop."""
    loops = {n.inputs[0]: n for n in graph.walk() if n.op_type == "Loop" and any(n.inputs[:1])}
    for node in reversed(list(graph.walk()) if loops else []):
        loop = next((loops[name] for name in node.outputs if name in loops), None)
        if loop and node.operator.folds and node.op_type not in ("Shape", "Size"):
            loops.update(dict.fromkeys(filter(None, node.inputs), loop))
    return {name: loop for name, loop in loops.items() if name in inputs}


def pinned_counts(
    counts: Mapping[str, Node], given: Mapping[str, Any], weights: Weights
) -> tuple[str, ...]:
    """Those of the `counts` that this call takes as known."""
    if not counts or not _any_traced([given, weights.arrays]):
        return ()
    names = (name for name in counts if name in given and not _any_traced(given[name]))
    return tuple(name for name in names if getattr(given[name], "size", 0) == 1)


def _any_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
