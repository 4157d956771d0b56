"""Recognises GELU in its exported form, `x * (1 + erf(x / sqrt(2))) / 2`."""

import math

import jax.numpy as jnp

from onnx_jax.graph import Node
from onnx_jax.ops.values import is_float
from onnx_jax.rewrites.editor import Editor, kind
from onnx_jax.rewrites.products import factors, scaled


def fuse_gelu(editor: Editor, node: Node) -> bool:
    output = node.outputs[0]
    if kind(node) not in ("Mul", "Div") or not is_float(editor.spec(output)):
        return False
    number, others = factors(editor, node)
    if number != 0.5 or len(others) != 2:
        return False
    for x, gate in (others, others[::-1]):
        if editor.spec(x) == editor.spec(output) and _is_gate(editor, gate, x):
            editor.add("Gelu", x, output=output)
            return True
    return False


def _is_gate(editor: Editor, gate: str, x: str) -> bool:
    add = editor.source(gate, "Add")
    for one, other in (add.inputs, add.inputs[::-1]) if add else ():
        if editor.number(one) == 1 and (erf := editor.source(other, "Erf")):
            scale, argument = scaled(editor, erf.inputs[0])
            rounding = float(jnp.finfo(editor.spec(x).dtype).eps)
            return argument == x and math.isclose(scale, math.sqrt(0.5), rel_tol=rounding)
    return False
