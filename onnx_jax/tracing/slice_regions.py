"""Finds the nodes that keep samples apart, and replaces them with one loop over slices."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from onnx_jax.graph import Node
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.resize_axis import CROP
from onnx_jax.ops.values import is_small
from onnx_jax.rewrites.axes import axes_behind
from onnx_jax.rewrites.editor import Editor, kind
from onnx_jax.specs import StaticGraph, TensorSpec
from onnx_jax.tracing.slice_loops import RESHAPES, Batch


def bytes_of(graph: StaticGraph, name: str) -> int:
    """0 for anything but a tensor of static shape."""
    spec = graph.specs.get(name)
    if not isinstance(spec, TensorSpec) or not is_small(spec.shape, math.inf):
        return 0
    return math.prod(spec.shape) * spec.dtype.itemsize


class Region(NamedTuple):
    graph: StaticGraph
    batch: Batch
    nodes: list[Node]
    sliced: set[str]
    """The other values that the nodes read are the same for each slice."""

    @property
    def largest(self) -> int:
        return max((bytes_of(self.graph, name) for name in _made_by(self.nodes)), default=0)

    @property
    def outputs(self) -> tuple[str, ...]:
        _, after = _around(self.graph, self.nodes)
        read = {*self.graph.outputs, *(name for node in after for name in node.reads)}
        return tuple(name for name in _made_by(self.nodes) if name in read)

    def steps_for(self, limit: int) -> int:
        """The number of slices that keeps each value within `limit` bytes."""
        return -(-self.batch.size // max(1, self.batch.size * limit // self.largest))

    def while_above(self, least: int) -> "Region":
        """Up to the last node that makes or reads so many bytes.

        That is no Transpose, which would join the loop's write of its result, on one core.
        """
        large = {name for name in _made_by(self.nodes) if bytes_of(self.graph, name) >= least}
        ends = (
            at + 1
            for at, node in enumerate(self.nodes)
            if kind(node) != "Transpose" and large.intersection((*node.inputs, *node.outputs))
        )
        return self._replace(nodes=self.nodes[: max(ends, default=0)])

    def as_loop(self, loop: Callable[..., Any], steps: int) -> StaticGraph:
        """The graph, with one of `slice_loops` for the nodes."""
        if not self.nodes:
            return self.graph
        graph, (before, after) = self.graph, _around(self.graph, self.nodes)
        known = {name: value for name, value in graph.known.items() if name not in self.sliced}
        part = StaticGraph(tuple(self.nodes), self.outputs, graph.specs, known, graph.fixed)
        sliced = tuple(name for name in part.arguments if name in self.sliced)
        operator = Operator(partial(loop, part, sliced, self.batch, steps))
        node = Node("Slices", part.arguments, part.outputs, name="batch slices", linked=operator)
        return replace(graph, nodes=(*before, node, *after))


def region_from(
    graph: StaticGraph, starts: Collection[Node], batch: Batch, barred: Collection[Node] = ()
) -> Region:
    """As many nodes as can run as one loop, of `starts` and of what follows from them."""
    editor, nodes = Editor(graph), []
    is_sliced: dict[str, bool] = {}
    inside, later = set[str](), set[str]()
    for node in graph.nodes:
        follows = not inside.isdisjoint(node.reads)
        if later.isdisjoint(node.reads) and (follows or node in starts) and node not in barred:
            reads = _sliced_reads(editor, node, batch)
            if reads and all(is_sliced.get(name, how) == how for name, how in reads):
                is_sliced |= dict(reads) | dict.fromkeys(_made_by([node]), True)
                inside.update(_made_by([node]))
                nodes.append(node)
                continue
        if follows or not later.isdisjoint(node.reads):
            later.update(node.outputs)
    return Region(graph, batch, nodes, set(filter(is_sliced.get, is_sliced)))


def _sliced_reads(editor: Editor, node: Node, batch: Batch) -> set[tuple[str, bool]] | None:
    def holds_samples(name: str) -> bool:
        sizes = editor.spec(name).shape[batch.axis :] if bytes_of(editor.graph, name) else ()
        return bool(sizes) and sizes[0] % batch.size == 0

    if not holds_samples(node.outputs[0]):
        return None
    if batch.axis == 0 and _maps_samples(editor, node) and holds_samples(node.inputs[0]):
        return {(name, at == 0) for at, name in enumerate(node.inputs) if name}
    axes = axes_behind(editor, node, batch.axis)
    if axes is None or not {*axes} <= {batch.axis, None}:
        return None
    reads = {(name, axis is not None) for name, axis in zip(node.inputs, axes) if name}
    return reads if len(reads) == len(dict(reads)) else None


def _maps_samples(editor: Editor, node: Node) -> bool:
    """Whether it keeps samples apart, though its arguments may name the whole batch."""
    if kind(node) == "Expand":
        before, after = editor.spec(node.inputs[0]).shape, editor.spec(node.outputs[0]).shape
        return len(before) == len(after) and before[0] == after[0]
    return kind(node) in RESHAPES or _resizes_each(editor, node)


def _resizes_each(editor: Editor, node: Node) -> bool:
    """Whether it is a Resize that leaves the first axis as it is."""
    if (
        kind(node) != "Resize"
        or node.attributes.get("axes")
        or node.attributes.get("coordinate_transformation_mode") == CROP
    ):
        return False
    scales = editor.argument(node, "scales")
    if scales is not None and scales.size:
        return scales[0] == 1
    is_as_told = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return is_as_told and editor.argument(node, "sizes")[0] == editor.spec(node.inputs[0]).shape[0]


def _made_by(nodes: Sequence[Node]) -> list[str]:
    return [name for node in nodes for name in node.outputs if name]


def _around(graph: StaticGraph, nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The other nodes: those that don't depend on these, and those that do."""
    taken, later = set(nodes), set(_made_by(nodes))
    before, after = [], []
    for node in graph.nodes:
        if node in taken:
            continue
        if later.isdisjoint(node.reads):
            before.append(node)
        else:
            after.append(node)
            later.update(node.outputs)
    return before, after
