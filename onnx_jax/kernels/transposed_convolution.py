"""ConvTranspose as a dense convolution that gives each phase of the stride its own channels."""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import MOST_TAPS, Window

Convolve = Callable[[Array, Array, Window, int], Array]

_WIDE, _MOST_PHASES = 32, 8


def convolve_transposed(
    convolve: Convolve, x: Array, filters: Array, window: Window, groups: int = 1
) -> Array:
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
    # As (*kernel, inputs, groups, *phases, outputs).
    split = lax.rev(split, taps).transpose(*taps, 2 * rank, 2 * rank + 1, *phases, 2 * rank + 2)
    dense = Window.dense(tuple(kernel))._replace(padding=tuple((n - 1, n - 1) for n in kernel))
    if inputs == outputs == 1 and groups > 1 and _suits_one_loop(x, dense):
        y = _depthwise_phases(x, split, dense)
    elif _suits_phases_apart(window, dense, min(inputs, outputs)):
        y = _woven(_phases_apart(convolve, x, split, window), split)
    else:
        y = _woven(convolve(x, lax.collapse(split, rank + 1), dense, groups), split)
    sizes = (n * stride for n, stride in zip(y.shape[1::2], window.strides))
    y = y.reshape(y.shape[0], *sizes, groups * outputs)
    crops = [(-low, -high - gap, 0) for (low, high), (_, gap, _) in zip(window.padding, gaps)]
    return lax.pad(y, zero, [(0, 0, 0), *crops, (0, 0, 0)])


def _woven(y: Array, split: Array) -> Array:
    """Each spatial axis gets one of phases."""
    rank = y.ndim - 2
    woven = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    y = y.reshape(*y.shape[:-1], *split.shape[rank + 1 :])
    return y.transpose(0, *woven, rank + 1, 2 * rank + 2)


def _phases_apart(convolve: Convolve, x: Array, split: Array, window: Window) -> Array:
    """A convolution for each phase, without the zeros that fill the shorter ones' filters."""
    rank, results = len(window.kernel), []
    longest, groups = split.shape[:rank], split.shape[rank + 1]
    for phase in itertools.product(*map(range, window.strides)):
        kernel = tuple(map(len, map(range, phase, window.extents, window.strides)))
        filters = lax.collapse(split[*(slice(-n, None) for n in kernel), :, :, *phase], rank + 1)
        padding = tuple((n - 1, most - 1) for n, most in zip(kernel, longest))
        y = convolve(x, filters, Window.dense(kernel)._replace(padding=padding), groups)
        results.append(y.reshape(*y.shape[:-1], groups, -1))
    return lax.collapse(jnp.concatenate(results, -1), rank + 1)


def _suits_phases_apart(window: Window, dense: Window, channels: int) -> bool:
    phases = math.prod(window.strides)
    if target().platform != "cpu" or channels < _WIDE or phases > _MOST_PHASES:
        return False
    has_every_phase = all(extent >= n for extent, n in zip(window.extents, window.strides))
    return has_every_phase and phases * math.prod(dense.kernel) > 1.5 * math.prod(window.extents)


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
