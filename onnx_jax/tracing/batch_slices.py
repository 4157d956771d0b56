"""Takes a large batch through a network's layers a few samples at a time, on CPU.

Their values then stay in the processor's cache, and no call has to page in fresh memory.
"""

import math

import jax
import numpy as np

from onnx_jax.graph import Node
from onnx_jax.kernels.target import target
from onnx_jax.rewrites.attention import ATTENTION
from onnx_jax.rewrites.editor import is_layer, kind
from onnx_jax.specs import StaticGraph
from onnx_jax.tracing.slice_loops import Batch, rerun_in_slices, run_in_slices
from onnx_jax.tracing.slice_regions import bytes_of, region_from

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
    largest = max((bytes_of(graph, node.outputs[0]) for node in layers), default=0)
    return max(1, _limit(layers) // largest) if largest >= _FEWEST_BYTES else None


def in_batch_slices(graph: StaticGraph) -> StaticGraph:
    layers = _layers(graph)
    if not (batches := _batches(graph, layers)):
        return graph
    data = {node.inputs[0] for node in layers}
    transposes = (n for n in graph.nodes if kind(n) == "Transpose" and n.outputs[0] in data)
    starts, barred = {*layers, *transposes}, _wide_head(graph, layers)
    regions = (region_from(graph, starts, batch, barred) for batch in batches)
    region = max(regions, key=lambda region: len(region.nodes))
    if region.largest <= (limit := _limit(layers)):
        return graph
    steps = region.steps_for(limit)
    if not target().derivatives:
        return region.while_above(_SMALLEST_BYTES).as_loop(run_in_slices, steps)
    nodes = _worth_rerunning(graph, region.nodes, steps)
    return region._replace(nodes=nodes).as_loop(rerun_in_slices, steps)


def _batches(graph: StaticGraph, layers: list[Node]) -> list[Batch]:
    """The first layer's rows, and attention's samples: GPT-2's layers see only a list of tokens."""
    attentions = [node for node in graph.nodes if node.operator is ATTENTION]
    firsts = [*layers[:1], *attentions[:1]] if layers else []
    sizes = dict.fromkeys(graph.specs[node.outputs[0]].shape[0] for node in firsts)
    return [Batch(size) for size in sizes if not jax.export.is_symbolic_dim(size) and size > 1]


def _wide_head(graph: StaticGraph, layers: list[Node]) -> list[Node]:
    """A last product, such as a vocabulary's, that would make slices too small for the others."""
    *others, head = (bytes_of(graph, node.outputs[0]) for node in layers)
    is_wide = kind(layers[-1]) == "MatMul" and head > 4 * max(others, default=head)
    is_returned = any(bytes_of(graph, name) >= head for name in graph.outputs)
    return layers[-1:] if is_wide and is_returned else []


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
    if not target().loops_over_rows:
        return []
    varying = (n for n in graph.nodes if is_layer(n) and n.outputs[0] not in graph.fixed)
    return [node for node in varying if graph.specs[node.outputs[0]].ndim >= 2]


def _limit(layers: list[Node]) -> int:
    has_images = sum(node.operator.channels_last for node in layers) > len(layers) / 2
    return _IMAGE_BYTES if has_images else _ROW_BYTES
