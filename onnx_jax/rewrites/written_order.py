"""Keeps two sums or two products in the order that the file gives them.

Before jax 0.12, XLA joins their constants first. In float16, `x / 512 / 512` is then 0.
"""

from dataclasses import replace

import jax

from onnx_jax.graph import Node
from onnx_jax.ops.values import is_float
from onnx_jax.rewrites.editor import Editor, kind
from onnx_jax.rewrites.fences import FENCE

XLA_REORDERS = jax.__version_info__ < (0, 12)

_FAMILIES = {"Add": ("Add", "Sub"), "Sub": ("Add", "Sub"), "Mul": ("Mul",), "Div": ("Div",)}


def keep_written_order(editor: Editor, node: Node) -> bool:
    if not _can_be_joined(editor, node):
        return False
    sources = {name: editor.source(name, *_FAMILIES[kind(node)]) for name in node.inputs}
    earlier = [name for name, each in sources.items() if each and _can_be_joined(editor, each)]
    if not earlier:
        return False
    inputs = (editor.add(FENCE, name) if name in earlier else name for name in node.inputs)
    editor.add_node(replace(node, inputs=tuple(inputs)))
    return True


def _can_be_joined(editor: Editor, node: Node) -> bool:
    if kind(node) not in _FAMILIES or not is_float(editor.spec(node.outputs[0])):
        return False
    return kind(node) == "Div" or any(name in editor.graph.known for name in node.inputs)
