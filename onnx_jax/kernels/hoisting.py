"""Takes what is the same each time out of a loop's body, or out of a branch.

`prepare` then finds what a kernel makes of its weights. And the gradient of a loop in jax 0.12
would otherwise keep a copy of each such value for every iteration.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Var, set_current_trace, take_current_trace

from onnx_jax import limits
from onnx_jax.jaxprs import Cuttable, variables
from onnx_jax.kernels.products import UNPREPARED

_GROWTH = 4
"""How much larger than its operands a value may be, to be kept. Winograd's filters need 4."""


def hoisted(body: Callable[..., Any], only: Sequence[Any] | None = None) -> Callable[..., Any]:
    """`body`, with what it computes from closed-over values alone done here, outside the loop.

    Of the traced values that it closes over, `only` may list the ones that count.
    """
    with take_current_trace() as outside:
        pass

    def varying_part(*arguments: Any) -> Any:
        closed, results = jax.make_jaxpr(body, return_shape=True)(*arguments)
        trace, leaves = Cuttable(closed), jax.tree.leaves(arguments)
        fixed = _fixed(trace, only)
        with set_current_trace(outside):
            ready = trace.function([], fixed)()
        inputs = trace.jaxpr.invars[len(trace.jaxpr.invars) - len(leaves) :]
        run = trace.function([*fixed, *inputs], trace.jaxpr.outvars)
        return jax.tree.unflatten(jax.tree.structure(results), run(*ready, *leaves))

    return varying_part


def _fixed(trace: Cuttable, only: Sequence[Any] | None) -> list[Var]:
    """The values that the rest of the body reads, of those that no argument changes."""
    fixed = {
        var: None
        for var, x in trace.constants.items()
        if only is None or not isinstance(x, jax.core.Tracer) or any(x is each for each in only)
    }
    for equation in trace.jaxpr.eqns:
        operands = variables(equation.invars)
        if all(var in fixed for var in operands) and is_worth_keeping(equation):
            fixed.update(dict.fromkeys(equation.outvars))
    _, used = trace.needed(trace.jaxpr.outvars, set(fixed))
    return [var for var in fixed if var in used and var not in trace.constants]


def is_worth_keeping(equation: JaxprEqn) -> bool:
    """Whether its results can be computed ahead, and take little more room than its operands."""
    if equation.effects or equation.params.get("name") == UNPREPARED:
        return False
    if equation.primitive.name == "dim_as_value":  # A symbolic size is only known in the call.
        return False
    operands: list[Any] = [atom.aval for atom in equation.invars]
    results: list[Any] = [var.aval for var in equation.outvars]
    if any(jax.export.is_symbolic_dim(n) for aval in operands + results for n in aval.shape):
        return False
    limit = max(limits.KNOWN_SIZE, _GROWTH * sum(aval.size for aval in operands))
    return all(aval.size <= limit for aval in results)
