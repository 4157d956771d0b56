"""Reads a chain of Mul and Div nodes as one product, in whichever order an exporter wrote it."""

from onnx_jax.graph import Node
from onnx_jax.ops.values import is_float
from onnx_jax.rewrites.editor import Editor

_LONGEST_CHAIN = 4

Factors = tuple[float, list[str]]
"""One known number, and the other values that it is multiplied by."""


def factors(editor: Editor, node: Node, depth: int = _LONGEST_CHAIN) -> Factors:
    """The factors of a Mul or Div node's result."""
    left, right = (_factors_of(editor, operand, depth - 1) for operand in node.inputs)
    if node.op_type == "Mul":
        return left[0] * right[0], left[1] + right[1]
    if right[0] and not right[1]:
        return left[0] / right[0], left[1]
    return 1.0, [node.outputs[0]]


def _factors_of(editor: Editor, name: str, depth: int = _LONGEST_CHAIN) -> Factors:
    if (number := editor.number(name)) is not None:
        return number, []
    node = editor.source(name, "Mul", "Div")
    if node and depth and is_float(editor.spec(name)):
        return factors(editor, node, depth)
    return 1.0, [name]


def scaled(editor: Editor, name: str) -> tuple[float, str]:
    """The value as one known number times one other value of the same shape."""
    number, others = _factors_of(editor, name)
    if len(others) == 1 and editor.spec(others[0]) == editor.spec(name):
        return number, others[0]
    return 1.0, name
