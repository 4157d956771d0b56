"""Products with a matrix that stays in memory as packed codes, with a scale for each block."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels import products
from onnx_jax.kernels.bits import in_groups, join_bits
from onnx_jax.kernels.target import target

_FEW_ROWS = 4
"""Up to here, decoding the matrix for each row is cheaper than writing it out as floats."""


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
    else:
        dense = jax.lax.collapse((matrix.codes() - matrix.zeros) * matrix.scales, 0, 2)
        y = products.matmul(rows, dense[: x.shape[-1]].astype(x.dtype))
    return y.reshape(*x.shape[:-1], y.shape[-1])


def _while_decoding(rows: Array, matrix: Blocks) -> Array:
    """One fused loop over the words, in which a code costs a mask, a conversion and an FMA.

    A code is masked where it lies, and the input is divided by that place's value instead.
    """
    words, scales, zeros, bits = matrix
    (blocks, length, outputs), shifts = words.shape, range(0, 32, bits)
    x = in_groups(rows, length * len(shifts)).reshape(-1, blocks, length, len(shifts), 1)
    codes = [words & np.uint32((2**bits - 1) << shift) for shift in shifts[:-1]]
    codes.append(words >> np.uint32(shifts[-1]))  # Left in place, it would reach the sign bit.
    places = np.exp2([*shifts[:-1], 0], dtype=np.float32)[:, None]
    divided = x / places
    total = -x.sum(3) * zeros
    for at, code in enumerate(codes):
        total += code.astype(jnp.int32).astype(jnp.float32) * divided[:, :, :, at]
    terms = (total * scales).reshape(-1, blocks * length, outputs)
    if target().platform != "cpu":
        return terms.sum(1)
    # A sum would draw the decoding into XLA's library for reductions, 25 times slower at it.
    # The default precision is exact on a CPU, and only it gets the kernel for one row.
    ones = jnp.ones((1, blocks * length), jnp.float32)
    return jnp.concatenate([jnp.matmul(ones, row, precision="default") for row in terms])
