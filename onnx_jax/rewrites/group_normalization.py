"""Recognises GroupNormalization as PyTorch exports it: InstanceNormalization between two Reshapes.

Those would take the data out of its channels-last layout and back, around every convolution.
"""

import numpy as np

from onnx_jax.graph import Node
from onnx_jax.ops.values import is_small
from onnx_jax.rewrites.editor import Editor, kind

_MOST_PAIRS = 2**24
"""Of a channel and a group."""


def fuse_group_normalization(editor: Editor, node: Node) -> bool:
    norm = kind(node) == "Reshape" and editor.source(node.inputs[0], "InstanceNormalization")
    grouping = norm and editor.source(norm.inputs[0], "Reshape")
    if not norm or not grouping:
        return False
    x, output = grouping.inputs[0], node.outputs[0]
    shape, (batch, groups, *_) = editor.spec(x).shape, editor.spec(norm.inputs[0]).shape
    if shape != editor.spec(output).shape or len(shape) < 3 or shape[0] != batch:
        return False
    if not is_small((shape[1], groups), _MOST_PAIRS) or not groups or shape[1] % groups:
        return False
    owners = editor.constant(np.arange(groups).repeat(shape[1] // groups))
    scale, bias = (editor.add("Gather", each, owners, axis=0) for each in norm.inputs[1:])
    epsilon = norm.attributes["epsilon"]
    editor.add(
        "GroupNormalization", x, scale, bias, output=output, num_groups=groups, epsilon=epsilon
    )
    return True
