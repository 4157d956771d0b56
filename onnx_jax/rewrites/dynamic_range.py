"""Spares DynamicQuantizeLinear the search for a minimum after a Relu or a Clip at zero."""

from dataclasses import replace

from onnx_jax.graph import Node
from onnx_jax.rewrites.editor import Editor, kind


def skip_known_minimum(editor: Editor, node: Node) -> bool:
    if kind(node) != "DynamicQuantizeLinear":
        return False
    source = editor.source(node.inputs[0], "Relu", "Clip")
    if not source:
        return False
    if source.op_type == "Clip":
        bounds = [editor.number(name) for name in source.inputs[1:]]
        if not bounds or any(bound is None or bound < 0 for bound in bounds):
            return False
    editor.add_node(replace(node, attributes={**node.attributes, "nonnegative": True}))
    return True
