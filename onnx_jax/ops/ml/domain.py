"""Registers operators in ai.onnx.ml, and reads the rows that most of them take."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from onnx_jax.ops.registry import op

DOMAIN = "ai.onnx.ml"

ml_op = partial(op, domain=DOMAIN)


def as_rows(x: Array) -> Array:
    """[rows, features] in float32, or float64 if it is that. A vector is one row."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the data has rank {x.ndim}; it must be [rows, features] or one row")
    return jnp.atleast_2d(as_float(x))


def as_float(x: Array) -> Array:
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)
