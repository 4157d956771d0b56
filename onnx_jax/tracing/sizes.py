"""Shape arithmetic on the symbolic dimensions of an export. It never guesses an answer."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from onnx_jax.calls import call
from onnx_jax.errors import NodeError
from onnx_jax.graph import Node
from onnx_jax.ops.values import same_size
from onnx_jax.specs import TensorSpec


def _quotient(a: Any, b: Any) -> Any:
    """Rounded toward zero."""
    signs = [1 if size >= 0 else -1 for size in (a, b)]
    return signs[0] * signs[1] * ((signs[0] * a) // (signs[1] * b))


def _remainder(a: Any, b: Any) -> Any:
    return a - b * _quotient(a, b)


_RULES: dict[str, Callable[[Any, Any], Any]] = {
    "Equal": same_size,
    "Div": _quotient,
    "Max": jax.core.max_dim,
    "Min": jax.core.min_dim,
}
"""For the operators that NumPy would get wrong or couldn't decide."""


def fold_sizes(
    node: Node, known: Mapping[str, np.ndarray], specs: Mapping[str, TensorSpec]
) -> dict[str, Any]:
    """The node's results, whose `specs` are given. A `NodeError` says why there are none."""
    kinds = "ib" if node.op_type != "Cast" else "i"
    if any(spec.dtype.kind not in kinds for spec in specs.values()):
        raise not_foldable(node)
    rule = _remainder if node.attributes.get("fmod") else _RULES.get(node.op_type)
    if not rule:
        return call(node, known, traced=False)
    operands = (known[name].astype(object) for name in node.inputs)
    try:
        return {node.outputs[0]: functools.reduce(np.frompyfunc(rule, 2, 1), operands)}
    except (jax.errors.InconclusiveDimensionOperation, ZeroDivisionError) as error:
        raise NodeError(f"{node.label}: {error}") from error


def not_foldable(node: Node) -> NodeError:
    return NodeError(f"{node.label} sets a shape, and can't be computed for a symbolic size.")
