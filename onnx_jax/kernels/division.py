"""Division that gives a whole quotient exactly, as a Floor or a Cast after it needs.

XLA multiplies by the reciprocal of a constant or broadcast divisor, so that 41 / 41 is below 1.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from onnx_jax.kernels.surrogates import jvp_of_moving


def divide(x: Any, divisor: Any) -> Any:
    """Of floats. NumPy's arrays stay NumPy's."""
    if isinstance(x, Array) or isinstance(divisor, Array):
        return _traced_once(x, divisor)
    return x / divisor


@jax.custom_jvp
def _divide(x: Array, divisor: Array) -> Array:
    return x / jnp.where(x == divisor, x, divisor)  # The divisor, but XLA can't tell.


def _divide_jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    by_position = dict(enumerate(primals)), dict(enumerate(tangents))
    _, tangent = jvp_of_moving(lambda operands: operands[0] / operands[1], *by_position)
    return _divide(*primals), tangent


_divide.defjvp(_divide_jvp, symbolic_zeros=True)
_traced_once = jax.jit(_divide)
