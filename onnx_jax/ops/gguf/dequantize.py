"""DequantizePacked."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from onnx_jax.kernels.products import unprepared
from onnx_jax.ops.gguf.blocks import FORMATS
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import to_dtype


@op("DequantizePacked", since=29)
def dequantize_packed(
    x: Array, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Array:
    if format not in FORMATS:
        raise NotImplementedError(f"the format {format!r} is none of {', '.join(sorted(FORMATS))}")
    elements, size, decode = FORMATS[format]
    if not jnp.issubdtype(dtype := to_dtype(output_dtype), jnp.floating):
        raise ValueError(f"output_dtype must be a float type, not {dtype}")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"shape is {shape}; it must end in a multiple of {elements}")
    blocks = math.prod(shape) // elements
    if x.shape != (blocks * size,):
        raise ValueError(f"shape {shape} takes a row of {blocks * size} bytes, not {x.shape}")
    return decode(unprepared(x).reshape(blocks, size)).reshape(shape).astype(dtype)
