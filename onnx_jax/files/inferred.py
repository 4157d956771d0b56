"""The types and shapes of a file's inner values, as far as they are known without running it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import onnx
from onnx import shape_inference

from onnx_jax.files.declarations import read_type
from onnx_jax.files.names import text
from onnx_jax.graph import ValueInfo


def value_types(skeleton: bytes) -> dict[str, ValueInfo]:
    """Inference comes first: files keep stale notes, such as the batch size they were traced at."""
    model = onnx.load_model_from_string(skeleton)
    declared = _types(model.graph)
    del model.graph.value_info[:]
    with suppress(shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = shape_inference.infer_shapes(model, data_prop=True)
    inferred = _types(model.graph).items()
    return dict(inferred) | declared | {n: x for n, x in inferred if x.shape is not None}


def main_values(skeleton: bytes) -> set[str]:
    """The names in the file's main graph, which leaves out those inside its functions."""
    graph = onnx.load_model_from_string(skeleton).graph
    stored = (*graph.initializer, *(tensor.values for tensor in graph.sparse_initializer))
    given = [each.name for each in graph.input] + [tensor.name for tensor in stored]
    made = (name for node in graph.node for name in node.output if name)
    return set(map(text, (*given, *made)))


def _types(main: onnx.GraphProto) -> dict[str, ValueInfo]:
    graphs = reversed(list(_graphs(main)))  # The main graph wins a name that is used twice.
    values = (each for graph in graphs for each in (*graph.value_info, *graph.output, *graph.input))
    infos = (_unnamed(read_type(each.name, each.type)) for each in values)
    return {info.name: info for info in infos}


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _graphs(attribute.g)


def _unnamed(info: ValueInfo) -> ValueInfo:
    """Without the names that inference makes up for sizes that it doesn't know."""
    sizes = (None if str(size).startswith("unk__") else size for size in info.shape or ())
    return replace(info, shape=info.shape and tuple(sizes))
