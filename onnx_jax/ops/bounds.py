"""Limits on what an operator makes in NumPy or Python. The tracer sees to JAX arrays by itself."""

import math
from typing import Any

import jax

from onnx_jax import limits


def check_table(*shape: Any) -> None:
    """Comes before a NumPy array whose size the model dictates."""
    if any(map(jax.export.is_symbolic_dim, shape)):
        return
    if (size := math.prod(max(int(each), 1) for each in shape)) > limits.TABLE_SIZE:
        raise ValueError(
            f"it would make {size:,} elements on the host, which is too large: "
            f"limits.TABLE_SIZE is {limits.TABLE_SIZE:,}"
        )


def check_pieces(count: int) -> None:
    """Comes before a Python loop or list whose length the model dictates."""
    if count > limits.PIECES:
        raise ValueError(
            f"it would handle {count:,} pieces one by one, which is too large: "
            f"limits.PIECES is {limits.PIECES:,}"
        )
