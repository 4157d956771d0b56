"""Keeps a product's weights with one row for each output, where the device reads that faster."""

import math

from onnx_jax.graph import Node
from onnx_jax.kernels.products import suits_transposed
from onnx_jax.rewrites.editor import Editor, kind

_MOST_COPIED = 2**28
"""Elements of all the weights. A larger model needs its memory more than a tenth of its time."""


def transpose_weights(editor: Editor) -> None:
    stored = editor.graph.fixed.intersection(editor.graph.arguments)
    joins = (node for node in editor.graph.nodes if kind(node) == "Concat")
    stored |= {node.outputs[0] for node in joins if stored.issuperset(node.inputs)}

    def gains(node: Node) -> bool:
        is_plain = not (node.attributes.get("transA") or node.attributes.get("transB"))
        if kind(node) not in ("MatMul", "Gemm") or not is_plain or node.inputs[1] not in stored:
            return False
        return suits_transposed(*map(editor.spec, node.inputs[:2]))

    chosen = set(filter(gains, editor.graph.nodes))
    weights = {node.inputs[1] for node in chosen}

    def rule(editor: Editor, node: Node) -> bool:
        if node in chosen:
            x, matrix, *bias = node.inputs
            inputs = x, editor.add("Transpose", matrix), *bias
            editor.add("Gemm", *inputs, output=node.outputs[0], **{**node.attributes, "transB": 1})
        return node in chosen

    if chosen and sum(math.prod(editor.spec(name).shape) for name in weights) <= _MOST_COPIED:
        editor.apply(rule)
