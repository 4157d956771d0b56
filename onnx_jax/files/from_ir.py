"""An `onnx_ir.Model` as a message, with what its own serialiser loses."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnx_jax.errors import InputError, ModelError
from onnx_jax.files.external import DataFiles
from onnx_jax.files.tensors import Storage


def from_ir(source: object, closing: ExitStack) -> tuple[onnx.ModelProto, Storage]:
    if not isinstance(source, ir.Model):
        raise InputError(
            f"can't load a {type(source).__name__}. Pass a path, bytes, an open file, "
            "an onnx.ModelProto, an onnx_ir.Model or 'hf://owner/repo/path.onnx'."
        )
    model = _serialized(source)
    bodies = [(source.graph, model.graph), *zip(source.functions.values(), model.functions)]
    storages: dict[Path, Storage] = {}
    for part, proto in (pair for body in bodies for pair in _pairs(*body)):
        if isinstance(part, ir.Node):
            # Trailing outputs with no name are dropped, but they select BatchNormalization's mode.
            proto.output.extend([""] * (len(part.outputs) - len(proto.output)))
        elif isinstance(part, ir.ExternalTensor):
            folder = Path(part.base_dir).absolute()
            storage = storages.setdefault(folder, Storage(DataFiles(folder, closing)))
            if folder != next(iter(storages)):  # A model that was merged from several.
                storage.embed(proto)
    return model, next(iter(storages.values()), Storage())


def _serialized(source: ir.Model) -> onnx.ModelProto:
    """Serialising renames each initializer's tensor after its value, which is undone here."""
    graphs = [*source.graphs(), *(g for f in source.functions.values() for g in f.subgraphs())]
    tensors = [value.const_value for graph in graphs for value in graph.initializers.values()]
    names = [(tensor, tensor.name) for tensor in tensors if tensor is not None]
    try:
        return ir.to_proto(source)
    except ir.serde.SerdeError as error:
        raise ModelError(f"the onnx_ir.Model can't be serialised: {error.__cause__!r}") from error
    finally:
        for tensor, name in names:
            if tensor.name != name:
                tensor.name = name


def _pairs(body: Any, proto: Any) -> Iterator[tuple[Any, Any]]:
    """Each node and tensor of a graph or function, with the message that it became."""
    for tensor in getattr(proto, "initializer", ()):
        yield body.initializers[tensor.name].const_value, tensor
    for node, node_proto in zip(body, proto.node):
        yield node, node_proto
        for attribute, attribute_proto in zip(node.attributes.values(), node_proto.attribute):
            if attribute_proto.HasField("t"):
                yield attribute.value, attribute_proto.t
            elif attribute_proto.HasField("g"):
                yield from _pairs(attribute.value, attribute_proto.g)
