"""Recognises LayerNormalization in its exported form, `(x - mean) / sqrt(variance + epsilon)`.

The scale and bias that follow stay as they are: XLA fuses them anyway.
"""

from onnx_jax.graph import Node
from onnx_jax.ops.values import ints, is_float
from onnx_jax.rewrites.editor import Editor, kind


def fuse_layer_normalization(editor: Editor, node: Node) -> bool:
    if kind(node) != "Div":
        return False
    centred, deviation = node.inputs
    sub, sqrt = editor.source(centred, "Sub"), editor.source(deviation, "Sqrt")
    add = sqrt and editor.source(sqrt.inputs[0], "Add")
    if not sub or not add:
        return False
    x, output = sub.inputs[0], node.outputs[0]
    averaged, axis = _trailing_mean(editor, sub.inputs[1])
    if averaged != x or editor.spec(x) != editor.spec(output) or not is_float(editor.spec(x)):
        return False
    for variance, constant in (add.inputs, add.inputs[::-1]):
        squares, same_axis = _trailing_mean(editor, variance)
        epsilon = editor.number(constant)
        if epsilon is not None and same_axis == axis and _is_square(editor, squares, sub):
            editor.add("LayerNormalization", x, output=output, axis=axis, epsilon=epsilon)
            return True
    return False


def _trailing_mean(editor: Editor, name: str) -> tuple[str, int | None]:
    """What the value is the mean of, and from which axis on."""
    if (mean := editor.source(name, "ReduceMean")) and mean.attributes["keepdims"]:
        rank, axes = editor.spec(name).ndim, editor.argument(mean, "axes")
        reduced = sorted(axis % rank for axis in ints(() if axes is None else axes))
        if reduced and reduced == list(range(reduced[0], rank)):
            return mean.inputs[0], reduced[0]
    return "", None


def _is_square(editor: Editor, name: str, sub: Node) -> bool:
    if not (node := editor.source(name, "Pow", "Mul")):
        return False
    base, other = node.inputs
    twin = editor.source(base, "Sub")  # Some exporters subtract the mean twice.
    is_square = other == base if node.op_type == "Mul" else editor.number(other) == 2
    return is_square and twin is not None and twin.inputs == sub.inputs
