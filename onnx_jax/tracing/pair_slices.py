"""Makes and reduces all pairs of two sets a few rows at a time, on CPU.

All distances between points, or a mixture's densities, then never fill more than the cache.
"""

from onnx_jax.graph import Node
from onnx_jax.kernels.target import target
from onnx_jax.rewrites.attention import ATTENTION
from onnx_jax.rewrites.editor import is_layer
from onnx_jax.specs import StaticGraph
from onnx_jax.tracing.slice_loops import Batch, rerun_in_slices
from onnx_jax.tracing.slice_regions import bytes_of, region_from

_SLICE_BYTES = 2 * 2**20

_FEWEST_BYTES, _LEAST_GROWTH = 8 * 2**20, 8
"""Of a result that counts as all pairs, and its size over that of its larger operand."""


def in_pair_slices(graph: StaticGraph) -> StaticGraph:
    if not target().loops_over_rows:
        return graph
    pairings = [node for node in graph.nodes if _is_pairing(graph, node)]
    layers = {node for node in graph.nodes if is_layer(node) or node.operator is ATTENTION}
    while pairings:
        batch = _rows(graph, pairings[0])
        starts = {node for node in pairings if _rows(graph, node) == batch}
        region = region_from(graph, starts, batch, barred=layers).while_above(_FEWEST_BYTES)
        written = sum(bytes_of(graph, name) for name in region.outputs)
        if 0 < written <= region.largest / 2:
            graph = region.as_loop(rerun_in_slices, region.steps_for(_SLICE_BYTES))
        done = {pairings[0], *region.nodes}
        pairings = [node for node in pairings if node not in done]
    return graph


def _is_pairing(graph: StaticGraph, node: Node) -> bool:
    if not node.operator.elementwise or node.outputs[0] in graph.fixed:
        return False
    size, operands = bytes_of(graph, node.outputs[0]), (bytes_of(graph, n) for n in node.inputs)
    return size >= _FEWEST_BYTES and size >= _LEAST_GROWTH * max(operands)


def _rows(graph: StaticGraph, node: Node) -> Batch:
    shape = graph.specs[node.outputs[0]].shape
    return next(Batch(size, axis) for axis, size in enumerate(shape) if size > 1)
