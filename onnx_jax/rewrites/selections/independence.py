"""Tells whether a node keeps selected rows apart, so that it may run on all rows instead."""

import numpy as np

from onnx_jax.graph import Node
from onnx_jax.rewrites.editor import argument, kind
from onnx_jax.rewrites.selections.forms import COUNT, Form, Found, Rows, Selection, Sizes
from onnx_jax.specs import StaticGraph

_BY_AXIS = {"Softmax", "LogSoftmax", "CumSum", "Gather", "GatherElements", "Concat"}
_BY_AXES = {"Slice", "Squeeze", "Unsqueeze", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}


def resulting_form(graph: StaticGraph, node: Node, found: Found) -> Form | None:
    """What the result is, if the node treats each row on its own."""
    rank = broadcast_rank(graph, found)
    inputs = [(name, each) for name, each in zip(node.inputs, found) if name]
    fits = (_broadcasts(graph, name, each, rank) for name, each in inputs)
    match kind(node), found:
        case "Range", [None, Sizes(), None]:
            start, step = (np.ravel(graph.known.get(name, ())) for name in node.inputs[::2])
            return "numbers" if (start.tolist(), step.tolist()) == ([0], [1]) else None
        case "ConstantOfShape", [Sizes() as sizes] if _starts_with_count(sizes):
            return "rows"
        case "Expand", [None | Rows("rows" | "numbers") as rows, Sizes() as sizes]:
            if _starts_with_count(sizes) and sizes.values.size == rank and next(fits):
                return rows.form if rows else "rows"
        case "Reshape", [Rows("rows" | "numbers" as form), Sizes() as sizes]:
            return form if _starts_with_count(sizes) else None
        case "ScatterND", [Rows("rows"), Rows("indices", _, indices), Rows("rows")]:
            return "rows" if indices in graph.fixed else None
        case _ if node.operator.elementwise and not node.operator.random:
            if all(isinstance(each, Rows | None) for each in found) and all(fits):
                return "rows" if all(each.form == "rows" for each in found if each) else "opaque"
        case _, [Rows() as first, *_] if _spares_first_axis(graph, node, first):
            return _along_other_axes(graph, node, first, [each for _, each in inputs[1:]])
    return None


def broadcast_rank(graph: StaticGraph, found: Found) -> int:
    ranks = [graph.specs[each.dense].ndim for each in found if isinstance(each, Rows)]
    return max(ranks + [each.values.size for each in found if isinstance(each, Sizes)], default=0)


def _broadcasts(graph: StaticGraph, name: str, selection: Selection | None, rank: int) -> bool:
    """Whether the value has the rows on its first axis, or else is the same for all of them."""
    if isinstance(selection, Rows):
        return bool(graph.specs[selection.dense].ndim == rank)
    shape = graph.specs[name].shape
    return len(shape) - (shape[:1] == (1,)) < rank


def _starts_with_count(sizes: Sizes) -> bool:
    return np.flatnonzero(sizes.values == COUNT).tolist() == [0]


def _spares_first_axis(graph: StaticGraph, node: Node, first: Rows) -> bool:
    def named(parameter: str) -> list[int]:
        value = argument(node, parameter, graph.known)
        return [] if value is None else np.ravel(value).tolist()

    what, shape = kind(node), graph.specs[first.dense].shape
    rank = len(shape)
    if what == "Pad":
        pads = named("pads")
        return len(node.inputs) < 4 and len(pads) == 2 * rank and pads[0] == pads[rank] == 0
    if what == "Reshape":
        rows, *others = named("shape") or [0]
        return rows == -1 and min(others, default=1) > 0 and np.prod(others) == np.prod(shape[1:])
    axes = named("axis") if what in _BY_AXIS else named("axes") if what in _BY_AXES else []
    rank += len(axes) if what == "Unsqueeze" else 0
    return bool(axes) and all(axis % rank for axis in axes)


def _along_other_axes(graph: StaticGraph, node: Node, first: Rows, others: Found) -> Form | None:
    what, shape = kind(node), graph.specs[first.dense].shape
    wanted = "rows" if what in ("Concat", "GatherElements") else None
    if any((each and each.form) != wanted for each in others):
        return None
    if first.form != "numbers":
        return "rows" if first.form == "rows" else None
    if what == "Concat" and node.attributes.get("axis") in (-1, len(shape) - 1) and shape[-1] == 1:
        return "indices"
    return "numbers" if what in ("Reshape", "Squeeze", "Unsqueeze") else None
