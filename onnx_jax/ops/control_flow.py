"""If, as `lax.cond` wherever shapes allow."""

from functools import partial
from typing import Any

import numpy as np
from jax import lax

from onnx_jax.errors import Error
from onnx_jax.graph import Node
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op
from onnx_jax.ops.subgraph import Subgraph, checked, with_prepared_weights
from onnx_jax.ops.values import NeedsHost, NeedsValue, Tensor


def chosen_branch(condition: np.ndarray) -> str:
    return "then_branch" if condition.any() else "else_branch"


def _with_enough_outputs(node: Node) -> list[Node]:
    for name, branch in node.subgraphs.items():
        if any(node.outputs[len(branch.outputs) :]):
            raise ValueError(f"its {name} has {len(branch.outputs)} of {len(node.outputs)} outputs")
    return [node]


@op("If", peek=("condition",), at_load=_with_enough_outputs)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    """An If whose condition isn't known. One on a known condition has given way to its branch."""
    branches = (with_prepared_weights(partial(checked, b)) for b in (then_branch, else_branch))
    try:
        results, report = lax.cond(condition.reshape(()), *branches)
    except (Error, NeedsHost, TypeError):
        # The branches differ in shape, or one can't be traced with these inputs.
        raise NeedsValue(condition) from None
    faults.forward(report)
    return tuple(results)
