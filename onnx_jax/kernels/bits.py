"""Small unsigned fields inside wider integers, least significant first."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike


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
