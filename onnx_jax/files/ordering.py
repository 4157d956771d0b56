"""Puts nodes in execution order."""

import graphlib
from collections.abc import Sequence

from onnx_jax.errors import ModelError
from onnx_jax.graph import Node


def in_execution_order(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The nodes as they are if that order works, since users know their file's order."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    before = {
        index: [producer[name] for name in node.reads if name in producer]
        for index, node in enumerate(nodes)
    }
    if all(other < index for index, others in before.items() for other in others):
        return tuple(nodes)
    try:
        return tuple(nodes[index] for index in graphlib.TopologicalSorter(before).static_order())
    except graphlib.CycleError as error:
        node = nodes[error.args[1][0]]
        raise ModelError(f"the graph has a cycle through {node.label}.") from None
