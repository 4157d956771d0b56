"""A sum with a term for each tap of a window, in a form whose gradient is fast on CPU too."""

import itertools
import math
from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.target import target
from onnx_jax.kernels.window import Window

Term = Callable[[tuple[int, ...], Array], Array]
"""From a tap and what it sees, position by position."""

FEW_TAPS = 9


def sum_over_taps(term: Term, padded: Array, window: Window) -> Array:
    """The window has no stride."""
    if target().derivatives and math.prod(window.kernel) > FEW_TAPS:
        return _in_two_steps(term, padded, window.unpadded)
    # The barrier keeps the activation before it in a loop of its own, which is vectorised.
    taps = window.unpadded.taps(lax.optimization_barrier(padded))
    return reduce(lax.add, itertools.starmap(term, taps))


def _in_two_steps(term: Term, x: Array, window: Window) -> Array:
    """Shifts the data by rows, and sums of terms by columns. A single row is cut into several.

    The gradient of a shift is a padding, which is a slow copy. A kernel of n x n so needs 2n.
    """
    *others, length = window.kernel
    width = length if math.prod(others) > 1 else math.isqrt(length - 1) + 1
    *steps, step = window.dilations
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, -length % width * step), (0, 0)])
    starts = window._replace(
        kernel=(*others, -(-length // width)), dilations=(*steps, width * step)
    )
    rows = lax.optimization_barrier(dict(starts.taps(x)))
    columns = x.shape[-2] - (starts.kernel[-1] * width - 1) * step

    def of_column(column: int) -> Array:
        taps = (((*row, run * width + column), seen) for (*row, run), seen in rows.items())
        total = reduce(lax.add, (term(tap, seen) for tap, seen in taps if tap[-1] < length))
        return lax.optimization_barrier(total)[..., column * step :, :][..., :columns, :]

    return reduce(lax.add, map(of_column, range(width)))
