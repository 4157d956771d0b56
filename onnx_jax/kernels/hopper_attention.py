"""Attention as one Pallas kernel for Hopper GPUs, in bfloat16 or TensorFloat-32.

It reads and writes heads side by side, as the products around it do, so nothing is transposed.
Each block of threads takes 64 queries of one head past all keys, with a running softmax: see Dao
et al., "FlashAttention" (2022).
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu

plgpu: Any = mosaic_gpu  # Its annotations differ between versions of JAX.

_QUERIES = 64
_KEYS = {2: 128, 4: 64}
_LOWEST = float(np.finfo(np.float32).min)
_LOG2_E = float(np.log2(np.e))


@partial(jax.jit, static_argnames=("scale", "guarded"))  # So that all layers share one compilation.
def hopper_attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    *,
    scale: float,
    guarded: bool,
) -> Array:
    """On (batch, heads, length, size) arrays. If `guarded`, a query that sees no key gives 0."""
    batch, heads, queries, size = query.shape
    keys = key.shape[2]
    step = 64 if keys <= 64 else _KEYS[query.dtype.itemsize]
    # Past the end, the hardware reads zeros and writes nothing. The bias hides those keys.
    bias = jnp.zeros((), jnp.float32) if bias is None else bias.astype(jnp.float32)
    bias = jnp.broadcast_to(bias, jnp.broadcast_shapes(bias.shape, (1, 1, 1, keys)))
    spare_rows = 0 if bias.shape[2] == 1 else -queries % _QUERIES
    pads = (0, 0), (0, 0), (0, spare_rows), (0, -keys % step)
    bias = jnp.pad(bias, pads, constant_values=-np.inf)
    operands = [_side_by_side(x) for x in (query, key, value)]
    is_wide = query.dtype == jnp.float32
    with jax.enable_x64(False):
        y = plgpu.kernel(
            partial(_attend, scale=scale, guarded=guarded),
            out_type=jax.ShapeDtypeStruct(operands[0].shape, query.dtype),
            scratch_types=[
                *(_tile(rows, size, query.dtype) for rows in (_QUERIES, step, step)),
                (_tile(step, size, jnp.bfloat16),) * (2 if is_wide else 0),
                plgpu.Barrier(num_barriers=3),
            ],
            grid=(batch * heads * pl.cdiv(queries, _QUERIES),),  # Further axes end at 65,535.
            grid_names=("part",),
            compiler_params=plgpu.CompilerParams(approx_math=True),
            kernel_name="attention",
        )(*operands, bias)
    return y[:, :queries].reshape(batch, queries, heads, size).swapaxes(1, 2)


def _side_by_side(x: Array) -> Array:
    """(batch, length, heads * size), in whole tiles of eight rows."""
    return jnp.pad(lax.collapse(x.swapaxes(1, 2), 2), ((0, 0), (0, -x.shape[2] % 8), (0, 0)))


def _tile(rows: int, columns: int, dtype: Any) -> Any:
    """Shared memory in the order that the matrix unit reads."""
    itemsize = np.dtype(dtype).itemsize
    swizzle = plgpu.find_swizzle(8 * itemsize * columns)
    order = plgpu.TilingTransform((8, swizzle // itemsize)), plgpu.SwizzleTransform(swizzle)
    return plgpu.SMEM((rows, columns), dtype, transforms=order)


def _attend(
    query: Any,
    key: Any,
    value: Any,
    bias: Any,
    result: Any,
    query_tile: Any,
    key_tile: Any,
    value_tile: Any,
    value_halves: Any,
    arrived: Any,
    *,
    scale: float,
    guarded: bool,
) -> None:
    step, size = key_tile.shape
    steps = bias.shape[3] // step
    part, blocks = lax.axis_index("part"), pl.cdiv(query.shape[1], _QUERIES)
    block, part = lax.rem(part, blocks), lax.div(part, blocks)
    head, sample = lax.rem(part, query.shape[2] // size), lax.div(part, query.shape[2] // size)
    rows, columns = pl.ds(block * _QUERIES, _QUERIES), pl.ds(head * size, size)
    bias = bias.at[sample if bias.shape[0] > 1 else 0, head if bias.shape[1] > 1 else 0]

    def fetch(which: int, part: Any) -> None:
        source, tile = (query, key, value)[which], (query_tile, key_tile, value_tile)[which]
        plgpu.copy_gmem_to_smem(source.at[sample, part, columns], tile, arrived.at[which])

    def fetch_next(which: int, at: Any) -> None:
        pl.when(at + 1 < steps)(lambda: fetch(which, pl.ds((at + 1) * step, step)))

    def advance(at: Any, carried: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mixed, top, total = carried
        offsets = _bias_tile(bias, rows, pl.ds(at * step, step))
        plgpu.barrier_wait(arrived.at[1])
        scores = _products(query_tile, key_tile) * scale + offsets
        fetch_next(1, at)
        new_top = jnp.maximum(top, scores.max(1))
        powers = jnp.exp2((scores - _each_row(new_top, scores)) * _LOG2_E)
        decay = jnp.exp2((top - new_top) * _LOG2_E)
        plgpu.barrier_wait(arrived.at[2])
        mixed = _mix(mixed * _each_row(decay, mixed), powers, value_tile, value_halves)
        fetch_next(2, at)
        return mixed, new_top, total * decay + powers.sum(1)

    fetch(0, rows)
    fetch(1, pl.ds(0 * block, step))
    fetch(2, pl.ds(0 * block, step))
    by_row = plgpu.Layout.WGMMA.reduce(1)
    start = (
        plgpu.layout_cast(jnp.zeros((_QUERIES, size), jnp.float32), plgpu.Layout.WGMMA),
        plgpu.layout_cast(jnp.full(_QUERIES, _LOWEST), by_row),
        plgpu.layout_cast(jnp.zeros(_QUERIES, jnp.float32), by_row),
    )
    plgpu.barrier_wait(arrived.at[0])
    mixed, _, total = lax.fori_loop(0, steps, advance, start)
    total = jnp.maximum(total, 1) if guarded else total  # Any key that is seen makes it 1 or more.
    query_tile[...] = (mixed * _each_row(1 / total, mixed)).astype(query_tile.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(query_tile, result.at[sample, rows, columns])
    plgpu.wait_smem_to_gmem(0, wait_read_only=True)


def _bias_tile(bias: Any, rows: Any, columns: Any) -> Array:
    if bias.shape[0] > 1:
        return plgpu.load(bias.at[rows, columns], layout=plgpu.Layout.WGMMA, optimized=False)
    row = plgpu.load(bias.at[0, columns], layout=plgpu.Layout.WGMMA.reduce(0), optimized=False)
    return lax.broadcast_in_dim(row, (_QUERIES, columns.size), [1])


def _each_row(column: Array, like: Array) -> Array:
    return lax.broadcast_in_dim(column, like.shape, [0])


def _products(query_tile: Any, key_tile: Any) -> Array:
    def accumulate(sums: Any) -> Array:
        plgpu.wgmma(sums, query_tile, key_tile.transpose((1, 0)))
        return sums[...]

    return pl.run_scoped(accumulate, plgpu.ACC((_QUERIES, key_tile.shape[0]), jnp.float32))


def _mix(mixed: Array, powers: Array, value_tile: Any, value_halves: Any) -> Array:
    """`mixed + powers @ value_tile`. The matrix unit would need float32 values transposed, so
    those are multiplied as sums of two bfloat16, which is more exact than TensorFloat-32."""
    if value_halves:
        values = plgpu.layout_cast(value_tile[...], plgpu.Layout.WGMMA)
        for tile, half in zip(value_halves, _halves(values)):
            tile[...] = half
        plgpu.commit_smem()
        high, low = _halves(powers)
        terms = [(high, value_halves[0]), (high, value_halves[1]), (low, value_halves[0])]
    else:
        terms = [(powers.astype(value_tile.dtype), value_tile)]

    def accumulate(sums: Any) -> None:
        for weights, tile in terms:
            plgpu.wgmma(sums, weights, tile)
        plgpu.wgmma_wait(0)

    return pl.run_state(accumulate)(plgpu.ACC.init(mixed))


def _halves(x: Array) -> tuple[Array, Array]:
    high = x.astype(jnp.bfloat16)
    return high, (x - high.astype(x.dtype)).astype(jnp.bfloat16)
