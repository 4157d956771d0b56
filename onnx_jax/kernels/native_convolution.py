"""XLA's own convolution, in the forms in which it is fast and differentiable."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.products import contract
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window


def native(x: Array, filters: Array, window: Window, groups: int, exact: bool = False) -> Array:
    rank = len(window.kernel)
    data, order = (0, rank + 1, *range(1, rank + 1)), (rank + 1, rank, *range(rank))
    if target().platform == "gpu":  # cuDNN reads filters as (outputs, *kernel, inputs).
        filters, order = jnp.moveaxis(filters, -1, 0), data
    product = partial(
        lax.conv_general_dilated,
        window_strides=window.strides,
        padding=window.padding,
        rhs_dilation=window.dilations,
        dimension_numbers=lax.ConvDimensionNumbers(data, order, data),
        feature_group_count=groups,
    )
    return product(x, filters) if exact else contract(product, x, filters)


def of_any_size(x: Array, filters: Array, window: Window, groups: int) -> Array:
    """JAX has no gradient where a stride leaves a symbolic remainder, so that is cut off first."""
    if max(window.strides) == 1:
        return native(x, filters, window, groups)
    sizes = x.shape[1:-1]
    axes = zip(window.output_sizes(sizes), window.strides, window.extents, sizes, window.padding)
    pads = tuple(
        (low, (n - 1) * step + extent - size - low) for n, step, extent, size, (low, _) in axes
    )
    exact = window._replace(padding=pads).padded(x)
    return native(exact, filters, window.unpadded, groups)


def planar(x: Array, filters: Array, window: Window, groups: int) -> Array:
    """The fast convolution on CPU takes two dimensions, and no output larger than the input."""
    sizes = x.shape[1:-1]
    if len(sizes) == 1:
        lifted = Window._make((one, *axis) for one, axis in zip((1, 1, 1, (0, 0)), window))
        return planar(x[:, None], filters[None], lifted, groups)[:, 0]
    if any(max(pair) > n for *pair, n in zip(window.output_sizes(sizes), window.kernel, sizes)):
        x, window = window.padded(x), window.unpadded
    return native(x, filters, window, groups, exact=True)
