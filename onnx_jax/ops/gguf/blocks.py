"""The table of formats, and ways to read fields from (blocks, bytes) arrays."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.bits import in_groups, join_bits, merge_last, split_bits

Decoder = Callable[[Array], Array]


class Format(NamedTuple):
    elements: int
    size: int  # In bytes.
    decode: Decoder


FORMATS: dict[str, Format] = {}


def block_format(name: str, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS[f"gguf:{name}"] = Format(elements, size, decode)
        return decode

    return register


def words(data: Array, size: int) -> Array:
    """Little-endian unsigned integers of `size` bytes."""
    return join_bits(in_groups(data, size), 8, jnp.uint32)


def half(blocks: Array, at: int = 0) -> Array:
    """The float16 at a byte offset, as a float32 column."""
    return from_half_bits(words(blocks[:, at : at + 2], 2))


def from_half_bits(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits.astype(jnp.uint16), jnp.float16).astype(jnp.float32)


def signed(data: Array) -> Array:
    return lax.bitcast_convert_type(data, jnp.int8)


def planes(data: Array, bits: int, width: int) -> Array:
    """Fields as int32. Each run of `width` bytes gives all its lowest fields, then the next."""
    fields = split_bits(in_groups(data, width), bits).swapaxes(-1, -2)
    return merge_last(fields, 3).astype(jnp.int32)


def spread(values: Array, count: int) -> Array:
    """Each column repeated, to make `count` columns."""
    return jnp.repeat(values, count // values.shape[1], 1)


def times(scales: Array, codes: Array) -> Array:
    """Each scale times its run of codes."""
    return spread(scales.astype(jnp.float32), codes.shape[1]) * codes.astype(jnp.float32)
