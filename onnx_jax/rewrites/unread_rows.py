"""Skips rows that nothing reads, such as all but the class token in a transformer's last layer."""

from dataclasses import replace
from typing import NamedTuple

import jax

from onnx_jax.graph import Node
from onnx_jax.ops.values import ints
from onnx_jax.rewrites.axes import axes_behind
from onnx_jax.rewrites.editor import Editor, kind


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
            inputs = tuple(map(only, node.inputs, narrowed[node]))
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


def _rows_behind(editor: Editor, node: Node, row: Row) -> list[Row | None]:
    """The rows of its inputs from which the node makes this row, if it works row by row."""
    axes = axes_behind(editor, node, row.axis) or []
    return [None if axis is None else Row(axis, row.at) for axis in axes]
