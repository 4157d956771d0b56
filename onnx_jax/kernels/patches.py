"""Convolution spelled out, from what the window sees at each position."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.products import (
    einsum,
    matmul,
    matmul_transposed,
    suits_transposed,
    unprepared,
)
from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window


def by_multiply_adds(x: Array, filters: Array, window: Window) -> Array:
    """One loop, which XLA can fuse with the nodes that follow."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    padded = lax.optimization_barrier(window.padded(x).astype(wide))
    filters = unprepared(filters.astype(wide))
    terms = [
        seen[..., at : at + 1] * row
        for tap, seen in window.unpadded.taps(padded)
        for at, row in enumerate(filters[tap])
    ]
    # Two sums, so that an addition needn't wait for the one before it.
    chains = (reduce(lax.add, terms[start::2]) for start in range(min(2, len(terms))))
    return reduce(lax.add, chains).astype(x.dtype)


def by_patches(x: Array, filters: Array, window: Window, groups: int) -> Array:
    """One product, of the patches with the filters."""
    if groups > 1:
        by_group = filters.reshape(-1, groups, filters.shape[-1] // groups).swapaxes(0, 1)
        y = einsum("gpk,gko->gpo", patches_by_group(x, window, groups), by_group)
        return y.swapaxes(0, 1).reshape(len(x), *window.output_sizes(x.shape[1:-1]), -1)
    if not target().prepared:
        seen = [tap for _, tap in window.taps(x)]
        return _with_filters_as_stored(seen, jnp.moveaxis(filters, -1, 0))
    patches, matrix = _patches(x, window), lax.collapse(filters, 0, -1)
    if suits_transposed(patches, matrix):
        return matmul_transposed(patches, matrix.T)
    return matmul(patches, matrix)


def _patches(x: Array, window: Window) -> Array:
    """Stacked an axis at a time, which XLA makes one kernel. Else each tap would have its own."""
    if math.prod(window.kernel) == 1 or target().derivatives:
        return jnp.concatenate([tap for _, tap in window.taps(x)], -1)
    seen = [tap for _, tap in window.unpadded.taps(lax.optimization_barrier(window.padded(x)))]
    for size in reversed(window.kernel):
        seen = [jnp.stack(seen[at : at + size], x.ndim - 1) for at in range(0, len(seen), size)]
    return lax.collapse(seen[0], x.ndim - 1)


def suits_stored_rows(x: Array, filters: Array, window: Window) -> bool:
    """Whether `by_patches` would only turn the filters back into the order that the file has."""
    if math.prod(window.kernel) > 1 or jax.export.is_symbolic_dim(x.size):
        return False
    seen = jax.ShapeDtypeStruct((len(x), *window.output_sizes(x.shape[1:-1]), x.shape[-1]), x.dtype)
    return suits_transposed(seen, jax.ShapeDtypeStruct(filters.shape[-2:], filters.dtype))


def by_stored_rows(x: Array, weight: Array, window: Window) -> Array:
    """A 1x1 convolution that needs no copy of its (outputs, inputs, 1, 1) weight."""
    [(_, seen)] = window.taps(x)
    return matmul_transposed(seen, lax.collapse(weight, 1))


def patches_by_group(x: Array, window: Window, groups: int) -> Array:
    inputs = x.shape[-1] // groups
    if math.prod(window.kernel) == 1:
        [(_, seen)] = window.taps(x)
        return seen.reshape(-1, groups, inputs).swapaxes(0, 1)
    by_group = jnp.moveaxis(x.reshape(*x.shape[:-1], groups, inputs), -2, 0)
    patches = _patches(lax.collapse(by_group, 0, 2), window)
    return patches.reshape(groups, -1, patches.shape[-1])


def _with_filters_as_stored(seen: list[Array], filters: Array) -> Array:
    """Files have outputs first and taps last. The smaller operand is arranged like the other."""
    *positions, _ = seen[0].shape
    if not jax.export.is_symbolic_dim(rows := math.prod(positions)) and rows <= len(filters):
        patches, filters = jnp.stack(seen, -1), jnp.moveaxis(filters, -1, 1)
    else:
        patches = jnp.concatenate(seen, -1)
    matrix = lax.optimization_barrier(lax.collapse(filters, 1))
    return matmul_transposed(patches.reshape(rows, -1), matrix).reshape(*positions, len(matrix))
