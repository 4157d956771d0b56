"""If, as `lax.cond` wherever shapes allow."""

from typing import Any

import numpy as np
from jax import lax

from onnx_jax.errors import Error
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op
from onnx_jax.ops.subgraph import Subgraph, checked
from onnx_jax.ops.values import (
    NeedsHost,
    NeedsValue,
    Tensor,
)


def chosen_branch(condition: np.ndarray) -> str:
    return "then_branch" if condition.any() else "else_branch"


@op("If", peek=("condition",))
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    """An If whose condition isn't known. One on a known condition has given way to its branch."""
    try:
        results, report = lax.cond(
            condition.reshape(()), lambda: checked(then_branch), lambda: checked(else_branch)
        )
    except (Error, NeedsHost, TypeError):
        # The branches differ in shape, or one can't be traced with these inputs.
        raise NeedsValue(condition) from None
    faults.forward(report)
    return tuple(results)
