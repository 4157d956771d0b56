"""Recognises attention in its exported form, `softmax(scale * q @ k + bias) @ v`."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.kernels.attention import attend
from onnx_jax.kernels.flash_attention import flash_attention, suits_flash_attention
from onnx_jax.kernels.surrogates import with_surrogate
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.broadcasts import unbroadcast
from onnx_jax.rewrites.editor import Editor, kind
from onnx_jax.rewrites.guarded_softmax import behind_nan_guard
from onnx_jax.rewrites.products import scaled


def fuse_attention(editor: Editor, node: Node) -> bool:
    if kind(node) != "MatMul":
        return False
    weights, value = node.inputs
    unguarded = behind_nan_guard(editor, editor.private_source(weights, "Where")) or weights
    softmax = editor.source(unguarded, "Softmax")
    shape = editor.spec(weights).shape
    if (
        not softmax
        or len(shape) not in (3, 4)
        or softmax.attributes["axis"] not in (-1, len(shape) - 1)
    ):
        return False
    scores = softmax.inputs[0]
    add = editor.private_source(scores, "Add")
    for logits, bias in (add.inputs, add.inputs[::-1]) if add else [(scores, "")]:
        scale, product = scaled(editor, logits)
        if not (matmul := editor.private_source(product, "MatMul")):
            continue
        (query_scale, query), (key_scale, key) = (scaled(editor, name) for name in matmul.inputs)
        same_batch = all(editor.spec(name).shape[:-2] == shape[:-2] for name in (query, key, value))
        if same_batch and editor.spec(product).shape == shape and 0 not in shape:
            scale *= query_scale * key_scale
            bias = bias and unbroadcast(editor, bias)
            bias = "" if editor.number(bias) == 0 else bias
            guarded = unguarded != weights
            output = node.outputs[0]
            editor.add(
                ATTENTION, query, key, value, bias, output=output, scale=scale, guarded=guarded
            )
            return True
    return False


def attention(
    query: Array, key: Array, value: Array, bias: Array | None, *, scale: float, guarded: bool
) -> Array:
    """The keys come transposed, as the graph has them."""
    if query.ndim == 3:
        return attention(query[None], key[None], value[None], bias, scale=scale, guarded=guarded)[0]
    if guarded and bias is not None:
        # Masking the few results, not the many weights, leaves attention in one fused kernel.
        blind = jnp.atleast_1d(bias == -jnp.inf).all(-1, keepdims=True)
        y = attention(query, key, value, jnp.where(blind, 0, bias), scale=scale, guarded=False)
        return jnp.where(blind, 0, y)

    def plain(query: Array, key: Array, value: Array, bias: Array | None) -> Array:
        return attend(query, key, value, scale=scale, bias=bias)

    if suits_flash_attention(query, key.mT, value):
        return with_surrogate(
            partial(flash_attention, scale=scale), plain, query, key.mT, value, bias
        )
    return plain(query, key.mT, value, bias)


ATTENTION = Operator(attention)
