"""Floats as integers, and small unsigned fields inside wider ones, least significant first."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike


def ordinals(x: Any) -> Any:
    """Integers in the order of the floats `x`, for NumPy or JAX. Neighbours differ by one.

    They make `x < t` into `x <= t - 1` exactly, where XLA would flush a subnormal float to zero.
    """
    xp, integer = x.__array_namespace__(), np.dtype(f"i{x.dtype.itemsize}")
    bits = x.view(integer)
    return xp.where(bits < 0, -(bits & np.iinfo(integer).max), bits)


def split_bits(words: Array, bits: int, count: int | None = None) -> Array:
    """Each word's first `count` fields, by default all, along a new last axis."""
    count = 8 * words.dtype.itemsize // bits if count is None else count
    shifts = np.arange(0, count * bits, bits, dtype=words.dtype)
    return (words[..., None] >> shifts) & np.array(2**bits - 1, words.dtype)


def unpack_bits(words: Array, bits: int) -> Array:
    """The fields of all the words along the last axis, in one row."""
    return merge_last(split_bits(words, bits))


def join_bits(fields: Array, bits: int, dtype: DTypeLike) -> Array:
    """One word from the fields along the last axis."""
    shifts = np.arange(0, fields.shape[-1] * bits, bits).astype(dtype)
    return (fields.astype(dtype) << shifts).sum(-1, dtype)


def merge_last(x: Array, count: int = 2) -> Array:
    return jax.lax.collapse(x, x.ndim - count)


def in_groups(x: Array, size: int) -> Array:
    """The last axis in groups of `size`, the last of them filled up with zeros."""
    groups = -(-x.shape[-1] // size)
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, groups * size - x.shape[-1])])
    return padded.reshape(*x.shape[:-1], groups, size)
