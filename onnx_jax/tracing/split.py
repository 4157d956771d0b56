"""Splits a traced program into `prepare`, which only reads weights, and `forward`.

Rewrites and kernels transpose, fold and transform weights as ordinary JAX code, so gradients go
through them. The split is what makes inference pay for that code only once.
"""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from jax.extend.core import Literal, Var

from onnx_jax.jaxprs import Cuttable, variables
from onnx_jax.kernels.hoisting import is_worth_keeping
from onnx_jax.specs import Known

_VIEWS = {"reshape", "squeeze", "expand_dims", "broadcast_in_dim"}
"""These cost nothing inside a program, but a copy of the weight outside it."""


class Recipes:
    """Numbers the ways in which values come from weights, so that programs share prepared ones."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._counter = itertools.count()

    def number(self, *recipe: Hashable) -> int:
        return self._numbers.setdefault(recipe, next(self._counter))


class Trace(Cuttable):
    def preparable(self, weights: Mapping[Var, str], recipes: Recipes) -> dict[Var, int]:
        """The values worth computing once, the weights themselves included, and their recipes."""
        numbers = {var: recipes.number(name) for var, name in weights.items()}
        for var, value in self.constants.items():
            numbers[var] = recipes.number(Known(np.asarray(value)))
        from_weights, worthwhile = set(weights), set(weights)
        for equation in self.jaxpr.eqns:
            operands = variables(equation.invars)
            if all(var in numbers for var in operands) and is_worth_keeping(equation):
                sources = [
                    _literal(x) if isinstance(x, Literal) else numbers[x] for x in equation.invars
                ]
                recipe = (equation.primitive, *equation.params.items(), *sources)
                for position, var in enumerate(equation.outvars):
                    numbers[var] = recipes.number(position, *recipe)
                if not from_weights.isdisjoint(operands):
                    from_weights.update(equation.outvars)
                    if equation.primitive.name not in _VIEWS:
                        worthwhile.update(equation.outvars)
        _, used = self.needed(self.jaxpr.outvars, worthwhile)
        return {var: number for var, number in numbers.items() if var in used and var in worthwhile}


def _literal(atom: Any) -> Known:
    return Known(np.asarray(atom.val, atom.aval.dtype))
