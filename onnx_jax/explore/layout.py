"""Where boxes and arrows go. Graphviz works that out from sizes alone, and never sees a name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pygraphviz

Point = tuple[float, float]

_POINTS_PER_INCH = 72


class Layout(NamedTuple):
    size: Point
    centres: list[Point]
    curves: list[list[Point]]
    """Each arrow: its start, three points for each cubic Bézier piece, and its tip."""


def lay_out(sizes: Sequence[Point], arrows: Iterable[tuple[int, int]]) -> Layout:
    """A top-down drawing of boxes, which the arrows name by position."""
    # The limits on iterations keep a tangled graph from taking minutes.
    graph = pygraphviz.AGraph(directed=True, ranksep=0.26, nodesep=0.2, nslimit=4, mclimit=0.5)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.5)
    for at, (width, height) in enumerate(sizes):
        graph.add_node(at, width=width / _POINTS_PER_INCH, height=height / _POINTS_PER_INCH)
    graph.add_edges_from(arrows)
    graph.layout("dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.removeprefix("e,").split(","))
        return x, height - y

    splines = (edge.attr["pos"].replace("\\\n", "").split() for edge in graph.edges())
    return Layout(
        (width, height),
        [point(graph.get_node(at).attr["pos"]) for at in range(len(sizes))],
        [list(map(point, (*rest, tip))) for tip, *rest in splines],
    )
