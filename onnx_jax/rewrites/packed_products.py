"""Runs a MatMul with a weight that is dequantised in blocks as MatMulNBits does, still packed."""

import jax.numpy as jnp
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.kernels import blockwise
from onnx_jax.kernels.bits import in_groups, join_bits
from onnx_jax.ops.quantization import dequantize
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.editor import Editor, kind

_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}


def use_packed_products(editor: Editor, node: Node) -> bool:
    source = editor.producer(node.inputs[1]) if kind(node) == "MatMul" else None
    if not source or source.operator.function is not dequantize:
        return False
    codes, block_size = editor.spec(source.inputs[0]), source.attributes.get("block_size", 0)
    bits = _BITS.get(codes.dtype.name, 0)
    runs_along_sum = codes.ndim == 2 and source.attributes.get("axis", 1) in (0, -2)
    fills_words = bits and block_size * bits % 32 == 0
    if not (runs_along_sum and fills_words and editor.is_fixed(*source.inputs)):
        return False
    if not 0 < block_size <= codes.shape[0]:
        return False
    inputs = (node.inputs[0], *source.inputs)
    editor.add(_PACKED_PRODUCT, *inputs, output=node.outputs[0], block_size=block_size)
    return True


def packed_product(
    x: Array, codes: Array, scales: Array, zeros: Array | None = None, *, block_size: int
) -> Array:
    bits, lowest = _BITS[codes.dtype.name], int(jnp.iinfo(codes.dtype).min)

    def unsigned(values: Array) -> Array:
        return (values.T.astype(jnp.int16) - lowest).astype(jnp.uint8)

    data = join_bits(in_groups(in_groups(unsigned(codes), block_size), 8 // bits), bits, jnp.uint8)
    offsets = float(-lowest) if zeros is None else unsigned(zeros)
    return blockwise.matmul(x, blockwise.Blocks.from_rows(data, scales.T, offsets, bits))


_PACKED_PRODUCT = Operator(packed_product)
