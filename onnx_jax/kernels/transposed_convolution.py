"""ConvTranspose as a dense convolution that gives each phase of the stride its own channels."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.convolution import MOST_TAPS, convolve
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window


def convolve_transposed(x: Array, filters: Array, window: Window, groups: int = 1) -> Array:
    """Here the window's padding is cut from the full result, and may be negative."""
    rank, zero = len(window.kernel), filters.dtype.type(0)
    kernel = [-(-extent // stride) for extent, stride in zip(window.extents, window.strides)]
    gaps = [
        (0, size * stride - extent, step - 1)
        for size, stride, extent, step in zip(
            kernel, window.strides, window.extents, window.dilations
        )
    ]
    filters = lax.pad(filters, zero, [*gaps, (0, 0, 0), (0, 0, 0)])
    inputs, outputs = filters.shape[-2], filters.shape[-1] // groups
    taps, phases = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    split = filters.reshape(
        *(n for pair in zip(kernel, window.strides) for n in pair), inputs, groups, outputs
    )
    split = lax.rev(split, taps).transpose(*taps, 2 * rank, 2 * rank + 1, *phases, 2 * rank + 2)
    dense = Window.dense(tuple(kernel))._replace(padding=tuple((n - 1, n - 1) for n in kernel))
    if inputs == outputs == 1 and groups > 1 and _suits_one_loop(x, dense):
        y = _depthwise_phases(x, split, dense)
    else:
        y = _phases_as_channels(x, split, dense)
    sizes = (n * stride for n, stride in zip(y.shape[1::2], window.strides))
    y = y.reshape(y.shape[0], *sizes, groups * outputs)
    crops = [(-low, -high - gap, 0) for (low, high), (_, gap, _) in zip(window.padding, gaps)]
    return lax.pad(y, zero, [(0, 0, 0), *crops, (0, 0, 0)])


def _phases_as_channels(x: Array, split: Array, dense: Window) -> Array:
    """From (*kernel, inputs, groups, *phases, outputs). Each spatial axis gets one of phases."""
    rank = len(dense.kernel)
    channels = split.shape[rank + 1 :]
    y = convolve(x, lax.collapse(split, rank + 1), dense, channels[0])
    woven = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    return y.reshape(*y.shape[:-1], *channels).transpose(0, *woven, rank + 1, 2 * rank + 2)


def _depthwise_phases(x: Array, split: Array, dense: Window) -> Array:
    """The same in one loop, which keeps the channels innermost and so is vectorised."""
    rank, wide = len(dense.kernel), jnp.promote_types(x.dtype, jnp.float32)
    filters = jnp.moveaxis(split.squeeze((rank, -1)), rank, -1).astype(wide)
    padded = lax.optimization_barrier(dense.padded(x).astype(wide))
    first, *others = (
        lax.expand_dims(seen, range(2, 2 * rank + 1, 2))
        * lax.expand_dims(filters[tap], range(0, 2 * rank, 2))
        for tap, seen in dense.unpadded.taps(padded)
    )
    return lax.optimization_barrier(sum(others, first).astype(x.dtype))


def _suits_one_loop(x: Array, dense: Window) -> bool:
    if target().platform != "cpu" or jax.export.is_symbolic_dim(x.size):
        return False
    return x.size > 0 and math.prod(dense.kernel) <= MOST_TAPS
