"""Pack and Unpack: small codes as a stream of bits.

A group of codes is the digits of one number, and the numbers follow one another with no gaps.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels.bits import in_groups, join_bits, merge_last, split_bits, unpack_bits
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import ints, to_dtype


@op("Pack", since=29)
def pack(
    x: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    radix: int | None = None,
) -> Array:
    radix, places, width = _numbering(bits, radix, group_size)
    word = to_dtype(output_type)
    if word not in (np.uint8, np.uint32):
        raise ValueError(f"output_type must be uint8 or uint32, not {word}")
    faults.require(x <= radix - 1, x, f"a code must be below {radix}")
    digits = in_groups(jnp.moveaxis(x, axis, -1), len(places))
    numbers = (digits.astype(places.dtype) * places).sum(-1, places.dtype)
    stream = merge_last(split_bits(numbers, 1, width))
    return jnp.moveaxis(join_bits(in_groups(stream, 8 * word.itemsize), 1, word.type), -1, axis)


@op("Unpack", since=29, static=("count",))
def unpack(
    x: Array,
    count: np.ndarray,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Array:
    radix, places, width = _numbering(bits, radix, group_size)
    [size], words = ints(count), jnp.moveaxis(x, axis, -1)
    groups = -(-size // len(places))
    expected = -(-groups * width // (8 * x.dtype.itemsize))
    if size < 0 or words.shape[-1] != expected:
        raise ValueError(f"{size} codes take {expected} words, not {words.shape[-1]}")
    stream = unpack_bits(words, 1)[..., : groups * width]
    numbers = join_bits(in_groups(stream, width), 1, places.dtype.type)
    codes = merge_last(numbers[..., None] // places % places.dtype.type(radix))[..., :size]
    return jnp.moveaxis(codes.astype(jnp.uint8), -1, axis)


def _numbering(
    bits: int | None, radix: int | None, group_size: int | None
) -> tuple[int, np.ndarray, int]:
    """The radix, the value of each place in a group, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        radix, group_size = 2**bits, 1
    elif bits is not None or radix is None or group_size is None:
        raise ValueError("give either bits, from 1 to 8, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
        raise ValueError("radix must be from 2 to 256, and radix ** group_size must fit in int64")
    width = (radix**group_size - 1).bit_length()
    places = [radix**place for place in range(group_size)]
    return radix, np.array(places, np.uint32 if width <= 32 else np.uint64), width
