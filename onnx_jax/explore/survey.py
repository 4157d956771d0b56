"""Reads a model for inspection, even one that can't run."""

from dataclasses import replace
from typing import Any

from onnx_jax.blueprint import Options
from onnx_jax.explore.summary import Summary
from onnx_jax.explore.text import operator_name
from onnx_jax.files.model_file import read
from onnx_jax.files.sources import Source
from onnx_jax.graph import Graph
from onnx_jax.loading import build
from onnx_jax.tracing.linking import attach_operators, unsupported


def survey(source: Source) -> Summary:
    """The summary of the model, loaded with stand-ins for the operators that are missing."""
    file, tensors = read(source)
    graph = attach_operators(file.graph, {})
    stand_ins = {}
    for node in graph.walk():
        alone = replace(node, attributes=dict.fromkeys(node.attributes))  # Without its subgraphs.
        if unsupported(Graph((alone,), (), ())):
            stand_ins[operator_name(node)] = _stand_in
    options = Options(None, None, "float32", True, stand_ins)
    return Summary(build(file, tensors, options)._blueprint, unsupported(graph))


def _stand_in(*inputs: Any, **attributes: Any) -> None:
    raise NotImplementedError("this operator is missing")
