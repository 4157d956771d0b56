"""What an exporter has left in a file about where its tensors come from."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import onnx

from onnx_jax.files.names import domain_of, text

_TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_TORCH_LITERAL = re.compile(r"/Constant(_\d+)?_output_0$")
_TORCH_COMPUTED = re.compile(r"onnx::|/|\d+$")
_PADDLE_PARAMETER = re.compile(r"\.[wb]_\d+$")


class Provenance(NamedTuple):
    trained: Mapping[str, bool]
    """Whether the original network trained a tensor, for those of which the file tells."""
    identities: Mapping[str, str]
    """The input of each Identity node of the main graph, by its output."""


def read_provenance(skeleton: bytes) -> Provenance:
    model = onnx.load_model_from_string(skeleton)
    kinds = {
        text(value.name): entry.value == "PARAMETER"
        for value in model.graph.value_info
        for entry in value.metadata_props
        if entry.key == _TORCH_KIND
    }
    if kinds:  # PyTorch's dynamo exporter, for which an Identity is just another use.
        return Provenance(kinds, {})
    identities = {text(n.output[0]): text(n.input[0]) for n in nodes_of(model.graph, "Identity")}
    return Provenance(dict(_trained_by_name(model, identities)), identities)


def nodes_of(graph: onnx.GraphProto, op_type: str) -> list[onnx.NodeProto]:
    return [n for n in graph.node if n.op_type == op_type and not domain_of(n.domain)]


def _trained_by_name(model: onnx.ModelProto, copies: Iterable[str]) -> Iterator[tuple[str, bool]]:
    initializers = [text(tensor.name) for tensor in model.graph.initializer]
    constants = [text(node.output[0]) for node in nodes_of(model.graph, "Constant")]
    yield from ((n, True) for n in (*initializers, *constants) if _PADDLE_PARAMETER.search(n))
    # TorchScript writes the numbers of the code as nodes, and a module's own as initializers.
    if model.producer_name == "pytorch" and initializers:
        yield from ((name, False) for name in constants if _TORCH_LITERAL.search(name))
        if constants:  # An optimiser leaves none, and gives initializers names of its own.
            yield from ((n, True) for n in (*initializers, *copies) if not _TORCH_COMPUTED.match(n))
