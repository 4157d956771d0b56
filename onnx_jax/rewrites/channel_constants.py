"""Folds a Mul or an Add of one number a channel into the Conv before it.

A frozen BatchNormalization is exported as the two. On a GPU they would keep the activation and the
residual sum after them out of the convolution's kernel.
"""

from dataclasses import replace

from onnx_jax.graph import Node
from onnx_jax.rewrites.editor import Editor, kind


def fold_channel_constants(editor: Editor, node: Node) -> bool:
    if kind(node) not in ("Mul", "Add"):
        return False
    for x, constant in (node.inputs, node.inputs[::-1]):
        layer = editor.private_source(x, "Conv")
        if not layer or not editor.is_fixed(*layer.inputs[1:], constant):
            continue
        spec, shape = editor.spec(x), editor.spec(constant).shape
        per_channel = (spec.shape[1], *[1] * (spec.ndim - 2))
        # In 16 bits, a folded weight could overflow or vanish where the result would not.
        if shape not in (per_channel, (1, *per_channel)) or spec.dtype.itemsize < 4:
            continue
        data, weight, bias = (*layer.inputs, "")[:3]
        vector = editor.add("Reshape", constant, editor.constant(per_channel[:1]))
        if kind(node) == "Mul":
            column = editor.add("Reshape", constant, editor.constant((*per_channel, 1)))
            weight = editor.add("Mul", weight, column)
            bias = bias and editor.add("Mul", bias, vector)
        else:
            bias = editor.add("Add", bias, vector) if bias else vector
        editor.add_node(replace(layer, inputs=(data, weight, bias), outputs=node.outputs))
        return True
    return False
