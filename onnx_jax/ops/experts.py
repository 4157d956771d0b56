"""GroupedMatMul, the product in a mixture of experts."""

import jax
import jax.numpy as jnp
from jax import Array

from onnx_jax.kernels.products import einsum
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op


@op("GroupedMatMul", since=29)
def grouped_matmul(
    x: Array, weights: Array, group_indices: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    """Each row of `x` times each of the matrices that its row of `group_indices` selects."""
    if (x.ndim, weights.ndim, group_indices.ndim) != (2, 3, 2) or x.shape[0] != group_indices.shape[
        0
    ]:
        raise ValueError("the inputs must have shapes (M, K), (G, K, N) and (M, S)")
    count, outputs = weights.shape[0], weights.shape[1 if transB else 2]
    if 0 in group_indices.shape:
        return jnp.zeros((*group_indices.shape, outputs), x.dtype)
    valid = (group_indices >= 0) & (group_indices < count)
    faults.require(valid, group_indices, f"a group index is outside the {count} groups")
    chosen = jnp.where(valid, group_indices, 0).astype(jnp.int32)
    matrix = "nk" if transB else "kn"
    if jax.export.is_symbolic_dim(chosen.size):
        y = einsum(f"mk,g{matrix}->mgn", x, weights)
        y = jnp.take_along_axis(y, chosen[..., None], 1)
    else:
        y = _by_tiles(x, weights, chosen, matrix).reshape(*chosen.shape, outputs)
    return y if bias is None else y + bias[chosen]


def _by_tiles(x: Array, weights: Array, chosen: Array, matrix: str) -> Array:
    """Sorts the selections into tiles of one group each, so the work doesn't grow with the groups.

    Each group pads its last tile, which at most doubles the work.
    """
    groups, count = chosen.ravel(), weights.shape[0]
    height = max(groups.size // count, 1)
    tiles = min(groups.size, groups.size // height + count)
    member = (groups[:, None] == jnp.arange(count, dtype=jnp.int32)).astype(jnp.int32)
    used = -(-member.sum(0, jnp.int32) // height)
    ranks = (member.cumsum(0, jnp.int32) * member).sum(1, jnp.int32) - 1
    slots = (used.cumsum(dtype=jnp.int32) - used)[groups] * height + ranks
    owners = jnp.zeros(tiles, jnp.int32).at[slots // height].set(groups)
    rows = jnp.zeros((tiles * height, x.shape[1]), x.dtype)
    rows = rows.at[slots].set(jnp.repeat(x, chosen.shape[1], 0), unique_indices=True)

    def multiply(tile: tuple[Array, Array]) -> Array:
        return einsum(f"mk,{matrix}->mn", tile[0], weights[tile[1]])

    y = jax.lax.map(multiply, (rows.reshape(tiles, height, x.shape[1]), owners))
    return y.reshape(tiles * height, y.shape[-1])[slots]
