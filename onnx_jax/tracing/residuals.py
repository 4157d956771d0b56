"""Keeps fewer values from the forward pass for the backward one, on CPU.

XLA takes a step's memory fresh from the system, so a kept value costs more than most arithmetic.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.graph import Node
from onnx_jax.ops import activations
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.attention import ATTENTION
from onnx_jax.rewrites.editor import kind
from onnx_jax.specs import StaticGraph

_RECOMPUTED = {"Gelu", "LayerNormalization", "RMSNormalization"}


def with_fewer_residuals(node: Node, graph: StaticGraph) -> Node:
    if kind(node) == "Relu" and graph.specs[node.inputs[0]].dtype.kind == "f":
        return replace(node, linked=_RELU)
    if kind(node) in _RECOMPUTED or node.operator is ATTENTION:
        return replace(node, linked=_recomputing(node.operator))
    return node


@cache
def _recomputing(operator: Operator) -> Operator:
    @wraps(operator.function)
    def function(*inputs: Any, **attributes: Any) -> Any:
        run: Callable[[], Any] = jax.checkpoint(lambda: operator.function(*inputs, **attributes))
        return run()

    return replace(operator, function=function)


@jax.custom_jvp
def relu(x: Array) -> Array:
    return lax.optimization_barrier(activations.relu(x))


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The next layer keeps the result anyway. The barrier stops XLA from keeping the input too."""
    y = relu(*primals)
    return y, jnp.where(y > 0, tangents[0], 0)


_RELU = Operator(relu, elementwise=True)
