"""Chooses how to convolve channels-last data with filters of (*kernel, group inputs, outputs)."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.convolution_gradients import with_own_gradients
from onnx_jax.kernels.depthwise import depthwise
from onnx_jax.kernels.equivalents import in_blocks, layer_by_layer, undilated, without_idle_taps
from onnx_jax.kernels.native_convolution import native, of_any_size, planar
from onnx_jax.kernels.patches import by_multiply_adds, by_patches
from onnx_jax.kernels.pieces import in_parts, in_strips
from onnx_jax.kernels.planes import by_planes
from onnx_jax.kernels.shifted import (
    by_shifted_columns,
    by_shifted_planes,
    by_tap_products,
    share_of_data,
)
from onnx_jax.kernels.target import target
from onnx_jax.kernels.toom_cook import TILE
from onnx_jax.kernels.window import MOST_TAPS, Window
from onnx_jax.kernels.winograd import winograd
from onnx_jax.kernels.winograd_1d import spared_taps, winograd_1d

_MOST_GROUPS, _MOST_PRODUCTS = 8, 16
"""Wide groups are fastest as a convolution each, but each adds to compile time too."""

_MOST_SUMMED = 27
"""Terms of a convolution that a plain loop adds up about as fast as a product does."""

_LEAST_SPARED = 2**29
"""Multiplications, several milliseconds' worth, that repay a tenth of a second of compiling."""

_FEW_CHANNELS, _VECTOR, _WIDE = 4, 16, 32


def convolve(x: Array, filters: Array, window: Window, groups: int = 1) -> Array:
    if any(map(jax.export.is_symbolic_dim, x.shape[1:])):
        return of_any_size(x, filters, window, groups)
    if target().platform == "tpu":
        return native(x, filters, window, groups)
    sizes = window.output_sizes(x.shape[1:-1])
    if 0 in (*sizes, *x.shape, *filters.shape):
        return jnp.zeros((x.shape[0], *sizes, filters.shape[-1]), x.dtype)
    on_cpu = target().platform == "cpu" and not jax.export.is_symbolic_dim(x.shape[0])
    if on_cpu:
        x, filters, window = without_idle_taps(x, filters, window)
    if on_cpu and target().derivatives and not _is_fast_to_derive(x, filters, window, groups):
        return with_own_gradients(convolve, x, filters, window, groups)
    taps = math.prod(window.kernel)
    if target().read_once and groups == 1 and taps * x.shape[-1] <= _MOST_SUMMED:
        return by_multiply_adds(x, filters, window)
    if taps == 1 and groups == 1 and not _suits_cudnn(x, window):
        return by_patches(x, filters, window, groups)
    if on_cpu and _suits_planes(x, filters, window):
        if taps * filters.shape[-2] <= 2 * MOST_TAPS:
            return by_planes(x, filters, window, groups)
        return in_parts(partial(convolve, groups=groups), x, filters, window)
    if filters.shape[-2] == 1 and groups > 1 and taps <= MOST_TAPS:
        return depthwise(x, filters, window)
    if on_cpu and groups == 1 and _suits_multiply_adds(filters):
        return lax.optimization_barrier(by_multiply_adds(x, filters, window))
    if groups == 1 and taps > 1 and _suits_blocks(filters, window):
        return convolve(*in_blocks(x, filters, window))
    return (_on_cpu if on_cpu else native)(x, filters, window, groups)


def _on_cpu(x: Array, filters: Array, window: Window, groups: int) -> Array:
    again, taps = partial(convolve, groups=groups), math.prod(window.kernel)
    if len(window.kernel) > 2 and filters.shape[-2:] != (1, groups):
        return layer_by_layer(again, x, filters, window, groups)
    if _suits_winograd(x, filters, window, groups):
        if max(window.dilations) > 1:
            return undilated(again, x, filters, window)
        return winograd(*_widened(x, filters), window, groups).astype(x.dtype)
    if groups == 1 and _suits_winograd_1d(x, filters, window):
        return winograd_1d(*_widened(x, filters), window).astype(x.dtype)
    if 1 < groups <= _MOST_GROUPS and taps > 1 and filters.shape[-2] >= _WIDE:
        pairs = zip(jnp.split(x, groups, -1), jnp.split(filters, groups, -1))
        return jnp.concatenate([convolve(*pair, window) for pair in pairs], -1)
    if taps > MOST_TAPS and (groups > 1 or target().derivatives or len(window.kernel) > 2):
        return in_parts(again, x, filters, window)
    if groups == 1 and _suits_tap_products(x, filters, window):
        return by_tap_products(*_widened(x, filters), window).astype(x.dtype)
    if taps <= MOST_TAPS and _suits_spelling_out(x, filters, window, groups):
        return _spelled_out(x, filters, window, groups)
    return planar(*_widened(x, filters), window, groups).astype(x.dtype)


def _is_fast_to_derive(x: Array, filters: Array, window: Window, groups: int) -> bool:
    """Whether the work is in plain products. XLA's derived convolutions miss its fast path."""
    if math.prod(window.kernel) == 1 or _suits_winograd(x, filters, window, groups):
        return True
    is_tiled = window.kernel == window.extents == window.strides
    return groups == 1 and (is_tiled or _has_few_positions(x, filters, window))


def _widened(x: Array, filters: Array) -> tuple[Array, Array]:
    """For the kernels that are slow in 16 bits, or would round each of their partial sums."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    return x.astype(wide), filters.astype(wide)


def _spelled_out(x: Array, filters: Array, window: Window, groups: int) -> Array:
    """A product that has the taps on the side with fewer channels."""
    size = _positions(x, window) * math.prod(window.kernel) * x.dtype.itemsize
    if groups == 1 and _is_thin(filters, window):
        wide, filters = _widened(x, filters)
        y = in_strips(
            lambda x, window: by_shifted_planes(x, filters, window),
            wide,
            window,
            size * filters.shape[-1],
        )
        return y.astype(x.dtype)
    kernel = by_shifted_columns if _suits_columns(x, filters, window, groups) else by_patches
    return in_strips(
        lambda x, window: kernel(x, filters, window, groups), x, window, size * x.shape[-1]
    )


def _positions(x: Array, window: Window) -> int:
    return x.shape[0] * math.prod(window.output_sizes(x.shape[1:-1]))


def _has_few_positions(x: Array, filters: Array, window: Window) -> bool:
    """Whether packing the filters costs more than the patches do."""
    return _positions(x, window) <= (1 if target().prepared else 4) * filters.shape[-1]


def _is_thin(filters: Array, window: Window) -> bool:
    inputs, outputs = filters.shape[-2:]
    return max(window.strides) == 1 and outputs < _VECTOR and 2 * outputs <= inputs


def _suits_columns(x: Array, filters: Array, window: Window, groups: int) -> bool:
    if x.ndim != 4 or x.dtype.itemsize < 4 or window.strides[1] > 1 or min(window.kernel) < 3:
        return False
    is_narrow = _FEW_CHANNELS < filters.shape[-1] // groups <= min(_VECTOR, filters.shape[-2])
    return groups > 1 and is_narrow and x.shape[2] >= 4 * window.extents[1]


def _suits_spelling_out(x: Array, filters: Array, window: Window, groups: int) -> bool:
    """XLA's convolution is slow with groups, with tiny patches and with few positions."""
    taps, (inputs, outputs) = math.prod(window.kernel), filters.shape[-2:]
    return (
        groups > 1
        or (taps <= 4 and inputs <= _VECTOR)
        or (_is_thin(filters, window) and taps * outputs <= 4 * inputs)
        or _has_few_positions(x, filters, window)
        or (target().multiplies_bfloat16 and inputs >= _WIDE)
    )


def _suits_multiply_adds(filters: Array) -> bool:
    """A product of so few terms and outputs is mostly the copying of its operands."""
    return math.prod(filters.shape[:-1]) <= _MOST_SUMMED and filters.shape[-1] <= _VECTOR


def _suits_planes(x: Array, filters: Array, window: Window) -> bool:
    is_few = max(x.shape[-1], filters.shape[-1]) <= _FEW_CHANNELS
    return is_few and max(window.strides) == 1 and x.shape[-2] >= _VECTOR


def _suits_tap_products(x: Array, filters: Array, window: Window) -> bool:
    if max(window.strides) > 1 or math.prod(window.kernel) > _MOST_PRODUCTS:
        return False
    if not target().prepared and _positions(x, window) <= filters.shape[-1]:
        return False  # Arranging the filters would be most of the work.
    return min(filters.shape[-2:]) >= _WIDE and 0 < share_of_data(window, x.shape[1:-1]) < 0.68


def _suits_cudnn(x: Array, window: Window) -> bool:
    """On the matrix unit, cuDNN has more kernels to try for a 1x1 convolution than a product has.

    A stride would also need a kernel that slices.
    """
    if target().platform != "gpu" or jax.export.is_symbolic_dim(x.size):
        return False
    return max(window.strides) > 1 or x.dtype.itemsize == 2 or target().precision != "float32"


def _suits_winograd(x: Array, filters: Array, window: Window, groups: int) -> bool:
    if window[:2] != ((3, 3), (1, 1)) or x.dtype == jnp.float64:
        return False
    sizes = zip(window.output_sizes(x.shape[1:-1]), window.dilations)
    rows, columns = (-(-size // step) for size, step in sizes)
    tiles = x.shape[0] * math.prod(window.dilations) * -(-rows // TILE) * -(-columns // TILE)
    # The transformed filters are four times as large, so they must be used often enough.
    fewest = 0 if target().prepared else filters.shape[-1] // 4
    is_wide = min(filters.shape[-2], filters.shape[-1] // groups) >= _WIDE
    return is_wide and min(rows, columns) >= TILE and tiles >= max(16, fewest)


def _suits_winograd_1d(x: Array, filters: Array, window: Window) -> bool:
    """Centred filters only. A causal one must keep a NaN from reaching back through its tile."""
    if window.strides != (1,) or any(2 * n + 1 != window.extents[0] for n in window.padding[0]):
        return False
    if x.dtype == jnp.float64 or target().multiplies_bfloat16:
        return False
    taps, inputs, outputs = filters.shape
    positions, spared = _positions(x, window), spared_taps(taps)
    is_long = x.shape[1] >= 8 * TILE * window.dilations[0] and positions >= max(inputs, outputs)
    repays_transforms = spared * min(inputs, outputs) >= 160
    return is_long and repays_transforms and spared * inputs * outputs * positions >= _LEAST_SPARED


def _suits_blocks(filters: Array, window: Window) -> bool:
    if max(window.strides) == 1 or max(window.dilations) > 1:
        return False
    inputs, outputs = filters.shape[-2:]
    is_fast_as_it_is = target().platform == "cpu" and outputs > _VECTOR
    # An image's three channels leave most of a vector or a matrix unit idle.
    return window.kernel == window.strides or (inputs <= _FEW_CHANNELS and not is_fast_as_it_is)
