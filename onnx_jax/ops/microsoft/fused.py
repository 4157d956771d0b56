"""Activations, products and convolutions with their neighbours fused in."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from onnx_jax.ops import activations
from onnx_jax.ops.convolution import conv
from onnx_jax.ops.microsoft.domain import microsoft_op
from onnx_jax.ops.products import gemm, matmul
from onnx_jax.ops.registry import find

_NEWEST = 2**31
_PARAMETERS = {"Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",)}
"""What FusedConv's `activation_params` mean."""


@microsoft_op("Gelu", elementwise=True)
@microsoft_op("BiasGelu", elementwise=True)
def gelu(x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(x if bias is None else x + bias)


@microsoft_op("FastGelu", elementwise=True)
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(x if bias is None else x + bias, approximate="tanh")


@microsoft_op("QuickGelu", elementwise=True)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return activations.swish(x, alpha=alpha)


@microsoft_op("BiasSplitGelu")
def bias_split_gelu(x: Array, bias: Array) -> Array:
    value, gate = jnp.split(x + bias, 2, -1)
    return value * gelu(gate)


@microsoft_op("BiasAdd", elementwise=True)
def bias_add(x: Array, bias: Array, skip: Array) -> Array:
    return x + bias + skip


@microsoft_op("FusedMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def transposed(x: Array, batch: int, matrix: int) -> Array:
        x = jnp.moveaxis(x, 0, -2) if batch else x
        return x.mT if matrix and x.ndim > 1 else x

    y = matmul(transposed(a, transBatchA, transA), transposed(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


@microsoft_op("FusedGemm")
def fused_gemm(*inputs: Any, activation: str = "", **attributes: Any) -> Array:
    own = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in own}
    return _activated(gemm(*inputs, **attributes), activation, parameters)


@microsoft_op("FusedConv", channels_last=True)
def fused_conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    addend: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    channel_axis: int = 1,
    **geometry: Any,
) -> Array:
    y = conv(x, weight, bias, channel_axis=channel_axis, **geometry)
    if addend is not None:
        y = y + jnp.moveaxis(addend, 1, channel_axis)
    names = _PARAMETERS.get(activation, ())
    if len(activation_params) < len(names):
        raise ValueError(f"{activation} takes {len(names)} activation_params")
    return _activated(y, activation, dict(zip(names, activation_params)))


@microsoft_op("NhwcConv")
def nhwc_conv(x: Array, weight: Array, bias: Array | None = None, **geometry: Any) -> Array:
    return conv(x, jnp.moveaxis(weight, -1, 1), bias, channel_axis=-1, **geometry)


def _activated(y: Array, name: str, parameters: dict[str, float]) -> Array:
    if not name:
        return y
    operator = find("", name, _NEWEST)
    if not operator or not operator.elementwise:
        raise NotImplementedError(f"the activation {name!r} isn't supported")
    return operator.function(y, **parameters)
