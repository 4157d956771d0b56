"""On CPU, does a convolution of very few terms in the loop that pads its result for the next layer.

A network's first layers have the largest values and the least arithmetic, so the pass over memory
that this saves is worth more than a fast product. It needs that padding: without one, XLA would do
all the sums again for each tap of the next layer.
"""

import math
from collections import defaultdict

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.graph import Node
from onnx_jax.kernels.window import Window
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.windows import window
from onnx_jax.rewrites.editor import Editor, kind
from onnx_jax.specs import is_small

_MOST_TERMS = 27
_MOST_TERMS_OF_ONE_TAP = 16
_FEWEST_POSITIONS = 4096
_PLACEMENT = ("auto_pad", "pads", "strides", "dilations")


def fuse_thin_layers(editor: Editor) -> None:
    readers: defaultdict[str, list[Node]] = defaultdict(list)
    for node in editor.graph.nodes:
        for name in set(node.reads):
            readers[name].append(node)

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
        return len(ends) == 1 and seen.isdisjoint(editor.graph.outputs) and _pads(editor, *ends)

    def rule(editor: Editor, node: Node) -> bool:
        if not (_is_thin(editor, node) and is_only_padded(node.outputs[0])):
            return False
        where = _window(editor, node, editor.spec(node.inputs[1]).shape[2:])
        editor.add(_THIN_CONV, *node.inputs, output=node.outputs[0], where=where)
        return True

    editor.apply(rule)


def _is_thin(editor: Editor, node: Node) -> bool:
    if kind(node) != "Conv" or node.attributes.get("channel_axis") != -1:
        return False
    weight, result = editor.spec(node.inputs[1]), editor.spec(node.outputs[0])
    if not is_small((*weight.shape, *result.shape), math.inf) or weight.dtype != jnp.float32:
        return False
    outputs, inputs, *kernel = weight.shape
    terms = inputs * math.prod(kernel)
    most = _MOST_TERMS if terms > inputs else _MOST_TERMS_OF_ONE_TAP
    is_large = math.prod(result.shape[1:-1]) >= _FEWEST_POSITIONS and outputs >= 16
    return node.attributes.get("group", 1) == 1 and 0 < terms <= most and is_large


def _pads(editor: Editor, node: Node) -> bool:
    if kind(node) == "Conv" and node.attributes.get("group", 1) > 1:
        kernel = editor.spec(node.inputs[1]).shape[2:]
    elif kind(node) in ("MaxPool", "AveragePool"):
        kernel = node.attributes["kernel_shape"]
    else:
        return kind(node) == "Pad" and node.attributes.get("mode", "constant") == "constant"
    is_last = node.attributes.get("channel_axis") == -1
    return is_last and any(map(any, _window(editor, node, kernel).padding))


def _window(editor: Editor, node: Node, kernel: tuple[int, ...]) -> Window:
    placement = {name: node.attributes[name] for name in _PLACEMENT if name in node.attributes}
    return window(editor.spec(node.inputs[0]).shape[1:-1], kernel, **placement)


def thin_conv(x: Array, weight: Array, bias: Array | None = None, *, where: Window) -> Array:
    filters = jnp.moveaxis(weight, (0, 1), (-1, -2))
    x = lax.optimization_barrier(where.padded(x))
    first, *others = (
        seen[..., at : at + 1] * row
        for tap, seen in where._replace(padding=((0, 0),) * len(where.kernel)).taps(x)
        for at, row in enumerate(filters[tap])
    )
    return sum(others, first if bias is None else first + bias.ravel())


_THIN_CONV = Operator(thin_conv, channels_last=True)
