"""On a GPU, carries spare rows from one 16-bit product to the next, up to a multiple of eight.

XLA pads and slices around each product that has another count of rows, in kernels of their own,
which also keep activations out of the products. Here each changed node leaves behind a Slice for
other readers. The spare rows repeat a real one, so they are finite wherever it is.
"""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp

from onnx_jax.graph import Node
from onnx_jax.kernels.products import ALIGNMENT
from onnx_jax.kernels.target import target
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.axes import axes_behind
from onnx_jax.rewrites.editor import Editor, kind

_NORMALIZATIONS = ("LayerNormalization", "RMSNormalization")


def align_rows(editor: Editor) -> None:
    longer: dict[str, dict[int, str]] = {}  # Each value's forms, by their count of spare rows.

    def lengthened(name: str, spare: int) -> str:
        forms = longer.setdefault(name, {})
        if spare not in forms:
            forms[spare] = editor.add(_REPEAT_LAST_ROW, name, times=spare)
        return forms[spare]

    def rule(editor: Editor, node: Node) -> bool:
        follows = node.operator.elementwise or kind(node) in _NORMALIZATIONS
        follows = follows and any(name in longer for name in node.inputs)
        if not (follows or _is_narrow_product(editor, node)):
            return False
        output, result = node.outputs[0], editor.fresh_name()
        shape = editor.spec(output).shape
        spare, axes = _spare_rows(shape), axes_behind(editor, node, len(shape) - 2)
        if not (spare and axes):
            return False
        pairs = zip(node.inputs, axes)
        inputs = tuple(name if axis is None else lengthened(name, spare) for name, axis in pairs)
        editor.add_node(replace(node, inputs=inputs, outputs=(result,)))
        editor.add("Slice", result, output=output, starts=(0,), ends=(shape[-2],), axes=(-2,))
        longer[output] = {spare: result}
        return True

    editor.apply(rule)


def _is_narrow_product(editor: Editor, node: Node) -> bool:
    if kind(node) != "MatMul" or editor.is_fixed(node.inputs[0]):
        return False
    a, b = map(editor.spec, node.inputs)
    is_rounded = a.dtype == jnp.float32 and target().precision == "bfloat16"
    return a.ndim >= 2 and b.ndim == 2 and (is_rounded or a.dtype in (jnp.bfloat16, jnp.float16))


def _spare_rows(shape: tuple[int, ...]) -> int:
    """How many rows each matrix needs, for all of them together to be aligned."""
    if any(map(jax.export.is_symbolic_dim, shape)) or 0 in shape:
        return 0
    spare = -shape[-2] % (ALIGNMENT // math.gcd(ALIGNMENT, math.prod(shape[:-2])))
    return spare if 4 * spare <= shape[-2] else 0  # Under `vmap`, every sample carries them.


def repeat_last_row(x: jax.Array, *, times: int) -> jax.Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, times), (0, 0)], "edge")


_REPEAT_LAST_ROW = Operator(repeat_last_row)
