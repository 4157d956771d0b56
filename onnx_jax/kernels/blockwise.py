"""Products with a matrix that stays in memory as packed codes, with a scale for each block."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels import products
from onnx_jax.kernels.bits import in_groups, join_bits
from onnx_jax.kernels.target import target

_FEW_ROWS = 4
"""Up to here, decoding the matrix for each row is cheaper than writing it out as floats."""

_MANY_WORDS = 2**18
"""The partial sums of this many fill a processor's L2 cache."""

_TILE_WIDTH = 512


class Blocks(NamedTuple):
    """A matrix of `(code - zero) * scale`. Outputs come last, so that decoding is vectorised."""

    words: Array  # (blocks, words in a block, outputs), uint32.
    scales: Array  # (blocks, 1, outputs).
    zeros: Array | float  # The same, or one number.
    bits: int

    @classmethod
    def from_rows(cls, data: Array, scales: Array, zeros: Array | float, bits: int) -> "Blocks":
        """From (outputs, blocks, bytes) codes and (outputs, blocks) scales and zero points."""
        words = join_bits(in_groups(data, 4), 8, jnp.uint32).transpose(1, 2, 0)
        if isinstance(zeros, Array):
            zeros = products.unprepared(zeros.T)[:, None]
        scales = products.unprepared(scales.T.astype(jnp.float32))[:, None]
        return cls(products.unprepared(words), scales, zeros, bits)

    def codes(self) -> Array:
        """As (blocks, block size, outputs) floats."""
        shifts = np.arange(0, 32, self.bits, dtype=np.uint32)[:, None]
        fields = (self.words[:, :, None] >> shifts) & np.uint32(2**self.bits - 1)
        return jax.lax.collapse(fields.astype(jnp.int32).astype(jnp.float32), 1, 3)


def decoded_for(x: Array, packed: Array) -> tuple[Array, Array]:
    """Ties packed weights to their input. Else XLA decodes them all before a loop, as floats."""
    return jax.lax.optimization_barrier((x, packed))


def matmul(x: Array, matrix: Blocks) -> Array:
    """`x @ matrix`. The matrix's rows beyond the length of x's are padding."""
    rows, words = decoded_for(jax.lax.collapse(x[None], 0, x.ndim), matrix.words)
    matrix = matrix._replace(words=words)
    if not jax.export.is_symbolic_dim(rows.shape[0]) and 0 < rows.shape[0] <= _FEW_ROWS:
        y = _while_decoding(rows.astype(jnp.float32), matrix).astype(x.dtype)
    elif target().platform == "cpu" and words.size > 4 * _MANY_WORDS:
        y = _by_tiles(rows, matrix)
    else:
        y = _after_decoding(rows, matrix)
    return y.reshape(*x.shape[:-1], y.shape[-1])


def _after_decoding(rows: Array, matrix: Blocks) -> Array:
    dense = jax.lax.collapse((matrix.codes() - matrix.zeros) * matrix.scales, 0, 2)
    return products.matmul(rows, dense[: rows.shape[-1]].astype(rows.dtype))


def _by_tiles(rows: Array, matrix: Blocks) -> Array:
    """Decodes a large matrix a few columns at a time, so that the floats stay in the cache."""
    outputs = matrix.words.shape[-1]
    width = min(outputs, _TILE_WIDTH)

    def add_tile(y: Array, start: Any) -> tuple[Array, None]:
        def cut(x: Any) -> Any:
            return jax.lax.dynamic_slice_in_dim(x, start, width, -1) if np.ndim(x) else x

        tile = _after_decoding(rows, Blocks._make(map(cut, matrix)))
        return jax.lax.dynamic_update_slice_in_dim(y, tile, start, -1), None

    starts = np.minimum(np.arange(0, outputs, width), outputs - width).astype(np.int32)
    return jax.lax.scan(add_tile, jnp.zeros((rows.shape[0], outputs), rows.dtype), starts)[0]


def _while_decoding(rows: Array, matrix: Blocks) -> Array:
    """One fused loop over the words gives partial sums, which are then added up."""
    words, scales, zeros, bits = matrix
    (blocks, length, outputs), per_word = words.shape, 32 // bits
    x = in_groups(rows, length * per_word).reshape(-1, blocks, length, per_word, 1)
    # Taking several words at once costs compile time, but keeps the partial sums in the cache.
    step = length // math.gcd(length, 4) if words.size > _MANY_WORDS else length
    parts = (slice(start, start + step) for start in range(0, length, step))
    total = sum(_word_sums(x[:, :, part], words[:, part], zeros, bits) for part in parts)
    terms = (total * scales).reshape(-1, blocks * step, outputs)
    if target().platform != "cpu":
        return terms.sum(1)
    # A sum would draw the decoding into XLA's library for reductions, 25 times slower at it.
    # The default precision is exact on a CPU, and only it gets the kernel for one row.
    ones = jnp.ones((1, blocks * step), jnp.float32)
    return jnp.concatenate([jnp.matmul(ones, row, precision="default") for row in terms])


def _word_sums(x: Array, words: Array, zeros: Array | float, bits: int) -> Array:
    """Each word's codes times their inputs, at a mask, a conversion and an FMA for each code.

    A code is masked where it lies, and the input is divided by that place's value instead.
    """
    shifts = range(0, 32, bits)
    codes = [words & np.uint32((2**bits - 1) << shift) for shift in shifts[:-1]]
    codes.append(words >> np.uint32(shifts[-1]))  # Left in place, it would reach the sign bit.
    divided = x / np.exp2([*shifts[:-1], 0], dtype=np.float32)[:, None]
    total = -x.sum(3) * zeros
    for at, code in enumerate(codes):
        total += code.astype(jnp.int32).astype(jnp.float32) * divided[:, :, :, at]
    return total
