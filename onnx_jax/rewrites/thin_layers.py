"""On CPU, lets a convolution of few channels join the loop that pads its result for the next layer.

A network's first layers have the largest values and the least arithmetic, so the pass over memory
that this saves is worth more than a fast product. It needs that padding: without one, XLA would do
all the sums again for each tap of the next layer.
"""

import math
from collections import defaultdict
from dataclasses import replace

from onnx_jax.graph import Node
from onnx_jax.kernels.target import target, tracing_for
from onnx_jax.ops.values import is_small
from onnx_jax.rewrites.editor import Editor, kind

_MOST_INPUTS, _FEWEST_OUTPUTS, _FEWEST_POSITIONS = 16, 16, 4096


def fuse_thin_layers(editor: Editor) -> None:
    readers: defaultdict[str, set[Node]] = defaultdict(set)
    for node in editor.graph.nodes:
        for name in node.reads:
            readers[name].add(node)

    def is_only_padded(name: str) -> bool:
        """Whether the value goes, through activations, to a single node that pads it."""
        waiting, seen, ends = [name], {name}, set()
        while waiting:
            for node in readers[waiting.pop()]:
                output = node.outputs[0]
                if not node.operator.elementwise or editor.spec(output) != editor.spec(name):
                    ends.add(node)
                elif output not in seen:
                    seen.add(output)
                    waiting.append(output)
        return len(ends) == 1 and seen.isdisjoint(editor.graph.outputs) and _pads(*ends)

    def rule(editor: Editor, node: Node) -> bool:
        if not (_is_thin(editor, node) and is_only_padded(node.outputs[0])):
            return False
        function = tracing_for(target()._replace(read_once=True))(node.operator.function)
        editor.add_node(replace(node, linked=replace(node.operator, function=function)))
        return True

    editor.apply(rule)


def _is_thin(editor: Editor, node: Node) -> bool:
    if not node.operator.channels_last or node.attributes.get("channel_axis") != -1:
        return False
    inputs, shape = editor.spec(node.inputs[0]).shape[-1], editor.spec(node.outputs[0]).shape
    if not is_small((inputs, *shape), math.inf):
        return False
    is_large = math.prod(shape[1:-1]) >= _FEWEST_POSITIONS and shape[-1] >= _FEWEST_OUTPUTS
    return is_large and inputs <= _MOST_INPUTS


def _pads(node: Node) -> bool:
    attributes = node.attributes
    if kind(node) == "Pad":
        return attributes.get("mode", "constant") == "constant"
    is_grouped = node.operator.channels_last and attributes.get("group", 1) > 1
    has_pads = any(attributes.get("pads") or ()) or "SAME" in attributes.get("auto_pad", "")
    return has_pads and (is_grouped or kind(node) in ("MaxPool", "AveragePool"))
