"""Cuts a graph at the value names given to `load`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from onnx_jax.errors import InputError, suggestion
from onnx_jax.graph import Graph, needed_for

Names = str | Sequence[str] | None


def cut(graph: Graph, stored: Collection[str], inputs: Names, outputs: Names) -> Graph:
    """The part between `inputs` and `outputs`. File inputs that it still reads stay inputs."""
    if inputs is None and outputs is None:
        return graph
    names = {*graph.inputs, *stored, *(name for node in graph.nodes for name in node.outputs)}
    starts = _checked(inputs, names - {""}, "inputs") or ()
    ends = _checked(outputs, names - {""}, "outputs") or graph.outputs
    nodes = tuple(
        replace(node, outputs=tuple("" if name in starts else name for name in node.outputs))
        for node in needed_for(ends, graph.nodes, starts)
    )
    read = Graph(nodes, starts, ends).captures
    return Graph(nodes, (*starts, *(name for name in graph.inputs if name in read)), ends)


def _checked(given: Names, names: Collection[str], argument: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    given = (given,) if isinstance(given, str) else tuple(given)
    for name in given:
        if name not in names:
            raise InputError(
                f"{argument}= names {name!r}, which is no value of the model's main graph."
                + suggestion(name, names)
            )
    return given
