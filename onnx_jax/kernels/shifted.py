"""Convolution with no stride that multiplies first, and then shifts each tap's results in place."""

import math
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.patches import patches_by_group
from onnx_jax.kernels.products import einsum, matmul
from onnx_jax.kernels.window import Window


def by_shifted_planes(x: Array, filters: Array, window: Window) -> Array:
    """One product that gives a plane for each tap and output. With few outputs, that is little."""
    *_, inputs, outputs = filters.shape
    rows = lax.optimization_barrier(x.reshape(-1, inputs))
    products = einsum("ok,pk->op", filters.swapaxes(-1, -2).reshape(-1, inputs), rows)
    by_tap = lax.optimization_barrier(products).reshape(-1, outputs, *x.shape[:-1])
    terms = (
        lax.pad(planes, x.dtype.type(0), [(0, 0, 0), (0, 0, 0), *((*e, 0) for e in edges)])
        for planes, edges in zip(jnp.unstack(by_tap), window.edges().values())
    )
    return jnp.moveaxis(lax.optimization_barrier(reduce(lax.add, terms)), 0, -1)


def by_shifted_columns(x: Array, filters: Array, window: Window, groups: int) -> Array:
    """For narrow groups: patches of rows alone, and a group's outputs once for each column."""
    (height, width), step = window.kernel, window.dilations[1]
    rows, columns = window.output_sizes(x.shape[1:-1])
    patches = patches_by_group(x, window._replace(kernel=(height, 1)), groups)
    by_group = filters.reshape(*filters.shape[:-1], groups, -1).transpose(3, 0, 2, 1, 4)
    products = einsum("gpk,gko->gpo", patches, by_group.reshape(groups, patches.shape[-1], -1))
    by_column = lax.optimization_barrier(products).reshape(
        groups, len(x), rows, -1, *by_group.shape[3:]
    )
    terms = (by_column[..., at * step : at * step + columns, at, :] for at in range(width))
    return jnp.moveaxis(reduce(lax.add, terms), 0, 3).reshape(len(x), rows, columns, -1)


def by_tap_products(x: Array, filters: Array, window: Window) -> Array:
    """A product for each tap, over only the positions at which it sees data."""
    terms = []
    for tap, edges in window.edges().items():
        seen, rest = window._replace(padding=edges).cropped(x)
        terms.append(rest.padded(matmul(seen, filters[tap])))
    return reduce(lax.add, terms)


def share_of_data(window: Window, sizes: tuple[int, ...]) -> float:
    """How much of what the taps see is not padding."""
    seen = sum(
        math.prod(max(0, n + min(low, 0) + min(high, 0)) for n, (low, high) in zip(sizes, edges))
        for edges in window.edges().values()
    )
    return seen / math.prod((*window.kernel, *window.output_sizes(sizes)))
