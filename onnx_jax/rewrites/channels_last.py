"""Keeps data channels-last from each convolution on, as far as the nodes after it allow.

A node that is moved leaves behind a Transpose back to its old output. Where every reader has been
moved too, nothing reads that Transpose and it is dropped.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from onnx_jax.graph import Node
from onnx_jax.ops.values import ints, sizes_array
from onnx_jax.rewrites.editor import Editor, is_added, kind
from onnx_jax.specs import TensorSpec

_ALONG_ONE_AXIS = ("Concat", "Split", "Softmax", "LogSoftmax")


def to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def move_channels_last(editor: Editor, node: Node) -> bool:
    if kind(node).startswith("Reduce") and not node.attributes.get("keepdims", 1):
        return _reduce_and_drop_axes(editor, node)
    output = editor.graph.specs.get(node.outputs[0])
    if not isinstance(output, TensorSpec) or output.ndim < 3 or node.subgraphs:
        return False
    rank, operator = output.ndim, node.operator
    if tokens := _tokens_behind(editor, node):
        shape = tuple(output.shape[axis] for axis in to_last(rank))
        image = editor.add("Reshape", tokens, shape=shape, allowzero=1)
        editor.add("Transpose", image, output=node.outputs[0], perm=to_first(rank))
        return True
    arrived = [at for at, name in enumerate(node.inputs) if _was_moved(editor, name, rank)]
    if not arrived and not operator.channels_last:
        return False
    data: list[int] = [0]
    changes: dict[str, Any] = {}
    if operator.elementwise:
        data = [at for at, n in enumerate(node.inputs) if n and set(editor.spec(n).shape) - {1}]
    elif (
        editor.graph.specs.get(node.inputs[0]) is None
        or getattr(editor.spec(node.inputs[0]), "ndim", 0) != rank
    ):
        return False
    elif "channel_axis" in operator.parameters and (operator.channels_last or 0 in arrived):
        changes = {"channel_axis": -1}
    elif kind(node) in _ALONG_ONE_AXIS and (node.version >= 13 or "Softmax" not in node.op_type):
        data = list(range(len(node.inputs))) if node.op_type == "Concat" else [0]
        changes = {
            "axis": to_first(rank)[node.attributes.get("axis", int(node.op_type == "Concat"))]
        }
    elif 0 in arrived and (moved := _with_moved_axes(editor, node, rank)):
        node = moved
    else:
        return False

    inputs = [_last(editor, n, rank) if at in data else n for at, n in enumerate(node.inputs)]
    results = node.outputs if kind(node) == "Split" or operator.elementwise else node.outputs[:1]
    renamed = {name: editor.fresh_name() for name in results if name}
    outputs = tuple(renamed.get(name, name) for name in node.outputs)
    attributes = {**node.attributes, **changes}
    editor.add_node(replace(node, inputs=tuple(inputs), outputs=outputs, attributes=attributes))
    for name, last in renamed.items():
        editor.add("Transpose", last, output=name, perm=to_first(rank))
    return True


def _reduce_and_drop_axes(editor: Editor, node: Node) -> bool:
    """Only the small result is transposed back."""
    data, output = node.inputs[0], node.outputs[0]
    rank = editor.spec(data).ndim
    if not (_was_moved(editor, data, rank) and (moved := _with_moved_axes(editor, node, rank))):
        return False
    inputs, last = (_last(editor, data, rank), *moved.inputs[1:]), editor.fresh_name()
    attributes = {**moved.attributes, "keepdims": 1}
    editor.add_node(replace(moved, inputs=inputs, outputs=(last,), attributes=attributes))
    first = editor.add("Transpose", last, perm=to_first(rank))
    editor.add("Reshape", first, output=output, shape=editor.spec(output).shape, allowzero=1)
    return True


def _tokens_behind(editor: Editor, node: Node) -> str | None:
    """The (batch, tokens, channels) that the node lays out as an image, as a transformer does."""
    if kind(node) != "Reshape" or not (source := editor.source(node.inputs[0], "Transpose")):
        return None
    before, after = (editor.spec(name).shape for name in (node.inputs[0], node.outputs[0]))
    is_image = len(after) > 3 and after[:2] == before[:2]
    return source.inputs[0] if is_image and source.attributes.get("perm") == to_first(3) else None


def _was_moved(editor: Editor, name: str, rank: int) -> bool:
    """Whether the value is one of the Transposes left behind. The file's own have their reasons."""
    node = editor.source(name, "Transpose")
    return node is not None and is_added(node) and node.attributes["perm"] == to_first(rank)


def _last(editor: Editor, name: str, rank: int) -> str:
    node = editor.source(name, "Transpose")
    if node and node.attributes.get("perm") == to_first(rank):
        return node.inputs[0]
    shape = editor.spec(name).shape
    if len(shape) < rank:
        name = editor.add("Reshape", name, shape=(1,) * (rank - len(shape)) + shape, allowzero=1)
    return editor.add("Transpose", name, perm=to_last(rank))


def _with_moved_axes(editor: Editor, node: Node, rank: int) -> Node | None:
    """A Slice, a Pad or a reduction, naming the axes that channels-last data has."""
    reduces = kind(node).startswith("Reduce")
    if not reduces and (
        kind(node) not in ("Slice", "Pad") or (node.version == 1 and kind(node) == "Pad")
    ):
        return None
    axes = editor.argument(node, "axes")
    if axes is None and node.op_type == "Pad":
        pads = np.array(ints(editor.argument(node, "pads")), object).reshape(2, rank)
        return _with_argument(editor, node, "pads", pads[:, to_last(rank)].ravel().tolist())
    if axes is None and node.op_type == "Slice":
        axes = range(len(editor.argument(node, "starts")))
    if axes is None:
        return None
    return _with_argument(editor, node, "axes", [to_first(rank)[axis] for axis in ints(axes)])


def _with_argument(editor: Editor, node: Node, parameter: str, values: list[int]) -> Node:
    position = list(node.operator.parameters).index(parameter)
    if position >= len(node.inputs):
        return replace(node, attributes={**node.attributes, parameter: tuple(values)})
    inputs = (
        *node.inputs[:position],
        editor.constant(sizes_array(values)),
        *node.inputs[position + 1 :],
    )
    return replace(node, inputs=inputs, type_rules=())
