"""Recognises `x - log(sum(exp(x)))` as LogSoftmax, which keeps the digits of a result near 0."""

import numpy as np

from onnx_jax.graph import Node
from onnx_jax.ops.values import single
from onnx_jax.rewrites.editor import Editor, kind


def fuse_log_softmax(editor: Editor, node: Node) -> bool:
    log = editor.private_source(node.inputs[1], "Log") if kind(node) == "Sub" else None
    total = log and editor.private_source(log.inputs[0], "ReduceSum")
    exp = total and editor.private_source(total.inputs[0], "Exp")
    if not total or not exp or exp.inputs[0] != node.inputs[0]:
        return False
    axes = editor.argument(total, "axes")
    if axes is None or np.size(axes) != 1 or not total.attributes.get("keepdims", 1):
        return False
    editor.add("LogSoftmax", node.inputs[0], axis=single(axes), output=node.outputs[0])
    return True
