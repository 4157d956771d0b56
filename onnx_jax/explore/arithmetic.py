"""Counts the arithmetic of a traced program. A multiply-add is two operations."""

import math
import re
from collections.abc import Iterator
from typing import Any

from jax.extend.core import JaxprEqn, jaxprs_in_params

_ONE_PER_RESULT = re.compile(
    r"abs|add|and|atan2|a?(cos|sin|tan)h?|ceil|clamp|cum\w+|div|eq|erfc?|exp(2|m1)?|floor|[gl][et]|"
    r"(integer_)?pow|log(1p|istic)?|max|min|mul|neg?|not|x?or|rem|round|r?sqrt|select_n|sign|"
    r"square|sub"
)


def operations(jaxpr: Any, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Each equation's name stack and primitive, and its count. Moving data counts as nothing."""
    for equation in jaxpr.eqns:
        stack = "/".join(filter(None, (prefix, str(equation.source_info.name_stack))))
        inner = [list(operations(each, stack)) for each in jaxprs_in_params(equation.params)]
        if equation.primitive.name == "cond":  # The dearer branch.
            inner = [max(inner, key=lambda branch: sum(count for _, count in branch))]
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        yield from ((name, repeats * count) for part in inner for name, count in part)
        yield f"{stack}/{equation.primitive.name}", _count(equation)


def _count(equation: JaxprEqn) -> int:
    name, params = equation.primitive.name, equation.params
    operands = [getattr(atom.aval, "shape", ()) for atom in equation.invars]
    results = sum(math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)
    if name == "dot_general":
        (contracted, _), _ = params["dimension_numbers"]
        return 2 * results * math.prod(operands[0][axis] for axis in contracted)
    if name == "conv_general_dilated":
        per_result = math.prod(operands[1][at] for at in params["dimension_numbers"].rhs_spec[1:])
        return 2 * results * per_result // math.prod(params["lhs_dilation"])
    if name.startswith("reduce_window"):
        return results * math.prod(params["window_dimensions"])
    if name == "fft":
        return round(5 * results * math.log2(math.prod(params["fft_lengths"]) or 1))
    if name in ("argmax", "argmin") or (name.startswith("reduce_") and "axes" in params):
        return math.prod(operands[0])
    return results if _ONE_PER_RESULT.fullmatch(name) else 0
