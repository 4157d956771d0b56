"""The training domain's Gradient, which differentiates part of the graph that it stands in."""

from dataclasses import replace
from typing import Any

import jax
from jax import Array

from onnx_jax.errors import ModelError
from onnx_jax.graph import Graph, Node, needed_for
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op
from onnx_jax.ops.subgraph import Subgraph, checked

_DOMAIN = "ai.onnx.preview.training"


@op("Gradient", domain=_DOMAIN)
def gradient(
    *inputs: Array, xs: tuple[str, ...], y: Subgraph | str, zs: tuple[str, ...] = ()
) -> tuple[Array, ...]:
    assert callable(y), "y must be a value of the main graph"

    def total(variables: tuple[Array, ...]) -> tuple[Array, Any]:
        [result], report = checked(y, *variables, *inputs[len(xs) :])
        return result.sum(), report

    gradients, report = jax.grad(total, has_aux=True)(inputs[: len(xs)])
    faults.forward(report)
    return gradients


def outline_gradients(graph: Graph) -> Graph:
    """Replaces each Gradient's `y`, a name, by the subgraph that computes it from `xs` and `zs`."""

    def outline(node: Node, earlier: tuple[Node, ...]) -> Node:
        sources, y = (*node.attributes["xs"], *node.attributes.get("zs", ())), node.attributes["y"]
        if not any(y in other.outputs for other in earlier) and y not in sources:
            raise ModelError(f"{node.label} differentiates {y!r}, which no earlier node computes.")
        part = Graph(needed_for([y], earlier, sources), sources, (y,))
        return replace(node, attributes={**node.attributes, "y": part})

    nodes: list[Node] = []
    for node in graph.nodes:
        is_gradient = (node.domain, node.op_type) == (_DOMAIN, "Gradient")
        nodes.append(outline(node, tuple(nodes)) if is_gradient else node)
    return replace(graph, nodes=tuple(nodes))
