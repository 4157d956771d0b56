"""ConvTranspose as a dense convolution that gives each phase of the stride its own channels."""

import math

from jax import Array, lax

from onnx_jax.kernels.convolution import convolve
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
    y = convolve(
        x,
        split.reshape(*kernel, inputs, groups * math.prod(window.strides) * outputs),
        dense,
        groups,
    )

    batch, *sizes, _ = y.shape
    y = y.reshape(batch, *sizes, groups, *window.strides, outputs)
    woven = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    y = y.transpose(0, *woven, rank + 1, 2 * rank + 2)
    y = y.reshape(batch, *(n * s for n, s in zip(sizes, window.strides)), groups * outputs)
    crops = [(-low, -high - gap, 0) for (low, high), (_, gap, _) in zip(window.padding, gaps)]
    return lax.pad(y, zero, [(0, 0, 0), *crops, (0, 0, 0)])
