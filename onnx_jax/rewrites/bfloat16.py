"""With `precision="bfloat16"`, keeps a product's result in bfloat16 on its way to the next product.

That halves the memory traffic between products, and lets a GPU fuse a bias and an activation into
them. (A CPU only loses by it, as it converts to float32 for all else.)
As with channels-last, each changed node leaves behind a Cast back for other readers.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from onnx import TensorProto

from onnx_jax.graph import Node
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.attention import ATTENTION
from onnx_jax.rewrites.editor import PRODUCTS, Editor, kind

_FOLLOWERS = {"Add", "Mul", "Concat", "Relu", "LeakyRelu", "Clip", "Gelu", "Sigmoid", "HardSwish"}
_FOLLOWERS |= {"MaxPool", "Pad", "Reshape", "Transpose", "Slice", "Split", "LayerNormalization"}
_FOLLOWERS |= {"GlobalAveragePool", "ReduceMean", "Flatten"}
"""The layers of a network. Other arithmetic, such as decoding boxes, needs its digits."""


def keep_bfloat16(editor: Editor) -> None:
    # Only values that end in a product are rounded: that product would round them anyway.
    feeds_product: set[str] = set()
    for node in reversed(editor.graph.nodes):
        if _is_product(node) or (kind(node) in _FOLLOWERS and feeds_product & set(node.outputs)):
            feeds_product.update(node.inputs)
    rounded: dict[str, str] = {}

    def narrow(name: str) -> str:
        return rounded.get(name) or editor.add("Cast", name, to=TensorProto.BFLOAT16)

    def rule(editor: Editor, node: Node) -> bool:
        specs, output = editor.graph.specs, node.outputs[0]
        data = [n for n in node.inputs if n and getattr(specs[n], "dtype", None) == jnp.float32]
        data = [n for n in data if n not in node.inputs[3:]] if node.operator is ATTENTION else data
        follows = kind(node) in _FOLLOWERS and any(name in rounded for name in data)
        if not data or output not in feeds_product or not (follows or _is_product(node)):
            return False
        results = [n for n in node.outputs if n and (n == output or kind(node) == "Split")]
        rounded.update({name: editor.fresh_name() for name in results})
        inputs = tuple(narrow(name) if name in data else name for name in node.inputs)
        outputs = tuple(rounded.get(name, name) for name in node.outputs)
        if kind(node) == "Gelu":
            editor.add(_ROUGH_GELU, *inputs, output=outputs[0])
        else:
            editor.add_node(replace(node, inputs=inputs, outputs=outputs, type_rules=()))
        for name in results:
            editor.add("Cast", rounded[name], output=name, to=TensorProto.FLOAT)
        return True

    editor.apply(rule)


def rough_gelu(x: jax.Array) -> jax.Array:
    """The tanh form differs by less than bfloat16 rounds, and cuBLAS has it as an epilogue."""
    return jax.nn.gelu(x)


_ROUGH_GELU = Operator(rough_gelu, elementwise=True)


def _is_product(node: Node) -> bool:
    return kind(node) in PRODUCTS or node.operator is ATTENTION
