"""Finds the small value behind a broadcast one, such as the mask behind an attention bias."""

from dataclasses import replace

import numpy as np

from onnx_jax.graph import Node
from onnx_jax.rewrites.editor import Editor, kind

_DEEPEST = 6


def unbroadcast(editor: Editor, name: str, depth: int = _DEEPEST) -> str:
    """A value, as small as can be found, that broadcasts to the named one."""
    if (array := editor.graph.known.get(name)) is not None:
        for axis in range(array.ndim):
            if array.shape[axis] > 1 and (array == np.take(array, [0], axis)).all():
                array = np.take(array, [0], axis)
        return editor.constant(array)
    node = editor.producer(name)
    if not node or not depth:
        return name
    if kind(node) == "Expand" or (kind(node) == "Tile" and _only_broadcasts(editor, node)):
        return unbroadcast(editor, node.inputs[0], depth - 1)
    if not (node.operator.elementwise and len(node.outputs) == 1) or node.operator.random:
        return name
    inputs = tuple(each and unbroadcast(editor, each, depth - 1) for each in node.inputs)
    smaller = editor.fresh_name()
    editor.add_node(replace(node, inputs=inputs, outputs=(smaller,)))
    return smaller


def _only_broadcasts(editor: Editor, node: Node) -> bool:
    before, after = editor.spec(node.inputs[0]).shape, editor.spec(node.outputs[0]).shape
    return all(old in (1, new) for old, new in zip(before, after))
