"""Recognises `where(isnan(p), 0, p)` after a softmax, which Torch adds for wholly masked rows.

As written, it hides their NaN in the result but not in the gradient.
"""

import jax.numpy as jnp
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.ops.activations import softmax
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.editor import Editor, kind


def guard_softmax(editor: Editor, node: Node) -> bool:
    weights = behind_nan_guard(editor, node)
    source = editor.source(weights, "Softmax") if weights else None
    if not source or source.version < 13:
        return False
    editor.add(
        GUARDED_SOFTMAX, *source.inputs, output=node.outputs[0], axis=source.attributes["axis"]
    )
    return True


def behind_nan_guard(editor: Editor, node: Node | None) -> str | None:
    """The value whose NaN the node turns into 0, if that is what it does."""
    if not node or kind(node) != "Where":
        return None
    test, zero, weights = node.inputs
    is_nan = editor.source(test, "IsNaN")
    is_guard = is_nan and is_nan.inputs == (weights,) and editor.number(zero) == 0
    return weights if is_guard and editor.spec(node.outputs[0]) == editor.spec(weights) else None


def guarded_softmax(x: Array, *, axis: int) -> Array:
    blind = (x == -jnp.inf).all(axis, keepdims=True)
    weights = softmax(jnp.where(blind, 0, x), axis=axis)
    return jnp.where(blind | jnp.isnan(weights), 0, weights)


GUARDED_SOFTMAX = Operator(guarded_softmax)
