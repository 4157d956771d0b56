"""Runs a Conv, MatMul or Gemm of dequantised 8-bit operands on the integers themselves.

This is what the QDQ form of a quantised model asks for. Gradients stay those of the float node.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.kernels.products import matmul
from onnx_jax.kernels.surrogates import with_surrogate
from onnx_jax.kernels.target import target
from onnx_jax.ops.convolution import conv
from onnx_jax.ops.quantization import dequantize, fake_quantize, quantize
from onnx_jax.ops.quantized_products import (
    CONV_CONSTANTS,
    conv_integer,
    matmul_integer,
    per_column,
    per_tensor,
)
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.values import Tensor, is_float
from onnx_jax.rewrites.editor import Editor, kind

_MOST_TERMS = 2**31 // 255**2
"""A longer sum could overflow int32."""


class Operand(NamedTuple):
    """Values on a grid: integers, or floats that are yet to be rounded to it."""

    values: Any
    scale: Any
    zero: Any

    def integers(self, axis: int) -> Array:
        return quantize(*self, axis=axis) if is_float(self.values) else self.values

    def floats(self, axis: int) -> Array:
        if not is_float(self.values):
            return dequantize(*self, axis=axis)
        along = (("axis", axis),)
        return fake_quantize(*self, self.scale, self.zero, there=along, back=along)


def use_integer_products(editor: Editor, node: Node) -> bool:
    what, attributes = kind(node), node.attributes
    if what not in ("Conv", "MatMul", "Gemm") or target().platform != "cpu":
        return False
    if attributes.get("transA") or {attributes.get(name, 1) for name in ("alpha", "beta")} != {1}:
        return False
    shape = editor.spec(node.inputs[1]).shape
    axis = 0 if what == "Conv" or attributes.get("transB") else len(shape) - 1
    x, weight = _operand(editor, node.inputs[0], None), _operand(editor, node.inputs[1], axis)
    terms = math.prod(shape[1:]) if axis == 0 else shape[-2]
    if not x or not weight or len(shape) < 2 or not isinstance(terms, int) or terms > _MOST_TERMS:
        return False
    operator, keywords = (_CONV, attributes) if what == "Conv" else (_PRODUCT, {"axis": axis})
    editor.add(operator, *x, *weight, *node.inputs[2:], output=node.outputs[0], **keywords)
    return True


def _operand(editor: Editor, name: str, axis: int | None) -> Operand | None:
    """The names behind a dequantised value that has one scale, or one for each step of `axis`."""
    node = editor.producer(name)
    function = node.operator.function if node else None
    if not node or function not in (dequantize, fake_quantize):
        return None
    values, scale, zero, back_scale, back_zero = (*node.inputs, "", "", "")[:5]
    steps = [node.attributes]
    if function is fake_quantize:
        steps = [dict(node.attributes["there"]), dict(node.attributes["back"])]
        if not (zero and _same(editor, scale, back_scale) and _same(editor, zero, back_zero)):
            return None
    floats = (name, scale, values) if function is fake_quantize else (name, scale)
    rank, is_single = editor.spec(name).ndim, math.prod(editor.spec(scale).shape) == 1
    fits = (
        editor.spec(zero or values).dtype in (np.int8, np.uint8)
        and all(editor.spec(each).dtype == np.float32 for each in floats)
        and not any(step.get("block_size") or step.get("precision") for step in steps)
        and (is_single or all(step.get("axis", 1) % rank == axis for step in steps))
    )
    return Operand(values, scale, zero) if fits else None


def _same(editor: Editor, first: str, second: str) -> bool:
    known = editor.graph.known
    are_known = first in known and second in known
    return first == second or (are_known and np.array_equal(known[first], known[second]))


def _on_integers(
    integer: Callable[..., Array],
    floating: Callable[..., Array],
    x: Operand,
    weight: Operand,
    axis: int,
) -> Array:
    """A product whose last axis is the weight's `axis`."""

    def exact(x: Operand, weight: Operand) -> Array:
        total = integer(x.integers(0), weight.integers(axis), x.zero, weight.zero)
        return total.astype(jnp.float32) * (per_tensor(x.scale) * per_column(weight.scale))

    def surrogate(x: Operand, weight: Operand) -> Array:
        return floating(x.floats(0), weight.floats(axis))

    return with_surrogate(exact, surrogate, x, weight)


def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero: Tensor,
    weight: Array,
    weight_scale: Array,
    weight_zero: Tensor,
    bias: Array | None = None,
    *,
    channel_axis: int = 1,
    **geometry: Any,
) -> Array:
    y = _on_integers(
        partial(conv_integer, channel_axis=-1, **geometry),
        partial(conv, channel_axis=-1, **geometry),
        Operand(jnp.moveaxis(x, channel_axis, -1), x_scale, x_zero),
        Operand(weight, weight_scale, weight_zero),
        axis=0,
    )
    return jnp.moveaxis(y if bias is None else y + bias, -1, channel_axis)


def quantized_product(
    x: Array,
    x_scale: Array,
    x_zero: Tensor,
    weight: Array,
    weight_scale: Array,
    weight_zero: Tensor,
    bias: Array | None = None,
    *,
    axis: int,
) -> Array:
    """`axis` is the weight's axis of outputs."""
    y = _on_integers(
        matmul_integer,
        matmul,
        Operand(x, x_scale, x_zero),
        Operand(jnp.moveaxis(weight, axis, -1), weight_scale, weight_zero),
        axis=-1,
    )
    return y if bias is None else y + bias


_CONV = Operator(quantized_conv, peek=CONV_CONSTANTS, channels_last=True)
_PRODUCT = Operator(quantized_product, peek=("x_zero", "weight_zero"))
