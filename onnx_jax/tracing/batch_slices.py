"""Takes a large batch through a network's convolutions a few samples at a time, on CPU.

Their values then stay in the processor's cache, and no call has to page in fresh memory.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax import Array, lax

from onnx_jax.calls import call
from onnx_jax.graph import Node
from onnx_jax.kernels.target import target
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.editor import kind
from onnx_jax.rewrites.fences import FENCE
from onnx_jax.specs import StaticGraph, TensorSpec, is_small
from onnx_jax.tracing.split import Recipes, Trace

_SLICE_BYTES = 7 * 2**20
"""Of the largest value in a slice."""

_SMALLEST_BYTES = 4 * 2**20
"""Once values are smaller for the whole batch, reading the filters once matters more."""

_PER_SAMPLE = {"MaxPool", "AveragePool", "InstanceNormalization", "LRN"}


def in_batch_slices(graph: StaticGraph) -> StaticGraph:
    first = next((node for node in graph.nodes if node.operator.channels_last), None)
    if not first or target().platform != "cpu" or jax.device_count() > 1:
        return graph
    if target().derivatives:  # These keep every layer's values anyway.
        return graph
    source = first.inputs[0]
    batch = graph.specs[source].shape[0]
    if not is_small(graph.specs[source].shape, math.inf) or batch < 2 or source in graph.fixed:
        return graph

    inside, nodes = {source}, []
    for node in graph.nodes:
        varying = [name for name in node.reads if name not in graph.fixed]
        if varying and inside.issuperset(varying) and _is_per_sample(node, graph, batch):
            inside.add(node.outputs[0])
            nodes.append(node)
    sizes = [_bytes(graph.specs[node.outputs[0]]) for node in nodes]
    if max(sizes, default=0) <= _SLICE_BYTES:
        return graph
    nodes = nodes[: max(at for at, size in enumerate(sizes) if size >= _SMALLEST_BYTES) + 1]
    fitting = max(1, batch * _SLICE_BYTES // max(sizes))
    rows = max(n for n in range(1, fitting + 1) if batch % n == 0)

    taken = set(nodes)
    rest = [node for node in graph.nodes if node not in taken]
    read = {*graph.outputs, *(name for node in rest for name in node.reads)}
    outputs = tuple(node.outputs[0] for node in nodes if node.outputs[0] in read)
    part = StaticGraph(tuple(nodes), outputs, known=graph.known)
    inputs = (source, *(name for name in part.arguments if name != source))
    operator = Operator(partial(_mapped, part, inputs, rows))
    mapped = Node("Slices", inputs, outputs, name="batch slices", linked=operator)
    # What is fixed comes first, since the mapped node may read any of it.
    start = graph.nodes.index(nodes[0])
    early = {
        *graph.nodes[:start],
        *(n for n in rest if graph.fixed.issuperset(filter(None, n.outputs))),
    }
    ordered = (*(n for n in rest if n in early), mapped, *(n for n in rest if n not in early))
    return replace(graph, nodes=ordered)


def _is_per_sample(node: Node, graph: StaticGraph, batch: int) -> bool:
    result = graph.specs.get(node.outputs[0])
    if len(node.outputs) > 1 or not isinstance(result, TensorSpec) or result.shape[:1] != (batch,):
        return False
    if node.operator.random:
        return False
    if node.operator.elementwise or kind(node) == "Concat":
        shapes = ((name in graph.fixed, graph.specs[name].shape) for name in node.reads)
        spans = (
            (fixed, len(shape) == result.ndim and shape[0] == batch) for fixed, shape in shapes
        )
        along_batch = kind(node) == "Concat" and node.attributes.get("axis", 1) % result.ndim == 0
        return not along_batch and all(fixed != spans_batch for fixed, spans_batch in spans)
    is_layer = node.operator.channels_last or kind(node) in _PER_SAMPLE
    only_data_varies = graph.fixed.issuperset(filter(None, node.inputs[1:]))
    return node.operator is FENCE or (is_layer and only_data_varies)


def _bytes(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def _mapped(
    part: StaticGraph, names: tuple[str, ...], rows: int, x: Array, *weights: Array
) -> tuple[Array, ...]:
    def run(*arguments: Any) -> list[Array]:
        values: dict[str, Any] = part.known | dict(zip(names, arguments))
        for node in part.nodes:
            values |= call(node, values)
        return [values[name] for name in part.outputs]

    # What the kernels compute from weights is done outside the loop, where `prepare` finds it.
    trace = Trace(jax.make_jaxpr(run)(x[:rows], *weights))
    data, *stored = trace.jaxpr.invars[-1 - len(weights) :]
    ready = list(trace.preparable(dict(zip(stored, names[1:])), Recipes()))
    step = trace.function([*ready, data], trace.jaxpr.outvars)
    prepared = trace.function(stored, ready)(*weights)
    results = lax.map(partial(step, *prepared), x.reshape(-1, rows, *x.shape[1:]))
    return tuple(y.reshape(-1, *y.shape[2:]) for y in results)
