"""Products and lookups with weights of a few bits, which stay packed in memory."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels import blockwise
from onnx_jax.kernels.bits import in_groups, merge_last, split_bits, unpack_bits
from onnx_jax.kernels.products import matmul, unprepared
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.indices import checked, in_range
from onnx_jax.ops.microsoft.domain import microsoft_op, refuse
from onnx_jax.ops.quantization import dequantize
from onnx_jax.ops.values import Tensor, normalize_axis

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# The NormalFloat quantiles, from appendix E of the QLoRA paper (arXiv:2305.14314).
_NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
])  # fmt: skip
_BNB4_VALUES = {0: np.concatenate([_FP4, -_FP4]), 1: _NF4}


@microsoft_op("MatMulNBits")
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Array:
    """`accuracy_level` allows a runtime to round `a`. Here it never is."""
    refuse(weight_prepacked=weight_prepacked)
    _check_packing(bits, block_size)
    if a.shape[-1] != K:
        raise ValueError(f"K is {K}, but the input has {a.shape[-1]} columns")
    if b.size == 0:  # An adapter's projection, left out.
        y = jnp.zeros((*a.shape[:-1], N), a.dtype)
        return y if bias is None else y + bias
    blocks = -(-K // block_size)
    zeros: Tensor = 2.0 ** (bits - 1)
    if zero_points is not None:
        zeros = zero_points.reshape(N, -1)
        zeros = unpack_bits(zeros, bits)[:, :blocks] if zeros.dtype == jnp.uint8 else zeros
    data = b.reshape(N, blocks, block_size * bits // 8)
    matrix = blockwise.Blocks.from_rows(data, scales.reshape(N, blocks), zeros, bits)
    y = blockwise.matmul(a, matrix) if g_idx is None else _with_groups(a, matrix, g_idx)
    return y if bias is None else y + bias


def _with_groups(a: Array, matrix: blockwise.Blocks, groups: Array) -> Array:
    """Each row of the matrix names the block whose scale it takes."""
    chosen = checked(groups[: a.shape[-1]], len(matrix.scales))
    zeros = jnp.broadcast_to(matrix.zeros, matrix.scales.shape)[chosen, 0]
    codes = lax.collapse(matrix.codes(), 0, 2)[: a.shape[-1]]
    return matmul(a, ((codes - zeros) * matrix.scales[chosen, 0]).astype(a.dtype))


@microsoft_op("MatMulBnb4")
def matmul_bnb4(
    a: Array,
    b: Array,
    absmax: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Array:
    """`training_mode` only tells ONNX Runtime what to keep for its backward pass."""
    check_choice("quant_type", quant_type, _BNB4_VALUES)
    _check_packing(4, block_size)
    a, b = blockwise.decoded_for(a, b)
    codes = merge_last(split_bits(b.ravel(), 4)[:, ::-1])  # The high half is first.
    values = jnp.take(_BNB4_VALUES[quant_type].astype(np.float32), codes, mode="clip")
    scaled = in_groups(values, block_size) * absmax.reshape(-1, 1)
    weight = scaled.ravel()[: N * K].reshape(N, K).astype(a.dtype)
    return matmul(a, weight.T if transB else weight)


@microsoft_op("GatherBlockQuantized")
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """Unlike Gather, this is specified to give zeros for an index out of range."""
    along, axis = normalize_axis(gather_axis, data.ndim), normalize_axis(quantize_axis, data.ndim)
    size, block_size = data.shape[along], block_size or data.shape[axis]
    is_packed = data.dtype == jnp.uint8
    if is_packed:
        _check_packing(bits, block_size)
        if bits < 8 and not along < axis == data.ndim - 1:
            raise NotImplementedError("packed data must be quantised along its last axis only")
    rows = jnp.where(indices < 0, indices + size, indices).ravel()
    grid_rows = rows // block_size if along == axis else rows

    def take(x: Array, at: Array) -> Array:
        taken = jnp.take(unprepared(x), at.astype(jnp.int32), along, mode="clip")
        return unpack_bits(taken, bits) if x.dtype == jnp.uint8 else taken

    codes, scales = take(data, rows), take(scales, grid_rows)
    grid = (*codes.shape[:axis], scales.shape[axis], *codes.shape[axis + 1 :])
    if zero_points is None:
        zeros = jnp.full(grid, 2 ** (bits - 1), jnp.uint8) if is_packed else None
    else:
        zeros = take(zero_points, grid_rows)[..., : grid[-1]]
    block_size = 1 if along == axis else block_size
    y = dequantize(codes, jnp.broadcast_to(scales, grid), zeros, axis=axis, block_size=block_size)
    y = jnp.where(in_range(indices, size).reshape(-1, *[1] * (y.ndim - along - 1)), y, 0)
    return y.reshape(*y.shape[:along], *indices.shape, *y.shape[along + 1 :])


def _check_packing(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise NotImplementedError(f"bits is {bits}; it must be 2, 4 or 8")
    if block_size < 16 or block_size.bit_count() != 1:
        raise ValueError(f"block_size is {block_size}; it must be a power of two, at least 16")
