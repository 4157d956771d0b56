"""BatchNormalization. Its versions share one formula, and differ in what selects training.

docs/batch-normalization.md has the table of differences.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.ops.normalization import moments, working_type
from onnx_jax.ops.registry import op


class Results(NamedTuple):
    y: Array
    running_mean: Array
    running_var: Array
    saved_mean: Array
    saved_inverse_deviation: Array
    """The specification leaves `saved_var` open. This is what ONNX Runtime puts there."""


def is_training(version: int, attributes: Mapping[str, Any], num_outputs: int) -> bool:
    """Whether a node uses the batch's statistics. An output with an empty name counts too."""
    if version >= 14:
        return bool(attributes.get("training_mode"))
    return num_outputs > 1 and not attributes.get("is_test")


def inference_factor(scale: Array, var: Array, epsilon: float) -> Array:
    """`scale / sqrt(var + epsilon)`, in at least float32."""
    dtype = working_type(scale.dtype, var.dtype)
    return scale.astype(dtype) / jnp.sqrt(var.astype(dtype) + epsilon)


@op("BatchNormalization", since=14)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    channel_axis: int = 1,
) -> tuple[Array, ...]:
    """The result and, in training, the running statistics."""
    training, spatial = bool(training_mode), 1
    results = _normalize(
        x, (scale, bias, mean, var), epsilon, momentum, training, spatial, channel_axis
    )
    return results[: 3 if training else 1]


@op("BatchNormalization")
def batch_normalization_by_output_count(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    is_test: int = 0,
    spatial: int = 1,
    num_outputs: int = 1,
    channel_axis: int = 1,
) -> tuple[Array, ...]:
    """Before opset 14, a node trains if it has outputs for the statistics."""
    training = is_training(1, {"is_test": is_test}, num_outputs)
    results = _normalize(
        x, (scale, bias, mean, var), epsilon, momentum, training, spatial, channel_axis
    )
    return results[:num_outputs]


def _normalize(
    x: Array,
    parameters: tuple[Array, Array, Array, Array],
    epsilon: float,
    momentum: float,
    training: bool,
    spatial: int,
    channel_axis: int,
) -> Results:
    shape = _parameter_shape(x, parameters, spatial, channel_axis)
    # Parameters run along the channels and, if they are per activation, the other feature axes.
    features = [channel_axis % x.ndim] if x.ndim > 1 else []
    features += [axis for axis in range(1, x.ndim) if axis not in features][: len(shape) - 1]
    reduced = [axis for axis in range(x.ndim) if axis not in features]
    order = sorted(range(len(features)), key=features.__getitem__)

    def spread(parameter: Array) -> Array:
        in_order = parameter.transpose(order) if features else parameter[0]
        return jnp.expand_dims(in_order, reduced)

    def collect(statistic: Array) -> Array:
        return statistic.transpose(*features, *reduced).reshape(shape)

    dtype = working_type(x.dtype, *(each.dtype for each in parameters))
    scale, bias, mean, var = (each.astype(dtype) for each in parameters)
    running_mean, running_var = mean, var
    if training and x.size != 0:  # An empty batch has no statistics, and must not spoil the old.
        centered, batch_mean, batch_var = moments(x.astype(dtype), reduced)
        mean, var = collect(batch_mean), collect(batch_var)
        running_mean = running_mean * momentum + mean * (1 - momentum)
        running_var = running_var * momentum + var * (1 - momentum)
    else:
        centered = x.astype(dtype) - spread(mean)
    y = centered * spread(inference_factor(scale, var, epsilon)) + spread(bias)
    statistics = (running_mean, running_var, mean, lax.rsqrt(var + epsilon))
    return Results(y.astype(x.dtype), *(each.astype(parameters[2].dtype) for each in statistics))


def _parameter_shape(
    x: Array, parameters: tuple[Array, ...], spatial: int, channel_axis: int
) -> tuple[int, ...]:
    """The shape that all four parameters must have, once they are seen to have it."""
    if x.ndim == 0:
        raise ValueError("X has rank 0; it needs at least a batch axis")
    sizes = list(x.shape[1:]) or [1]
    channels = sizes.pop(0 if channel_axis == 1 else -1)
    shape: tuple[int, ...]
    # Versions 1 and 6 give parameters the shape (C) whatever `spatial` says, and files follow them.
    if spatial or parameters[0].shape == (channels,):
        shape, rule = (channels,), "one value for each channel of X"
    else:
        shape, rule = (channels, *sizes), "one value for each activation of X, as spatial=0"
    for name, each in zip(("scale", "B", "mean", "var"), parameters):
        if each.shape != shape:
            raise ValueError(f"{name} has shape {each.shape}; it must be {shape}, {rule}")
    return shape
