"""Activation functions. NaN passes through each, and the gradient at a kink is PyTorch's."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.short_rows import has_short_rows, softmax_of_short_rows
from onnx_jax.kernels.target import target
from onnx_jax.ops.reductions import arg_max
from onnx_jax.ops.registry import op
from onnx_jax.ops.shapes import flatten
from onnx_jax.ops.values import Tensor, normalize_axis, per_channel, widened


@op("Relu", elementwise=True)
def relu(x: Array) -> Array:
    return jax.nn.relu(x)


@op("LeakyRelu", elementwise=True)
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return jnp.where(x > 0, x, alpha * x)


@op("PRelu", since=7, elementwise=True)
def prelu(x: Array, slope: Array) -> Array:
    return jnp.where(x > 0, x, slope * x)


@op("PRelu")
def prelu_per_channel(x: Array, slope: Array, *, channel_axis: int = 1) -> Array:
    """Before opset 7, a vector holds one slope for each channel."""
    if slope.size == 1:
        return prelu(x, slope.reshape(()))
    if slope.ndim == 1 and x.ndim > 1:
        return prelu(x, per_channel(slope, x.ndim, channel_axis))
    return jnp.moveaxis(prelu(jnp.moveaxis(x, channel_axis, 1), slope), 1, channel_axis)


@op("ThresholdedRelu", elementwise=True)
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return jnp.where(x > alpha, x, 0)


@op("Clip", elementwise=True)
def clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Array:
    """Where the bounds cross, `max` wins."""
    for bound, is_beyond in ((min, jnp.less), (max, jnp.greater)):
        if bound is not None:
            with np.errstate(over="ignore"):  # Opset 6's defaults are infinite in float16.
                bound = jnp.asarray(bound, x.dtype).reshape(())
            x = jnp.where(is_beyond(x, bound), bound, x)
    return x


@op("Shrink", elementwise=True)
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return jnp.where(x < -lambd, x + bias, jnp.where(x > lambd, x - bias, 0)).astype(x.dtype)


@op("Elu", elementwise=True)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    is_positive = x > 0
    return jnp.where(is_positive, x, alpha * jnp.expm1(jnp.where(is_positive, 0, x)))


@op("Selu", elementwise=True)
def selu(
    x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Array:
    return gamma * elu(x, alpha=alpha)


@op("Celu", elementwise=True)
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    is_positive = x > 0
    return jnp.where(is_positive, x, alpha * jnp.expm1(jnp.where(is_positive, 0, x) / alpha))


@op("Sigmoid", elementwise=True)
def sigmoid(x: Array) -> Array:
    return lax.logistic(widened(x)).astype(x.dtype)


@op("HardSigmoid", elementwise=True)
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return clip(alpha * x + beta, 0, 1)


@op("HardSwish", elementwise=True)
def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


@op("Softplus", elementwise=True)
def softplus(x: Array) -> Array:
    return jax.nn.softplus(widened(x)).astype(x.dtype)


@op("Softsign", elementwise=True)
def softsign(x: Array) -> Array:
    return x / (1 + jnp.abs(x))


@op("Mish", elementwise=True)
def mish(x: Array) -> Array:
    wide = widened(x)
    return (wide * jnp.tanh(softplus(wide))).astype(x.dtype)


@op("Swish", elementwise=True)
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    wide = widened(x)
    return (wide * sigmoid(alpha * wide)).astype(x.dtype)


@op("Gelu", elementwise=True)
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; it must be 'none' or 'tanh'")
    wide = widened(x)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which doesn't cancel where x is negative.
        cubic = wide + 0.044715 * wide**3
        return (wide * sigmoid(math.sqrt(8 / math.pi) * cubic)).astype(x.dtype)
    # `jax.nn.gelu` uses erfc, which costs several times what erf does.
    return (0.5 * wide * (1 + lax.erf(wide * math.sqrt(0.5)))).astype(x.dtype)


@op("SwiGLU", elementwise=True)
def swiglu(gate: Array, value: Array, *, alpha: float = 1.0) -> Array:
    return _gated(swish(widened(gate), alpha=alpha), value)


@op("GeGLU", elementwise=True)
def geglu(gate: Array, value: Array, *, approximate: str = "none") -> Array:
    return _gated(gelu(widened(gate), approximate=approximate), value)


def _gated(gate: Array, value: Array) -> Array:
    if gate.shape != value.shape:
        raise ValueError("the gate and the value must have the same shape")
    return (gate * widened(value)).astype(value.dtype)


@op("Softmax", since=13)
def softmax(x: Array, *, axis: int = -1) -> Array:
    wide, axis = widened(x), normalize_axis(axis, x.ndim)
    if x.dtype != jnp.float16:
        kernel = softmax_of_short_rows if has_short_rows(x, (axis,)) else jax.nn.softmax
        return kernel(wide, axis).astype(x.dtype)
    # The standard's definition rounds each step to float16, and its tests allow for little else.
    # The sum keeps float32's range, though.
    rounded = partial(lax.reduce_precision, exponent_bits=8, mantissa_bits=10)
    terms = rounded(jnp.exp(wide - _top(wide, axis)))
    return (terms / rounded(terms.sum(axis, keepdims=True))).astype(x.dtype)


def _top(x: Array, axis: int) -> Array:
    return lax.stop_gradient(x).max(axis, keepdims=True, initial=-jnp.inf)


@op("LogSoftmax", since=13)
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    wide, axis = widened(x), normalize_axis(axis, x.ndim)
    tops = (_top(wide, axis),) * 3
    if target().platform == "cpu":  # Or XLA would write the differences out, to share them.
        tops = lax.optimization_barrier(tops)
    log_total = jnp.log(jnp.exp(wide - tops[0]).sum(axis, keepdims=True))
    # Where one term is most of the sum, only the others' sum keeps the digits of a result near 0.
    others = jnp.where(wide < tops[1], jnp.exp(wide - tops[1]), 0).sum(axis, keepdims=True)
    exact = lax.stop_gradient(jnp.where(log_total < 0.5, jnp.log1p(others), log_total))
    return (wide - tops[2] - (exact + (log_total - lax.stop_gradient(log_total)))).astype(x.dtype)


@op("Hardmax", since=13)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    if x.size == 0:
        return x
    positions = lax.broadcasted_iota(jnp.int64, x.shape, normalize_axis(axis, x.ndim))
    return (positions == arg_max(x, axis=axis)).astype(x.dtype)


def _over_trailing_axes(function: Callable[..., Array]) -> Callable[..., Array]:
    def legacy(x: Array, *, axis: int = 1) -> Array:
        """Before opset 13, every axis from `axis` on is normalised as one."""
        if axis in (-1, x.ndim - 1):
            return function(x)
        return function(flatten(x, axis=axis)).reshape(x.shape)

    return legacy


for _name, _function in {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": hardmax}.items():
    op(_name)(_over_trailing_axes(_function))
