"""Cuts functions out of traced ones."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var


class Cuttable:
    """A jaxpr, from which functions between any of its variables can be cut."""

    def __init__(self, closed: Any) -> None:
        self.jaxpr: Jaxpr = closed.jaxpr
        self.constants = dict(zip(self.jaxpr.constvars, closed.consts))

    def function(self, inputs: Sequence[Var], outputs: Sequence[Any]) -> Callable[..., list[Any]]:
        equations, used = self.needed(outputs, set(inputs))
        constants = {var: value for var, value in self.constants.items() if var in used}
        info = self.jaxpr.debug_info.with_unknown_names()
        effects = self.jaxpr.effects if any(each.effects for each in equations) else set()
        part = Jaxpr([], [*constants, *inputs], outputs, equations, effects, info)

        def onnx_model(*arguments: Any) -> list[Any]:
            with jax.enable_x64(True):
                return jax.core.eval_jaxpr(part, [], *constants.values(), *arguments)

        return onnx_model

    def needed(self, outputs: Sequence[Any], given: set[Var]) -> tuple[list[JaxprEqn], set[Var]]:
        """The equations behind `outputs`, back to the `given` variables, and all that they use.

        Effects, such as a print in a user's operator, go with the outputs of the whole jaxpr.
        """
        is_whole = list(outputs) == list(self.jaxpr.outvars)
        used, equations = set(variables(outputs)), []
        for equation in reversed(self.jaxpr.eqns):
            is_read = any(var in used and var not in given for var in equation.outvars)
            if is_read or (is_whole and equation.effects):
                equations.append(equation)
                used.update(variables(equation.invars))
        return equations[::-1], used


def variables(atoms: Iterable[Any]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]
