"""Recognises attention in its exported form, `softmax(scale * q @ k + bias) @ v`."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.kernels.attention import attend
from onnx_jax.kernels.flash_attention import flash_attention, suits_flash_attention
from onnx_jax.kernels.hopper import is_hopper, on_one_hopper
from onnx_jax.kernels.surrogates import with_surrogate
from onnx_jax.kernels.target import target
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.broadcasts import unbroadcast
from onnx_jax.rewrites.editor import Editor, kind
from onnx_jax.rewrites.products import scaled


def fuse_attention(editor: Editor, node: Node) -> bool:
    if kind(node) != "MatMul":
        return False
    weights, value = node.inputs
    unguarded = _before_nan_guard(editor, weights)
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


def _before_nan_guard(editor: Editor, name: str) -> str:
    """Torch follows the softmax with `where(isnan(p), 0, p)`, for rows that are wholly masked."""
    if where := editor.private_source(name, "Where"):
        test, zero, weights = where.inputs
        is_nan = editor.source(test, "IsNaN")
        same_shape = editor.spec(name) == editor.spec(weights)
        if is_nan and is_nan.inputs == (weights,) and editor.number(zero) == 0 and same_shape:
            return weights
    return name


def attention(
    query: Array, key: Array, value: Array, bias: Array | None, *, scale: float, guarded: bool
) -> Array:
    """The keys come transposed, as the graph has them."""
    if query.ndim == 3:
        return attention(query[None], key[None], value[None], bias, scale=scale, guarded=guarded)[0]
    operands = (query, key.mT, value, *([] if bias is None else [bias]))

    def using(kernel: Callable[..., Array]) -> Callable[..., Array]:
        return partial(_guarding, partial(kernel, scale=scale), guarded)

    fastest = plain = using(attend)
    if suits_flash_attention(*operands[:3]):
        fastest = using(flash_attention)
    # cuDNN needs no padding of rows, and is ahead on many keys.
    is_short = key.shape[3] <= 256 and key.shape[3] % 8 == 0 if fastest is not plain else True
    if is_short and _suits_hopper(*operands):
        from onnx_jax.kernels.hopper_attention import hopper_attention  # Pallas is slow to import.

        kernel = partial(hopper_attention, scale=scale, guarded=guarded)
        fastest = partial(on_one_hopper, kernel, fastest)
    return plain(*operands) if fastest is plain else with_surrogate(fastest, plain, *operands)


def _guarding(
    kernel: Callable[..., Array],
    guarded: bool,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
) -> Array:
    if not guarded or bias is None:
        return kernel(query, key, value, bias=bias)
    # Masking the few results, not the many weights, leaves attention in one fused kernel.
    blind = jnp.atleast_1d(bias == -jnp.inf).all(-1, keepdims=True)
    return jnp.where(blind, 0, kernel(query, key, value, bias=jnp.where(blind, 0, bias)))


def _suits_hopper(query: Array, key: Array, value: Array, bias: Array | None = None) -> bool:
    sizes = (*query.shape, *key.shape)
    if not is_hopper() or any(map(jax.export.is_symbolic_dim, sizes)) or 0 in sizes:
        return False
    may_round = query.dtype == jnp.float32 and target().precision != "float32"
    fits = query.shape[-1] % 16 == 0 and query.shape[-1] <= 128 and value.shape == key.shape
    return (
        fits
        and query.dtype == key.dtype == value.dtype
        and (may_round or query.dtype == jnp.bfloat16)
    )


ATTENTION = Operator(attention)
