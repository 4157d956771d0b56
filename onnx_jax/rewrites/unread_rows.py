"""Skips rows that nothing reads, such as all but the class token in a transformer's last layer."""

from dataclasses import replace
from typing import NamedTuple

import jax

from onnx_jax.graph import Node
from onnx_jax.ops.values import ints
from onnx_jax.rewrites.attention import ATTENTION
from onnx_jax.rewrites.editor import Editor, kind
from onnx_jax.specs import TensorSpec


class Row(NamedTuple):
    axis: int
    at: int


def skip_unread_rows(editor: Editor) -> None:
    # Backwards: the one row of each value that its readers need, or None if they need more.
    wanted: dict[str, Row | None] = dict.fromkeys(editor.graph.outputs)
    narrowed: dict[Node, list[Row | None]] = {}
    for node in reversed(editor.graph.nodes):
        row = wanted.get(node.outputs[0]) if len(node.outputs) == 1 else None
        rows = _rows_behind(editor, node, row) if row else None
        if rows:
            narrowed[node] = rows
        rows = rows or [_picked_row(editor, node)]
        needs = zip(node.inputs, rows + [None] * len(node.inputs))
        for name, need in dict.fromkeys(node.reads).items() if node.subgraphs else needs:
            wanted[name] = need if wanted.get(name, need) == need else None

    narrow: dict[str, str] = {}

    def only(name: str, row: Row | None) -> str:
        if row is None or name in narrow:
            return narrow.get(name, name)
        return editor.add("Slice", name, starts=(row.at,), ends=(row.at + 1,), axes=(row.axis,))

    def rule(editor: Editor, node: Node) -> bool:
        output = node.outputs[0]
        if node in narrowed:
            inputs = tuple(map(only, node.inputs, narrowed[node] + [None] * len(node.inputs)))
            narrow[output] = editor.fresh_name()
            if kind(node) == "Reshape":
                shape = list(editor.spec(output).shape)
                shape[wanted[output].axis] = 1  # type: ignore[union-attr]
                editor.add(
                    "Reshape", inputs[0], output=narrow[output], shape=tuple(shape), allowzero=1
                )
            else:
                editor.add_node(replace(node, inputs=inputs, outputs=(narrow[output],)))
            return True
        if node.inputs and node.inputs[0] in narrow:
            shape = editor.spec(output).shape  # type: ignore[assignment]
            editor.add("Reshape", narrow[node.inputs[0]], output=output, shape=shape, allowzero=1)
            return True
        return False

    if narrowed:
        editor.apply(rule)


def _picked_row(editor: Editor, node: Node) -> Row | None:
    """The row that a Gather or a Slice takes, if that is all that it does."""
    if kind(node) not in ("Gather", "Slice"):
        return None
    before, after = editor.spec(node.inputs[0]).shape, editor.spec(node.outputs[0]).shape
    if kind(node) == "Gather":
        axis, at = node.attributes["axis"], editor.number(node.inputs[1])
    else:
        starts, axes = ints(editor.argument(node, "starts")), editor.argument(node, "axes")
        axis = 0 if axes is None or len(starts) != 1 else ints(axes)[0]
        at = starts[0] if len(starts) == 1 and after[axis] == 1 else None
    size = before[axis]
    if at is None or jax.export.is_symbolic_dim(size) or size < 2 or not -size <= at < size:
        return None
    return Row(axis % len(before), int(at) % size)


def _rows_behind(editor: Editor, node: Node, row: Row) -> list[Row | None] | None:
    """The rows of its inputs from which the node makes this row, if it works row by row."""
    shape = editor.spec(node.outputs[0]).shape
    specs = [editor.graph.specs.get(name) for name in node.inputs]
    if not all(isinstance(spec, TensorSpec) for spec, name in zip(specs, node.inputs) if name):
        return None

    def broadcast(position: int) -> Row | None:
        sizes = getattr(specs[position], "shape", ())
        axis = row.axis - len(shape) + len(sizes)
        return Row(axis, row.at) if axis >= 0 and sizes[axis] != 1 else None

    if node.operator.elementwise and not node.operator.random:
        return [broadcast(position) for position in range(len(specs))]
    if node.operator is ATTENTION and row.axis == len(shape) - 2:
        return [row, None, None, broadcast(3)]
    match kind(node):
        case "MatMul" if row.axis < len(shape) - 1 and editor.spec(node.inputs[1]).ndim == 2:
            return [row]
        case "LayerNormalization" if row.axis < node.attributes["axis"] % len(shape):
            return [broadcast(position) for position in range(len(specs))]
        case "Transpose" if node.attributes.get("perm"):
            return [Row(node.attributes["perm"][row.axis], row.at)]
        case "Reshape" if (
            editor.spec(node.inputs[0]).shape[: row.axis + 1] == shape[: row.axis + 1]
        ):
            return [row]
    return None
