"""Mathematical functions and predicates of one tensor."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.division import divide
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Tensor, is_float, namespace, widened


@op("Abs", folds=True, elementwise=True)
def absolute(x: Tensor) -> Tensor:
    """The gradient at 0 is 0, as in PyTorch. JAX's own is 1."""
    xp = namespace(x)
    return xp.where(x == 0, 0, xp.abs(x)) if is_float(x) else xp.abs(x)


@op("Erf", elementwise=True)
def erf(x: Array) -> Array:
    return lax.erf(x if is_float(x) else x.astype(jnp.float32)).astype(x.dtype)


@op("Reciprocal", folds=True, elementwise=True)
def reciprocal(x: Tensor) -> Tensor:
    return divide(np.ones((), x.dtype), x)


@op("IsNaN", elementwise=True)
def is_nan(x: Array) -> Array:
    return jnp.isnan(widened(x))


@op("IsInf", elementwise=True)
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = widened(x)
    return jnp.isinf(x) & jnp.where(x < 0, bool(detect_negative), bool(detect_positive))


def _in_either_namespace(function: str) -> Callable[[Tensor], Tensor]:
    return lambda x: getattr(namespace(x), function)(x)


def _in_jax(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Hides the function's own keywords, which would pass for attributes."""
    return lambda x: function(x)


# Exporters use these in shape arithmetic. NumPy and XLA round them alike.
for _name, _shared in {
    "BitwiseNot": "invert",
    "Ceil": "ceil",
    "Floor": "floor",
    "Neg": "negative",
    "Not": "logical_not",
    "Round": "rint",
    "Sign": "sign",
    "Sqrt": "sqrt",
}.items():
    op(_name, folds=True, elementwise=True)(_in_either_namespace(_shared))

for _name, _function in {
    "Acos": jnp.arccos,
    "Acosh": jnp.arccosh,
    "Asin": jnp.arcsin,
    "Asinh": jnp.arcsinh,
    "Atan": jnp.arctan,
    "Atanh": jnp.arctanh,
    "Cos": jnp.cos,
    "Cosh": jnp.cosh,
    "Exp": jnp.exp,
    "Expm1": jnp.expm1,
    "Log": jnp.log,
    "Log1p": jnp.log1p,
    "Sin": jnp.sin,
    "Sinh": jnp.sinh,
    "Tan": jnp.tan,
    "Tanh": jnp.tanh,
}.items():
    op(_name, elementwise=True)(_in_jax(_function))
