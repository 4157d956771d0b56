"""The formats whose codes are rows of a table."""

from functools import cache
from pathlib import Path

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array

from onnx_jax.kernels.bits import join_bits, merge_last, split_bits
from onnx_jax.ops.gguf.blocks import (
    block_format,
    from_half_bits,
    half,
    planes,
    spread,
    times,
    words,
)

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_FLOAT4 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32) + 0.0


@block_format("iq4_nl", 32, 18)
def iq4_nl(b: Array) -> Array:
    return times(half(b), _look_up(_NONLINEAR, planes(b[:, 2:], 4, 16)))


@block_format("iq4_xs", 256, 136)
def iq4_xs(b: Array) -> Array:
    steps = 16 * planes(b[:, 2:4], 2, 1) + planes(b[:, 4:8], 4, 1) - 32
    return times(times(half(b), steps), _look_up(_NONLINEAR, planes(b[:, 8:], 4, 16)))


@block_format("mxfp4", 32, 17)
def mxfp4(b: Array) -> Array:
    halved_powers = np.exp2(np.arange(256) - 128.0)  # Halved, the largest still fits in float32.
    return times(_look_up(halved_powers, b[:, :1]), _look_up(2 * _FLOAT4, planes(b[:, 1:], 4, 16)))


@block_format("nvfp4", 64, 36)
def nvfp4(b: Array) -> Array:
    # A scale is a float8 whose sign is ignored. The code for NaN means 0, unless the sign is set.
    scales = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    table = np.concatenate([scales, [0], scales, [480]])
    return times(_look_up(table, b[:, :4]), _look_up(_FLOAT4, planes(b[:, 4:], 4, 8)))


@block_format("iq2_xxs", 256, 66)
def iq2_xxs(b: Array) -> Array:
    groups = b[:, 2:].reshape(-1, 8, 8)
    rows, extras = merge_last(groups[..., :4]), words(merge_last(groups[..., 4:]), 4)
    signs = _even_signs(merge_last(split_bits(extras, 7)))
    return times(_odd_steps(b, extras >> 28) / 8, _rows("iq2xxs", rows) * signs)


@block_format("iq2_xs", 256, 74)
def iq2_xs(b: Array) -> Array:
    entries = words(b[:, 2:66], 2)
    codes = _rows("iq2xs", entries & 511) * _even_signs(entries >> 9)
    return times(_odd_steps(b, planes(b[:, 66:], 4, 1)) / 8, codes)


@block_format("iq2_s", 256, 82)
def iq2_s(b: Array) -> Array:
    codes = _rows("iq2s", b[:, 2:34] + 256 * planes(b[:, 66:74], 2, 1)) * _signs(b[:, 34:66])
    return times(_odd_steps(b, planes(b[:, 74:], 4, 1)) / 8, codes)


@block_format("iq3_xxs", 256, 98)
def iq3_xxs(b: Array) -> Array:
    extras = words(b[:, 66:], 4)
    codes = _rows("iq3xxs", b[:, 2:66]) * _even_signs(merge_last(split_bits(extras, 7)))
    return times(_odd_steps(b, extras >> 28) / 4, codes)


@block_format("iq3_s", 256, 110)
def iq3_s(b: Array) -> Array:
    codes = _rows("iq3s", b[:, 2:66] + 256 * planes(b[:, 66:74], 1, 1)) * _signs(b[:, 74:106])
    return times(_odd_steps(b, planes(b[:, 106:], 4, 1)), codes)


@block_format("iq1_s", 256, 50)
def iq1_s(b: Array) -> Array:
    extras = words(b[:, 34:], 2)
    rows = b[:, 2:34] + 256 * merge_last(split_bits(extras, 3, 4))
    return times(_odd_steps(b, (extras >> 12) & 7), _shifted_trits(rows, extras >> 15))


@block_format("iq1_m", 256, 56)
def iq1_m(b: Array) -> Array:
    nibbles, extras = planes(b[:, 32:48], 4, 1), words(b[:, 48:], 2)
    scale = from_half_bits(join_bits(extras >> 12, 4, jnp.uint32))[:, None]
    scales = times(scale, 2 * merge_last(split_bits(extras, 3, 4)) + 1)
    return times(scales, _shifted_trits(b[:, :32] + 256 * (nibbles & 7), nibbles >> 3))


def _odd_steps(b: Array, steps: Array) -> Array:
    return times(half(b), 2 * steps + 1)


def _shifted_trits(rows: Array, down: Array) -> Array:
    return _rows("iq1s", rows) + spread(0.125 - 0.25 * down.astype(jnp.float32), 256)


def _signs(data: Array) -> Array:
    return (1 - 2 * planes(data, 1, 1)).astype(jnp.float32)


def _even_signs(sevens: Array) -> Array:
    """Seven sign bits, and an eighth that makes the count of minus signs even."""
    sevens = sevens.astype(jnp.uint8)
    return _signs(sevens | jnp.bitwise_count(sevens) << 7)


def _rows(codebook: str, indices: Array) -> Array:
    return merge_last(_look_up(_codebooks()[codebook], indices))


def _look_up(table: np.ndarray, indices: Array) -> Array:
    return jnp.take(table.astype(np.float32), indices.astype(jnp.int32), 0, mode="clip")


@cache
def _codebooks() -> dict[str, np.ndarray]:
    with np.load(Path(__file__).with_name("codebooks.npz")) as file:
        return dict(file)
