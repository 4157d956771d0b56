"""Finds, without running a graph, what depends on its inputs' data and not just on their shapes."""

from collections.abc import Iterable, Set

from onnx_jax.graph import Graph, Node

_SHAPE_FOLLOWS_DATA = {"NonZero", "Unique", "NonMaxSuppression"}
_READS_NO_DATA = {
    *((kind, 0) for kind in ("Shape", "Size", "SequenceLength", "OptionalHasElement", "EyeLike")),
    ("CastLike", 1),
}
"""Inputs, by position, of which only the shape or the type matters."""


def varying_values(graph: Graph, inputs: Iterable[str]) -> set[str]:
    """The values, those of subgraphs included, that shapes and stored tensors don't settle."""
    varying = set(inputs)

    def walk(graph: Graph) -> None:
        for node in graph.nodes:
            inputs = enumerate(node.inputs)
            sources = [name for at, name in inputs if (node.op_type, at) not in _READS_NO_DATA]
            for inner in node.subgraphs.values():
                varying.update(inner.inputs)
                walk(inner)
                sources += inner.outputs
            if node.op_type.startswith("Random") or not varying.isdisjoint(sources):
                varying.update(filter(None, node.outputs))

    walk(graph)
    return varying


def why_staged(node: Node, varying: Set[str]) -> str | None:
    """Why one XLA program can't hold the node, if that is so. A rewrite may yet avoid it."""
    if node.op_type == "Loop" and len(node.outputs) > len(node.inputs) - 2:
        body = node.subgraphs["body"]
        # The condition that a body is handed is true, so handing it back stops nothing.
        handed = body.inputs[1:2]
        copies = (n.outputs[0] for n in body.nodes if (n.op_type, n.inputs) == ("Identity", handed))
        stops = {*body.outputs[:1]} - {*handed, *copies}
        if not varying.isdisjoint({*node.inputs[:2], *stops}):
            return "its number of iterations depends on data"
    for position, name in enumerate(node.inputs):
        if name not in varying:
            continue
        if node.op_type in _SHAPE_FOLLOWS_DATA or (node.op_type, position) == ("Compress", 1):
            return f"its size depends on the data in {name!r}"
        if node.operator.input_name(position) in node.operator.static:
            return f"it must know the value of {name!r}"
        if node.operator.host:
            return "it runs on the host"
    return None
