"""Follows shape arithmetic in which the number of selected rows only moves about."""

import math

import numpy as np
from onnx import TensorProto

from onnx_jax.calls import call
from onnx_jax.graph import Node
from onnx_jax.ops.values import is_small, is_symbolic
from onnx_jax.rewrites.editor import kind
from onnx_jax.rewrites.selections.forms import COUNT, Found, Places, Rows, Sizes
from onnx_jax.specs import StaticGraph


def resulting_sizes(graph: StaticGraph, node: Node, found: Found) -> np.ndarray | None:
    part = slice(node.attributes.get("start"), node.attributes.get("end"))
    match kind(node), found:
        case "Shape", [Places("coordinates", _, shape)]:
            return np.array([COUNT, len(shape)], np.int64)[part]
        case "Shape", [Rows(dense=name)] if is_small(row := graph.specs[name].shape[1:], math.inf):
            return np.array([COUNT, *row], np.int64)[part]
    given = {name: x.values for name, x in zip(node.inputs, found) if isinstance(x, Sizes)}
    others = {name: graph.known[name] for name in node.reads if name in graph.known}
    if not given or set(node.reads) - {*given, *others} or any(map(is_symbolic, others.values())):
        return None
    match kind(node):
        case "Cast":
            is_exact = node.attributes["to"] == TensorProto.INT64
        case "Equal":  # Exporters compare sizes with -1.
            is_exact = bool(others) and all(np.all(x < 0) for x in others.values())
        case "Gather" | "Slice" | "Squeeze" | "Unsqueeze":
            is_exact = not any(found[1:])
        case what:
            is_exact = what in ("Shape", "Concat", "Where")
    if not is_exact or len({each.mask for each in found if each}) > 1:
        return None
    return np.asarray(call(node, given | others, traced=False)[node.outputs[0]])
