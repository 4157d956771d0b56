"""What an exporter has left in a file about where its tensors come from."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx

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
    identities = {node.output[0]: node.input[0] for node in nodes_of(model.graph, "Identity")}
    return Provenance(dict(_trained(model, identities)), identities)


def nodes_of(graph: onnx.GraphProto, op_type: str) -> list[onnx.NodeProto]:
    return [n for n in graph.node if n.op_type == op_type and n.domain in ("", "ai.onnx")]


def _trained(model: onnx.ModelProto, identities: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    graph = model.graph
    initializers = [tensor.name for tensor in graph.initializer]
    constants = [node.output[0] for node in nodes_of(graph, "Constant")]
    yield from ((n, True) for n in (*initializers, *constants) if _PADDLE_PARAMETER.search(n))
    kinds = {
        value.name: entry.value == "PARAMETER"
        for value in graph.value_info
        for entry in value.metadata_props
        if entry.key == _TORCH_KIND
    }
    yield from kinds.items()
    if model.producer_name == "pytorch" and initializers:
        # TorchScript writes the numbers of the code as nodes, and a module's own as initializers.
        yield from ((name, False) for name in constants if _TORCH_LITERAL.search(name))
        if constants and not kinds:  # An optimiser leaves no Constant, and names of its own.
            own = (*initializers, *identities)
            yield from ((name, True) for name in own if not _TORCH_COMPUTED.match(name))
