"""Operators that normalise a tensor by its own statistics, and the arithmetic that they share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from onnx import TensorProto

from onnx_jax.kernels.division import divide
from onnx_jax.kernels.target import target
from onnx_jax.ops.bounds import check_pieces
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Ints, is_small, normalize_axis, per_channel, to_dtype, widened

Pooling = Callable[[Array], Array]
"""Turns each channel's mean into that of its group."""

_LONGEST_ROW = 8192


class Moments(NamedTuple):
    centered: Array
    mean: Array
    variance: Array
    """Of the population. Like the mean, it keeps the reduced axes."""


def moments(x: Array, axes: Sequence[int], pooled: Pooling = lambda mean: mean) -> Moments:
    """Accurate however far the data is from zero, as it is first shifted by one of its values."""
    first = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    shift = lax.stop_gradient(pooled(first if x.size != 0 else first.sum(axes, keepdims=True)))
    centered, offset, variance = _unshifted_moments(x - shift, axes, pooled)
    return Moments(centered, shift + offset, variance)


def _unshifted_moments(
    x: Array, axes: Sequence[int], pooled: Pooling = lambda mean: mean
) -> Moments:
    """One pass fewer, and enough for a row of features, whose sum is short."""
    mean = pooled(x.mean(axes, keepdims=True))
    centered = x - mean
    if target().derivatives:  # Or a gradient would keep `x` as well, to compute this again.
        centered = lax.optimization_barrier(centered)
    return Moments(centered, mean, pooled(jnp.square(centered).mean(axes, keepdims=True)))


def working_type(*dtypes: DTypeLike) -> jnp.dtype:
    """The widest of these types and float32."""
    return jnp.result_type(jnp.float32, *dtypes)


def normalize_groups(
    x: Array, scale: Array, bias: Array, groups: int, epsilon: float, channel_axis: int = 1
) -> Array:
    """Normalises each group of channels of each sample. `scale` and `bias` are per channel."""
    channels = _channel_count(x, channel_axis)
    _check_groups(channels, groups)
    _check_lengths(scale, bias, channels, "channel")
    axis = channel_axis % x.ndim

    def pooled(means: Array) -> Array:
        """Groups are only formed here. As an axis of the data, they would cut its vectors short."""
        grouped = means.reshape(means.shape[0], groups, channels // groups)
        return jnp.broadcast_to(grouped.mean(-1, keepdims=True), grouped.shape).reshape(means.shape)

    positions = [at for at in range(1, x.ndim) if at != axis]
    centered, _, variance = moments(widened(x), positions, pooled)
    y = centered * lax.rsqrt(variance + epsilon)
    y = y * per_channel(scale, x.ndim, axis) + per_channel(bias, x.ndim, axis)
    return y.astype(x.dtype)


@op("InstanceNormalization")
def instance_normalization(
    x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5, channel_axis: int = 1
) -> Array:
    return normalize_groups(x, scale, bias, _channel_count(x, channel_axis), epsilon, channel_axis)


@op("GroupNormalization", since=21)
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
    channel_axis: int = 1,
) -> Array:
    stashed = _stashed(x, stash_type)
    return normalize_groups(stashed, scale, bias, num_groups, epsilon, channel_axis).astype(x.dtype)


@op("GroupNormalization", since=18)
def group_normalization_scaled_by_group(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    channel_axis: int = 1,
) -> Array:
    """Before opset 21, the channels of a group share their scale and bias."""
    channels = _channel_count(x, channel_axis)
    _check_groups(channels, num_groups)
    _check_lengths(scale, bias, num_groups, "group")
    scale, bias = (jnp.repeat(each, channels // num_groups) for each in (scale, bias))
    return normalize_groups(x, scale, bias, num_groups, epsilon, channel_axis)


@op("LayerNormalization")  # Standard from opset 17, but ONNX Runtime's optimiser writes it earlier.
def layer_normalization(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
    num_outputs: int = 1,
) -> Array | tuple[Array, ...]:
    """The result alone, or with the mean and the inverse standard deviation."""
    axes = _axes_from(axis, x.ndim)
    is_row = is_small(x.shape[axis:], _LONGEST_ROW)
    centered, mean, variance = (_unshifted_moments if is_row else moments)(
        _stashed(x, stash_type), axes
    )
    inverse_deviation = lax.rsqrt(variance + epsilon)
    y = _scaled(centered * inverse_deviation, scale, bias).astype(x.dtype)
    if num_outputs == 1:
        return y
    return y, *(each.astype(to_dtype(stash_type)) for each in (mean, inverse_deviation))


@op("RMSNormalization", since=23)
def rms_normalization(
    x: Array,
    scale: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Array:
    stashed = _stashed(x, stash_type)
    mean_square = jnp.square(stashed).mean(_axes_from(axis, x.ndim), keepdims=True)
    y = _scaled(stashed * lax.rsqrt(mean_square + epsilon), scale)
    return y.astype(x.dtype if scale is None else scale.dtype)


@op("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    x: Array, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    reduced = [normalize_axis(axis, x.ndim) for axis in axes] or list(range(x.ndim))
    centered, _, variance = moments(widened(x), reduced)
    return (centered / (_root(variance) + epsilon)).astype(x.dtype)


@op("LpNormalization")
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise ValueError(f"p is {p}; it must be 1 or 2")
    wide = widened(x)
    if p == 1:
        norm = jnp.abs(wide).sum(axis, keepdims=True)
    else:
        norm = _root(jnp.square(wide).sum(axis, keepdims=True))
    return divide(wide, jnp.where(norm == 0, 1, norm)).astype(x.dtype)


@op("LRN")
def local_response_normalization(
    x: Array,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    channel_axis: int = 1,
) -> Array:
    if size < 1:
        raise ValueError(f"size is {size}; it must be positive")
    channels, axis, wide = _channel_count(x, channel_axis), channel_axis % x.ndim, widened(x)
    before, after = (min(reach, channels) for reach in ((size - 1) // 2, size // 2))
    check_pieces(before + after)
    padding = [(before, after) if at == axis else (0, 0) for at in range(x.ndim)]
    squares = jnp.square(jnp.pad(wide, padding))
    neighbours = (
        lax.slice_in_dim(squares, start, start + channels, axis=axis)
        for start in range(before + after + 1)
    )
    base = bias + alpha / size * sum(neighbours)
    # Two roots are much faster than a power, and nearly every model has this exponent.
    factor = lax.rsqrt(base * jnp.sqrt(base)) if beta == 0.75 else base**-beta
    return (wide * factor).astype(x.dtype)


def _stashed(x: Array, stash_type: int) -> Array:
    """`stash_type` is a floor: precision that the data has is never thrown away."""
    dtype = to_dtype(stash_type)
    if dtype not in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64):
        raise ValueError(f"stash_type is {dtype}; it must be a float type of 16 bits or more")
    return x.astype(working_type(x.dtype, dtype))


def _axes_from(axis: int, rank: int) -> tuple[int, ...]:
    return tuple(range(normalize_axis(axis, rank), rank))


def _scaled(y: Array, scale: Array | None, bias: Array | None = None) -> Array:
    for name, each in (("scale", scale), ("bias", bias)):
        if each is not None and jnp.broadcast_shapes(y.shape, each.shape) != y.shape:
            raise ValueError(f"the {name}'s shape {each.shape} doesn't broadcast to {y.shape}")
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


def _root(x: Array) -> Array:
    """A square root whose gradient at zero is finite."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def _channel_count(x: Array, channel_axis: int) -> int:
    if x.ndim < 2:
        raise ValueError(f"the data needs a batch axis and a channel axis, but has rank {x.ndim}")
    return x.shape[channel_axis]


def _check_groups(channels: int, groups: int) -> None:
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels don't split into {groups} groups")


def _check_lengths(scale: Array, bias: Array, length: int, unit: str) -> None:
    for name, each in (("scale", scale), ("bias", bias)):
        if each.shape != (length,):
            raise ValueError(
                f"the {name} has shape {each.shape}; it must be ({length},), one value a {unit}"
            )
