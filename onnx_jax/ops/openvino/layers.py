"""OpenVINO's normalisations, activation, quantiser and convolution."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.ops.normalization import normalize_groups
from onnx_jax.ops.openvino.domain import openvino_op
from onnx_jax.ops.sampling import convolve_deformed
from onnx_jax.ops.values import Ints, per_channel, widened
from onnx_jax.ops.windows import window


@openvino_op("GroupNorm", also_default=True)
@openvino_op("ExperimentalDetectronGroupNorm")
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    eps: float = 1e-5,
    channel_axis: int = 1,
) -> Array:
    """The scale and the bias may come as [1, C, 1, 1]."""
    return normalize_groups(x, scale.ravel(), bias.ravel(), num_groups, eps, channel_axis)


@openvino_op("Normalize", also_default=True)
def normalize(
    x: Array, weights: Array, *, eps: float = 0.0, across_spatial: int = 0, channel_shared: int = 0
) -> Array:
    if weights.size != (count := 1 if channel_shared else x.shape[1]):
        raise ValueError(
            f"channel_shared={channel_shared} takes {count} weights, not {weights.size}"
        )
    wide, axes = widened(x), tuple(range(1, x.ndim)) if across_spatial else 1
    energy = jnp.square(wide).sum(axes, keepdims=True) + eps
    y = wide * lax.rsqrt(jnp.where(energy == 0, 1, energy))
    return (y * per_channel(weights, x.ndim)).astype(x.dtype)


@openvino_op("Swish")
def swish(x: Array, beta: Array | None = None) -> Array:
    wide = widened(x)
    return (wide * jax.nn.sigmoid(wide if beta is None else wide * beta.reshape(()))).astype(
        x.dtype
    )


@openvino_op("FakeQuantize", also_default=True, elementwise=True)
def fake_quantize(
    x: Array,
    input_low: Array,
    input_high: Array,
    output_low: Array,
    output_high: Array,
    *,
    levels: int,
) -> Array:
    """Inside the input range, gradients pass as if there were no rounding."""
    if levels < 2:
        raise ValueError(f"levels is {levels}; it must be at least 2")
    wide, low, high, bottom, top = map(widened, (x, input_low, input_high, output_low, output_high))
    below, above = wide <= jnp.minimum(low, high), wide > jnp.maximum(low, high)
    steps = float(levels - 1)
    level = (
        (jnp.where(below | above, low, wide) - low) / jnp.where(low == high, 1, high - low) * steps
    )
    level = jnp.round(level) + (level - lax.stop_gradient(level))
    inside = level / steps * (top - bottom) + bottom
    return jnp.where(below, bottom, jnp.where(above, top, inside)).astype(x.dtype)


@openvino_op("DeformableConv2D")
def deformable_conv_2d(
    x: Array,
    offsets: Array,
    filters: Array,
    mask: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    deformable_groups: int = 1,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """DeformConv, but for the border: a sample outside is zero, and one inside never fades."""
    if (x.ndim, offsets.ndim, filters.ndim) != (4, 4, 4):
        raise ValueError("the data, the offsets and the filters must have rank 4")
    sizes, kernel = x.shape[2:], filters.shape[2:]
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the filters' is {kernel}")
    where = window(
        sizes, kernel, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    batch, channels, *places = offsets.shape
    shifts = widened(offsets).reshape(batch, deformable_groups, *kernel, 2, *places)
    inside, limited = jnp.array(True), []
    for axis, size in enumerate(sizes):
        shift = shifts[:, :, :, :, axis]
        tap, place = (lax.broadcasted_iota(shift.dtype, shift.shape, at + axis) for at in (2, 4))
        origin = place * where.strides[axis] + tap * where.dilations[axis] - where.padding[axis][0]
        position = origin + shift
        inside &= (position >= 0) & (position < size)
        limited.append(jnp.where(position > size - 1, size - 1 - origin, shift))
    weights = inside.reshape(batch, channels // 2, *places).astype(x.dtype)
    moved = jnp.stack(limited, 4).reshape(offsets.shape).astype(offsets.dtype)
    weights = weights if mask is None else weights * mask
    return convolve_deformed(x, filters, moved, weights, where, group, deformable_groups)
