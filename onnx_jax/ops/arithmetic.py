"""Operators of several broadcast operands: arithmetic, comparisons, logic and selection."""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels.division import divide
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Tensor, as_jax, is_float, is_known, namespace, normalize_axis

Binary = Callable[[Tensor, Tensor], Tensor]


@op("Add", since=7, folds=True, elementwise=True)
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@op("Sub", since=7, folds=True, elementwise=True)
def sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@op("Mul", since=7, folds=True, elementwise=True)
def mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@op("Div", since=7, folds=True, elementwise=True)
def div(a: Tensor, b: Tensor) -> Tensor:
    """Integers round toward zero."""
    if is_float(a):
        return divide(a, b)
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


@op("Mod", folds=True, elementwise=True)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    xp = namespace(a, b)
    if fmod:
        return xp.fmod(a, b)
    remainder = a % b
    return xp.copysign(remainder, b) if is_float(a) else remainder


@op("Pow", since=7, peek=("exponent",), elementwise=True)
def power(base: Array, exponent: Tensor) -> Array:
    shape = jnp.broadcast_shapes(base.shape, exponent.shape)
    number = float(exponent.item()) if is_known(exponent) and exponent.size == 1 else np.nan
    if is_float(base) and number.is_integer() and abs(number) <= 16:
        # A whole power is a few products, and has a gradient at negative bases.
        return (base ** int(number)).reshape(shape)
    exponent = as_jax(exponent)
    if is_float(base):
        work = jnp.promote_types(base.dtype, exponent.dtype if is_float(exponent) else jnp.float32)
        return jnp.power(base.astype(work), exponent.astype(work)).astype(base.dtype)
    if is_float(exponent):
        # XLA's power may land just below a whole number, which truncation would then miss.
        result = jnp.power(base.astype(jnp.float64), exponent.astype(jnp.float64))
        is_whole = (exponent % 1 == 0) & (exponent >= 0)
        return jnp.where(is_whole, jnp.round(result), result).astype(base.dtype)
    whole = jnp.power(base.astype(jnp.int64), jnp.abs(exponent.astype(jnp.int64)))
    return jnp.where((exponent < 0) & (jnp.abs(base) != 1), 0, whole).astype(base.dtype)


@op("BitShift", elementwise=True)
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"direction is {direction!r}; it must be 'LEFT' or 'RIGHT'")
    return x << amount if direction == "LEFT" else x >> amount


@op("Where", folds=True, elementwise=True)
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return namespace(condition, a, b).where(condition, a, b)


@op("Max", folds=True, elementwise=True)
def maximum(*operands: Tensor) -> Tensor:
    return functools.reduce(namespace(*operands).maximum, operands)


@op("Min", folds=True, elementwise=True)
def minimum(*operands: Tensor) -> Tensor:
    return functools.reduce(namespace(*operands).minimum, operands)


@op("Sum", elementwise=True)
def total(*operands: Array) -> Array:
    return functools.reduce(add, operands)


@op("Mean", elementwise=True)
def mean(*operands: Array) -> Array:
    return divide(total(*operands), len(operands))


for _name, _since, _function in (
    ("Equal", 7, operator.eq),
    ("Greater", 7, operator.gt),
    ("Less", 7, operator.lt),
    ("GreaterOrEqual", 12, operator.ge),
    ("LessOrEqual", 12, operator.le),
    ("And", 7, operator.and_),
    ("Or", 7, operator.or_),
    ("Xor", 7, operator.xor),
    ("BitwiseAnd", 18, operator.and_),
    ("BitwiseOr", 18, operator.or_),
    ("BitwiseXor", 18, operator.xor),
):
    op(_name, since=_since, folds=True, elementwise=True)(_function)


def _with_legacy_broadcast(function: Binary) -> Callable[..., Tensor]:
    def legacy(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        """Before opset 7, `b` lines up with `a` at `axis`, or else at the end."""
        if broadcast and axis is not None and np.size(b) != 1:
            b = b.reshape(b.shape + (1,) * (a.ndim - normalize_axis(axis, a.ndim) - b.ndim))
        return function(a, b)

    return legacy


_LEGACY: dict[str, Binary] = {"Add": add, "Sub": sub, "Mul": mul, "Div": div, "Pow": power}
_LEGACY |= {"Equal": operator.eq, "Greater": operator.gt, "Less": operator.lt}
_LEGACY |= {"And": operator.and_, "Or": operator.or_, "Xor": operator.xor}
for _name, _function in _LEGACY.items():
    op(_name, folds=_name != "Pow")(_with_legacy_broadcast(_function))
