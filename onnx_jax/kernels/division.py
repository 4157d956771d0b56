"""Division that gives a whole quotient exactly, as a Floor or a Cast after it needs.

XLA multiplies by the reciprocal of a constant or broadcast divisor, so that 41 / 41 is below 1. On
a GPU it does so for every float32 divisor.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.surrogates import jvp_of_moving
from onnx_jax.kernels.target import target

_HALF_THE_DIGITS = 8, 11
_SMALLEST = 2.0**-100
"""Below this, a remainder would underflow."""


def divide(x: Any, divisor: Any) -> Any:
    """Of floats. NumPy's arrays stay NumPy's."""
    if isinstance(x, Array) or isinstance(divisor, Array):
        return _traced_once(target().platform != "cpu", x, divisor)
    return x / divisor


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _divide(refined: bool, x: Array, divisor: Array) -> Array:
    divisor = jnp.where(x == divisor, x, divisor)  # The divisor, but XLA can't tell.
    quotient = x / divisor
    if refined and quotient.dtype == jnp.float32:
        return refine(quotient, x, divisor)
    return quotient


def refine(quotient: Array, x: Array, divisor: Array) -> Array:
    """A step of long division. Numbers of half the digits have exact products."""
    head, high = (lax.reduce_precision(each, *_HALF_THE_DIGITS) for each in (quotient, divisor))
    remainder = x - head * high - head * (divisor - high)
    better = head + remainder / divisor
    least = jnp.minimum(jnp.minimum(abs(x), abs(divisor)), abs(quotient))
    return jnp.where((abs(better) < jnp.inf) & (least > _SMALLEST), better, quotient)


def _divide_jvp(
    refined: bool, primals: tuple[Array, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    by_position = dict(enumerate(primals)), dict(enumerate(tangents))
    _, tangent = jvp_of_moving(lambda operands: operands[0] / operands[1], *by_position)
    return _divide(refined, *primals), tangent


_divide.defjvp(_divide_jvp, symbolic_zeros=True)
_traced_once = jax.jit(_divide, static_argnums=0)
