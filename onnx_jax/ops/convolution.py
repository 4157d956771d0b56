"""Conv and ConvTranspose."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from onnx_jax.kernels.convolution import convolve
from onnx_jax.kernels.convolution_gradients import transposed
from onnx_jax.kernels.patches import by_stored_rows, suits_stored_rows
from onnx_jax.kernels.window import Window
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Ints, per_channel
from onnx_jax.ops.windows import per_axis, shared_out, window


@op("Conv", channels_last=True)
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    channel_axis: int = 1,
) -> Array:
    x = jnp.moveaxis(x, channel_axis, -1)
    filters, where = arranged(
        x,
        weight,
        group,
        kernel_shape,
        auto_pad=auto_pad,
        pads=pads,
        strides=strides,
        dilations=dilations,
    )
    if group == 1 and suits_stored_rows(x, filters, where):
        return _finished(by_stored_rows(x, weight, where), bias, channel_axis)
    return _finished(convolve(x, filters, where, group), bias, channel_axis)


def arranged(
    x: Array, weight: Array, group: int, kernel_shape: Ints | None = None, **placement: Any
) -> tuple[Array, Window]:
    """The filters and the window that a kernel takes, for channels-last `x`."""
    _check(x, weight, weight.shape[1] * group, group, kernel_shape)
    filters = weight.transpose(*range(2, weight.ndim), 1, 0)
    return filters, window(x.shape[1:-1], weight.shape[2:], **placement)


@op("ConvTranspose", channels_last=True)
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    channel_axis: int = 1,
) -> Array:
    x = jnp.moveaxis(x, channel_axis, -1)
    _check(x, weight, weight.shape[0], group, kernel_shape)
    sizes, kernel = x.shape[1:-1], weight.shape[2:]
    where = window(
        sizes, kernel, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    extra = per_axis("output_padding", output_padding, len(sizes), 0)
    padding = where.padding
    if output_shape or auto_pad.startswith("SAME"):
        scaled = [size * stride for size, stride in zip(sizes, where.strides)]
        wanted = output_shape[-len(sizes) :] if output_shape else scaled
        totals = (
            size - stride + extent + more - goal
            for size, stride, extent, more, goal in zip(
                scaled, where.strides, where.extents, extra, wanted
            )
        )
        # A result that is too short grows at its end.
        padding = tuple(shared_out(n, auto_pad) if n >= 0 else (0, n) for n in totals)
    where = where._replace(padding=tuple((lo, hi - n) for (lo, hi), n in zip(padding, extra)))
    grouped = weight.reshape(group, weight.shape[0] // group, *weight.shape[1:])
    filters = grouped.transpose(*range(3, grouped.ndim), 1, 0, 2)
    filters = filters.reshape(*filters.shape[:-2], group * weight.shape[1])
    return _finished(transposed(convolve, x, filters, where, group), bias, channel_axis)


def _check(x: Array, weight: Array, channels: int, group: int, kernel_shape: Ints | None) -> None:
    if x.ndim != weight.ndim or x.ndim < 3:
        raise ValueError(
            f"data and weight must have one rank, 3 or more, not {x.ndim} and {weight.ndim}"
        )
    if x.shape[-1] != channels:
        raise ValueError(f"the data has {x.shape[-1]} channels, but the weight takes {channels}")
    if group < 1 or weight.shape[0] % group:
        raise ValueError(f"the weight's {weight.shape[0]} channels don't split into {group} groups")
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weight's is {weight.shape[2:]}")


def _finished(y: Array, bias: Array | None, channel_axis: int) -> Array:
    if bias is not None:
        if bias.size != y.shape[-1]:
            raise ValueError(f"the bias has {bias.size} values for {y.shape[-1]} channels")
        y = y + per_channel(bias, y.ndim, -1)
    return jnp.moveaxis(y, -1, channel_axis)
