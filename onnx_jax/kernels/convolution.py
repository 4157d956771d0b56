"""Convolution of channels-last data with filters laid out (*kernel, inputs per group, outputs)."""

from functools import partial

from jax import Array, lax

from onnx_jax.kernels.products import contract
from onnx_jax.kernels.window import Window


def convolve(x: Array, filters: Array, window: Window, groups: int = 1) -> Array:
    return _native(x, filters, window, groups)


def convolve_transposed(x: Array, filters: Array, window: Window, groups: int = 1) -> Array:
    """Here the window's padding is cut from the full result, and may be negative."""
    padding = tuple((e - 1 - lo, e - 1 - hi) for e, (lo, hi) in zip(window.extents, window.padding))
    dense = window._replace(strides=(1,) * len(padding), padding=padding)
    return _native(x, lax.rev(filters, range(len(padding))), dense, groups, window.strides)


def _native(
    x: Array, filters: Array, window: Window, groups: int, spread: tuple[int, ...] | None = None
) -> Array:
    rank = len(window.kernel)
    data = (0, rank + 1, *range(1, rank + 1))
    product = partial(
        lax.conv_general_dilated,
        window_strides=window.strides,
        padding=window.padding,
        lhs_dilation=spread,
        rhs_dilation=window.dilations,
        dimension_numbers=lax.ConvDimensionNumbers(data, (rank + 1, rank, *range(rank)), data),
        feature_group_count=groups,
    )
    return contract(product, x, filters)
