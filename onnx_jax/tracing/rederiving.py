"""Makes a gradient keep weights as it got them, and not in the forms that kernels give them.

Where a model is called in a user's `scan`, jax 0.12 would keep those forms once for every step.
Outside a loop this costs nothing, since XLA finds that it has computed them already.
"""

from collections.abc import Collection
from copy import copy
from functools import partial
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Var

from onnx_jax.jaxprs import Cuttable, variables

IS_NEEDED = jax.__version_info__ >= (0, 12)
"""Earlier versions take those forms out of the loop themselves, which is faster."""

_FEW_ELEMENTS, _FEW_STEPS = 4096, 8


def with_checkpoints(trace: Cuttable, stored: Collection[Var]) -> Cuttable:
    """The same trace, in which each use of a large weight is a checkpoint from `stored` on."""
    recipes: dict[Var, list[JaxprEqn]] = {var: [] for var in (*stored, *trace.constants)}
    equations = []
    for equation in trace.jaxpr.eqns:
        operands = variables(equation.invars)
        weights = [var for var in operands if var in recipes]
        recipe = [*dict.fromkeys(step for var in weights for step in recipes[var]), equation]
        if len(weights) == len(operands) and not equation.effects:
            recipes |= {var: recipe for var in equation.outvars if var not in recipes}
        elif any(map(_is_large, weights)) and _can_run_again(equation):
            equation = _checkpoint(recipe, trace.jaxpr.debug_info.with_unknown_names())
        equations.append(equation)
    changed = copy(trace)
    changed.jaxpr = trace.jaxpr.replace(eqns=equations)
    return changed


def _is_large(var: Any) -> bool:
    return not jax.export.is_symbolic_dim(var.aval.size) and var.aval.size > _FEW_ELEMENTS


def _can_run_again(equation: JaxprEqn) -> bool:
    """A long loop would take too long, and what it keeps anyway outweighs its weights."""
    steps = equation.params["length"] if equation.primitive.name == "scan" else 1
    is_short = not jax.export.is_symbolic_dim(steps) and steps <= _FEW_STEPS
    return is_short and equation.primitive.name != "while" and not equation.effects


def _checkpoint(recipe: list[JaxprEqn], debug_info: Any) -> JaxprEqn:
    *steps, use = recipe
    made = {var for step in steps for var in step.outvars}
    read = (var for step in recipe for var in variables(step.invars))
    inputs = [var for var in dict.fromkeys(read) if var not in made]
    part = Jaxpr([], inputs, use.outvars, recipe, debug_info=debug_info)

    run = jax.checkpoint(partial(jax.core.eval_jaxpr, part, []), prevent_cse=False)
    with jax.enable_x64(True):
        [equation] = jax.make_jaxpr(run)(*(var.aval for var in inputs)).eqns
    return equation.replace(invars=[*inputs], outvars=use.outvars)
