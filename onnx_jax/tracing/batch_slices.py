"""Takes a large batch through a network's layers a few samples at a time, on CPU.

Their values then stay in the processor's cache, and no call has to page in fresh memory.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from onnx_jax.graph import Node
from onnx_jax.kernels.target import target
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.resize_axis import CROP
from onnx_jax.ops.values import is_small
from onnx_jax.rewrites.attention import ATTENTION
from onnx_jax.rewrites.axes import axes_behind
from onnx_jax.rewrites.editor import Editor, is_layer, kind
from onnx_jax.specs import StaticGraph, TensorSpec
from onnx_jax.tracing.slice_loops import rerun_in_slices, run_in_slices

_IMAGE_BYTES, _ROW_BYTES = 7 * 2**20, 13 * 2**20
"""Of the largest value in a slice. Matrices serve fewer rows than filters do, so they get more."""

_SMALLEST_BYTES = 4 * 2**20
"""Once values are smaller for the whole batch, reading the weights once matters more."""

_FEWEST_BYTES = 2**16
"""A program whose values are smaller is left to `vmap` as it is."""

_COST_OF_KEEPING, _COST_OF_WEIGHT = 160, 128
"""In multiply-adds: of a layer's output that a gradient keeps, and of a weight in each slice."""


def samples_per_slice(graph: StaticGraph) -> int | None:
    """How many calls of the graph fit in one slice, if that limit is worth keeping."""
    layers = [] if target().derivatives else _layers(graph)
    specs = (graph.specs[node.outputs[0]] for node in layers)
    largest = max((_bytes(spec) for spec in specs if is_small(spec.shape, math.inf)), default=0)
    return max(1, _limit(layers) // largest) if largest >= _FEWEST_BYTES else None


def in_batch_slices(graph: StaticGraph) -> StaticGraph:
    layers = _layers(graph)
    batch = graph.specs[layers[0].outputs[0]].shape[0] if layers else 1
    if jax.export.is_symbolic_dim(batch) or batch < 2:
        return graph
    nodes, is_sliced = _per_sample_nodes(graph, set(layers), batch)
    sizes = [_bytes(graph.specs[node.outputs[0]]) for node in nodes]
    if max(sizes, default=0) <= (limit := _limit(layers)):
        return graph
    steps = -(-batch // max(1, batch * limit // max(sizes)))
    if target().derivatives:
        loop, nodes = rerun_in_slices, _worth_rerunning(graph, nodes, steps)
    else:
        last = max(at for at, size in enumerate(sizes) if size >= _SMALLEST_BYTES)
        loop, nodes = run_in_slices, nodes[: last + 1]
    if not nodes:
        return graph

    before, after = _around(graph, nodes)
    read = {*graph.outputs, *(name for node in after for name in node.reads)}
    outputs = tuple(node.outputs[0] for node in nodes if node.outputs[0] in read)
    known = {name: value for name, value in graph.known.items() if not is_sliced.get(name)}
    part = StaticGraph(tuple(nodes), outputs, graph.specs, known, graph.fixed)
    sliced = tuple(name for name in part.arguments if is_sliced[name])
    operator = Operator(partial(loop, part, sliced, batch, steps))
    mapped = Node("Slices", part.arguments, outputs, name="batch slices", linked=operator)
    return replace(graph, nodes=(*before, mapped, *after))


def _worth_rerunning(graph: StaticGraph, nodes: list[Node], steps: int) -> list[Node]:
    """The first nodes, up to where most is gained. The last one's result has to be kept."""
    gains = np.cumsum([_gain_of_rerunning(graph, node, steps) for node in nodes])
    gains = gains - [_COST_OF_KEEPING * math.prod(graph.specs[n.outputs[0]].shape) for n in nodes]
    return nodes[: gains.argmax() + 1] if gains.max() > 0 else []


def _gain_of_rerunning(graph: StaticGraph, node: Node, steps: int) -> float:
    """What a gradient saves by computing the node's result again, not keeping it in new memory."""
    shape = graph.specs[node.outputs[0]].shape
    if node.operator is ATTENTION:
        return math.prod(shape) * (_COST_OF_KEEPING - 2 * graph.specs[node.inputs[1]].shape[-2])
    if not is_layer(node):
        return 0
    factors = (graph.specs[name].shape for name in node.inputs[1:] if name)
    sizes = (math.prod(each if node.operator.channels_last else each[-2:]) for each in factors)
    weights = max(sizes, default=0)
    terms = weights / shape[-1]
    return math.prod(shape) * (_COST_OF_KEEPING - terms) - steps * weights * _COST_OF_WEIGHT


def _layers(graph: StaticGraph) -> list[Node]:
    """The nodes that call for slices."""
    if target().platform != "cpu" or jax.device_count() > 1:
        return []
    varying = (n for n in graph.nodes if is_layer(n) and n.outputs[0] not in graph.fixed)
    return [node for node in varying if graph.specs[node.outputs[0]].ndim >= 2]


def _limit(layers: list[Node]) -> int:
    has_images = sum(node.operator.channels_last for node in layers) > len(layers) / 2
    return _IMAGE_BYTES if has_images else _ROW_BYTES


def _per_sample_nodes(
    graph: StaticGraph, layers: set[Node], batch: int
) -> tuple[list[Node], dict[str, bool]]:
    """The nodes that can run as one loop, and for each value that they read whether it is sliced.

    The first axis of a sliced value may also hold each sample's heads or rows.
    """
    editor, nodes = Editor(graph), []
    is_sliced: dict[str, bool] = {}
    inside, later = set[str](), set[str]()
    data = {node.inputs[0] for node in layers}
    starts = layers | {n for n in graph.nodes if kind(n) == "Transpose" and n.outputs[0] in data}
    for node in graph.nodes:
        follows = not inside.isdisjoint(node.reads)
        if later.isdisjoint(node.reads) and (follows or node in starts):
            reads = _sliced_reads(editor, node, batch)
            if reads and all(is_sliced.get(name, how) == how for name, how in reads):
                is_sliced |= dict(reads) | {node.outputs[0]: True}
                inside.add(node.outputs[0])
                nodes.append(node)
                continue
        if follows or not later.isdisjoint(node.reads):
            later.update(node.outputs)
    return nodes, is_sliced


def _sliced_reads(editor: Editor, node: Node, batch: int) -> set[tuple[str, bool]] | None:
    def holds_samples(name: str) -> bool:
        spec = editor.graph.specs.get(name)
        if not isinstance(spec, TensorSpec) or not is_small(spec.shape, math.inf):
            return False
        return min(spec.shape, default=0) > 0 and spec.shape[0] % batch == 0

    if not holds_samples(node.outputs[0]):
        return None
    if (kind(node) == "Reshape" or _resizes_each(editor, node)) and holds_samples(node.inputs[0]):
        return {(name, at == 0) for at, name in enumerate(node.inputs) if name}
    axes = axes_behind(editor, node, 0)
    if axes is None or any(axes):
        return None
    reads = {(name, axis == 0) for name, axis in zip(node.inputs, axes) if name}
    return reads if len(reads) == len(dict(reads)) else None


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


def _around(graph: StaticGraph, nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The other nodes: those that don't depend on these, and those that do."""
    taken, later = set(nodes), {node.outputs[0] for node in nodes}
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


def _bytes(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize
