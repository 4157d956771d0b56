"""Products of 8-bit operands with their scaling built in."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from onnx_jax.ops.microsoft.domain import microsoft_op
from onnx_jax.ops.quantization import dynamic_quantize
from onnx_jax.ops.quantized_products import (
    matmul_integer,
    per_column,
    per_row,
    requantize,
)
from onnx_jax.ops.recurrent import LSTM_ACTIVATIONS, lstm_with_products
from onnx_jax.ops.recurrent_layer import Layer, Product
from onnx_jax.ops.values import Tensor, widened


@microsoft_op("MatMulIntegerToFloat", peek=("a_zero", "b_zero"))
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Tensor = None,
    b_zero: Tensor = None,
    bias: Array | None = None,
) -> Array:
    # ONNX Runtime's fusion can leave the two scales swapped, so a's may be one for each column.
    scale = widened(per_column(a_scale)) * widened(per_column(b_scale))
    y = matmul_integer(a, b, a_zero, b_zero).astype(jnp.float32) * scale
    return (y if bias is None else y + bias).astype(a_scale.dtype)


@microsoft_op("DynamicQuantizeMatMul", peek=("b_zero",))
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Tensor = None, bias: Array | None = None
) -> Array:
    codes, a_scale, a_zero = dynamic_quantize(widened(a))
    return matmul_integer_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias).astype(a.dtype)


@microsoft_op("QGemm", peek=("a_zero", "b_zero"))
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero: Tensor,
    b: Array,
    b_scale: Array,
    b_zero: Tensor,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    """With no `y_scale`, the result is a float."""
    y = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    y = y if c is None else y + c
    scale = alpha * per_row(a_scale) * per_column(b_scale)
    if y_scale is None and y_zero is None:
        return y.astype(jnp.float32) * scale
    if y_scale is None or y_zero is None:
        raise ValueError("y_scale and y_zero_point must be given together")
    return requantize(y, scale, y_scale, y_zero)


@microsoft_op("DynamicQuantizeLSTM", peek=("w_zero", "r_zero"))
def dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    sequence_lens: Array | None,
    initial_h: Array | None,
    initial_c: Array | None,
    p: Array | None,
    w_scale: Array,
    w_zero: Tensor,
    r_scale: Array,
    r_zero: Tensor,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    def times(at: int, weight: Array, scale: Array, zero: Tensor) -> Product:
        return partial(dynamic_quantize_matmul, b=weight[at], b_scale=scale[at], b_zero=zero[at])

    layer = Layer(LSTM_ACTIVATIONS, **attributes)
    size = layer.size(x, w.swapaxes(1, 2), r.swapaxes(1, 2), gates=4)
    products = [
        (times(at, w, w_scale, w_zero), times(at, r, r_scale, r_zero)) for at in range(layer.count)
    ]
    others = (b, sequence_lens, initial_h, initial_c, p)
    return lstm_with_products(layer, size, products, x, *others, input_forget=input_forget)
