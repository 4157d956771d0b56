"""The formats whose values are evenly spaced integers times a scale."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.bits import merge_last
from onnx_jax.ops.gguf.blocks import block_format, half, planes, signed, spread, times, words


@block_format("q1_0", 128, 18)
def q1_0(b: Array) -> Array:
    return times(half(b), 2 * planes(b[:, 2:], 1, 1) - 1)


@block_format("q2_0", 64, 18)
def q2_0(b: Array) -> Array:
    return times(half(b), planes(b[:, 2:], 2, 1) - 1)


@block_format("q4_0", 32, 18)
def q4_0(b: Array) -> Array:
    return times(half(b), planes(b[:, 2:], 4, 16) - 8)


@block_format("q4_1", 32, 20)
def q4_1(b: Array) -> Array:
    return times(half(b), planes(b[:, 4:], 4, 16)) + half(b, 2)


@block_format("q5_0", 32, 22)
def q5_0(b: Array) -> Array:
    return times(half(b), _five_bits(b[:, 2:]) - 16)


@block_format("q5_1", 32, 24)
def q5_1(b: Array) -> Array:
    return times(half(b), _five_bits(b[:, 4:])) + half(b, 2)


def _five_bits(data: Array) -> Array:
    return 16 * planes(data[:, :4], 1, 1) + planes(data[:, 4:], 4, 16)


@block_format("q8_0", 32, 34)
@block_format("q8_1", 32, 36)
def q8(b: Array) -> Array:
    return times(half(b), signed(b[:, -32:]))


@block_format("q2_k", 256, 84)
def q2_k(b: Array) -> Array:
    scales, floors = times(half(b, 80), b[:, :16] & 15), times(half(b, 82), b[:, :16] >> 4)
    return times(scales, planes(b[:, 16:80], 2, 32)) - spread(floors, 256)


@block_format("q3_k", 256, 110)
def q3_k(b: Array) -> Array:
    steps = planes(b[:, 96:104], 4, 8) + 16 * planes(b[:, 104:108], 2, 4) - 32
    codes = 4 * planes(b[:, :32], 1, 32) + planes(b[:, 32:96], 2, 32) - 4
    return times(times(half(b, 108), steps), codes)


@block_format("q4_k", 256, 144)
def q4_k(b: Array) -> Array:
    return _with_six_bit_scales(b, planes(b[:, 16:], 4, 32))


@block_format("q5_k", 256, 176)
def q5_k(b: Array) -> Array:
    return _with_six_bit_scales(b, 16 * planes(b[:, 16:48], 1, 32) + planes(b[:, 48:], 4, 32))


def _with_six_bit_scales(b: Array, codes: Array) -> Array:
    """Eight scales and eight floors. The last four of each borrow the top bits of the first."""

    def eight(first: Array, last: Array) -> Array:
        return jnp.concatenate([first & 63, 16 * (first >> 6) + last], 1)

    scales = times(half(b), eight(b[:, 4:8], b[:, 12:16] & 15))
    floors = times(half(b, 2), eight(b[:, 8:12], b[:, 12:16] >> 4))
    return times(scales, codes) - spread(floors, 256)


@block_format("q6_k", 256, 210)
def q6_k(b: Array) -> Array:
    codes = planes(b[:, :128], 4, 64) + 16 * planes(b[:, 128:192], 2, 32) - 32
    return times(times(half(b, 208), signed(b[:, 192:208])), codes)


@block_format("q8_k", 256, 292)
def q8_k(b: Array) -> Array:
    return times(lax.bitcast_convert_type(words(b[:, :4], 4), jnp.float32), signed(b[:, 4:260]))


@block_format("tq1_0", 256, 54)
def tq1_0(b: Array) -> Array:
    def digits(data: Array, count: int) -> Array:
        """A byte is a fraction in base 3. Multiplying by 3 drops its first digit."""
        rest = data[:, None] * 3 ** np.arange(count, dtype=np.uint8)[:, None]
        return merge_last(rest.astype(jnp.int32) * 3 >> 8)

    runs = [digits(b[:, :32], 5), digits(b[:, 32:48], 5), digits(b[:, 48:52], 4)]
    return times(half(b, 52), jnp.concatenate(runs, 1) - 1)


@block_format("tq2_0", 256, 66)
def tq2_0(b: Array) -> Array:
    return times(half(b, 64), planes(b[:, :64], 2, 32) - 1)
