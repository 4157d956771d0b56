"""A model file, read: its graph, its declarations and its tensors."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import onnx

from onnx_jax import limits
from onnx_jax.errors import ModelError, RunError
from onnx_jax.files.declarations import read_type
from onnx_jax.files.names import domain_of, text
from onnx_jax.files.parser import Parser
from onnx_jax.files.sources import Source, open_source
from onnx_jax.graph import Graph, ValueInfo
from onnx_jax.ops.values import stays_on_host

_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


@dataclass(frozen=True, eq=False)
class ModelFile:
    """Everything in a file but the data of its tensors."""

    skeleton: bytes
    """The message without its large tensors' data. `save` and pickles start from it."""
    graph: Graph
    inputs: Mapping[str, ValueInfo]
    """The declared inputs, those with an initializer as their default included."""
    outputs: tuple[ValueInfo, ...]
    initializers: frozenset[str]
    literals: frozenset[str]
    producer: str
    opsets: Mapping[str, int]


def read(source: Source, replaced: Iterable[str] = ()) -> tuple[ModelFile, dict[str, Any]]:
    """The file and its tensors by name: NumPy arrays if small or strings, or else on the device."""
    with ExitStack() as closing:
        model, storage = open_source(source, closing)
        if not model.HasField("graph"):
            raise ModelError("this is not an ONNX model: it has no graph.")
        parser = Parser(model, storage, replaced)
        storage.check_external(parser.tensors.values())
        tensors = {name: placed(storage.read(each, name)) for name, each in parser.tensors.items()}
        for name, tensor in parser.tensors.items():
            if name in parser.literals or isinstance(tensor, onnx.SparseTensorProto):
                storage.embed(tensor)
            elif tensor.data_location or tensors[name].size > 64:
                for field in (*_DATA_FIELDS, "external_data", "data_location"):
                    tensor.ClearField(field)  # type: ignore[arg-type]
    return _describe(model, parser), tensors


def reopen(skeleton: bytes, replaced: Iterable[str] = ()) -> ModelFile:
    model = onnx.load_model_from_string(skeleton)
    return _describe(model, Parser(model, replaced=replaced))


def _describe(model: onnx.ModelProto, parser: Parser) -> ModelFile:
    return ModelFile(
        skeleton=model.SerializeToString(),
        graph=parser.graph,
        inputs={text(each.name): read_type(each.name, each.type) for each in model.graph.input},
        outputs=tuple(read_type(each.name, each.type) for each in model.graph.output),
        initializers=frozenset(parser.initializers),
        literals=frozenset(parser.literals),
        producer=text(model.producer_name),
        opsets={domain_of(each.domain) or "ai.onnx": each.version for each in model.opset_import},
    )


def placed(array: np.ndarray) -> Any:
    return array if array.size <= limits.KNOWN_SIZE or stays_on_host(array) else to_device(array)


def to_device(array: Any) -> jax.Array:
    """A real array with all its bits, even where x64 is off or a transformation is running."""
    with jax.enable_x64(True), jax.core.eval_context():
        try:
            return jax.device_put(array)
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            raise RunError.of(error) from error
