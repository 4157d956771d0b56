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
        part = Jaxpr([], [*constants, *inputs], outputs, equations, self.jaxpr.effects, info)

        def onnx_model(*arguments: Any) -> list[Any]:
            with jax.enable_x64(True):
                return jax.core.eval_jaxpr(part, [], *constants.values(), *arguments)

        return onnx_model

    def needed(self, outputs: Iterable[Any], given: set[Var]) -> tuple[list[JaxprEqn], set[Var]]:
        """The equations behind `outputs`, back to the `given` variables, and all that they use."""
        used, equations = set(variables(outputs)), []
        for equation in reversed(self.jaxpr.eqns):
            if equation.effects or any(v in used and v not in given for v in equation.outvars):
                equations.append(equation)
                used.update(variables(equation.invars))
        return equations[::-1], used


def variables(atoms: Iterable[Any]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]
