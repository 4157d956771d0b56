"""Divides a large graph into parts that are each small enough to lay out and to read."""

import itertools
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx_jax.graph import Graph, Node

LARGEST = 60


class Section(NamedTuple):
    title: str
    nodes: Sequence[Node]
    graph: Graph


def sections(graph: Graph, title: str = "") -> Iterator[Section]:
    """The parts of a graph in order, and then those of its subgraphs."""
    parts = list(_spans(graph.nodes))
    for number, (start, stop) in enumerate(parts, 1):
        nodes = graph.nodes[start:stop]
        span = f"part {number}: {_places(nodes)}" if len(parts) > 1 else ""
        yield Section(", ".join(filter(None, (title, span))) or "graph", nodes, graph)
    for node in graph.nodes:
        for key, inner in node.subgraphs.items():
            yield from sections(inner, f"{key} of {node.name or node.op_type}")


def _spans(nodes: Sequence[Node]) -> Iterator[tuple[int, int]]:
    """Cuts where the fewest values cross, which tends to be between two layers."""
    made = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    last_read = {name: at for at, node in enumerate(nodes) for name in node.reads if name in made}
    changes = [0] * (len(nodes) + 1)
    for name, at in last_read.items():
        changes[made[name] + 1] += 1
        changes[at + 1] -= 1
    crossing = list(itertools.accumulate(changes))
    start = 0
    while len(nodes) - start > LARGEST:
        stop = min(range(start + LARGEST, start + LARGEST // 2, -1), key=crossing.__getitem__)
        yield start, stop
        start = stop
    yield start, len(nodes)


def _places(nodes: Sequence[Node]) -> str:
    """The modules in which a part starts and ends, as exporters write them into names."""
    names = [node.name for node in nodes if "/" in node.name.strip("/")]
    if not names:
        return " … ".join(next(filter(None, nodes[at].outputs), "") for at in (0, -1))
    return " … ".join(dict.fromkeys(posixpath.dirname(names[at]) for at in (0, -1)))
