"""Folds BatchNormalization into the weights of the Conv, ConvTranspose or Gemm before it."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.ops.batch_normalization import inference_factor, is_training
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.values import widened
from onnx_jax.rewrites.editor import Editor, kind


def fold_batch_normalization(editor: Editor, node: Node) -> bool:
    if kind(node) != "BatchNormalization":
        return False
    x, *statistics = node.inputs
    layer = editor.private_source(x, "Conv", "ConvTranspose", "Gemm")
    if not layer or is_training(node.version, node.attributes, len(node.outputs)):
        return False
    if layer.op_type == "Gemm" and editor.spec(x).ndim != 2:
        return False  # Its columns are the last axis, which isn't then the channels'.
    one_per_channel = all(
        editor.spec(name).shape == editor.spec(x).shape[1:2] for name in statistics
    )
    # In 16 bits, a folded weight could overflow or vanish where the normalised value would not.
    is_wide = editor.spec(x).dtype.itemsize >= 4
    if not (one_per_channel and is_wide and editor.is_fixed(*layer.inputs[1:], *statistics)):
        return False

    data, weight, bias = (*layer.inputs, "")[:3]
    scale, shift, mean, variance = statistics
    attributes = dict(layer.attributes)
    factor = editor.add(_FACTOR, scale, variance, epsilon=node.attributes["epsilon"])
    if layer.op_type == "Gemm":
        axis, groups = 0 if attributes["transB"] else 1, 1
    else:
        axis, groups = (0, 1) if layer.op_type == "Conv" else (1, attributes["group"])
    weight = editor.add(_WEIGHT, weight, factor, axis=axis, groups=groups)
    beta = attributes.pop("beta", 1.0)
    bias = editor.add(_BIAS, bias if beta else "", mean, factor, shift, weight, beta=beta)
    inputs, outputs = (data, weight, bias), node.outputs[:1]
    editor.add_node(replace(layer, inputs=inputs, outputs=outputs, attributes=attributes))
    return True


def factor(scale: Array, variance: Array, *, epsilon: float) -> Array:
    wide = jnp.promote_types(widened(scale).dtype, variance.dtype)
    return inference_factor(scale.astype(wide), variance.astype(wide), epsilon)


def folded_weight(weight: Array, factor: Array, *, axis: int, groups: int) -> Array:
    """Output channels lie along `axis`. For ConvTranspose, their groups lie along axis 0."""
    factors = factor.reshape(groups, -1)
    if axis == 1:
        factors = jnp.repeat(factors, weight.shape[0] // groups, axis=0) if groups > 1 else factors
    else:
        factors = factors.T
    return (weight * jnp.expand_dims(factors, range(2, weight.ndim))).astype(weight.dtype)


def folded_bias(
    bias: Array | None, mean: Array, factor: Array, shift: Array, weight: Array, *, beta: float
) -> Array:
    centred = -widened(mean) if bias is None else beta * bias - mean
    return (centred * factor + shift).astype(weight.dtype)


_FACTOR, _WEIGHT, _BIAS = Operator(factor), Operator(folded_weight), Operator(folded_bias)
