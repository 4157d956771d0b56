"""Checks on data, such as index ranges, inside a compiled program.

XLA can't raise, so a program returns a report of its first fault beside its outputs. The caller
raises from it or, where a transformation hides it, makes the outputs visibly invalid.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.errors import InputError
from onnx_jax.ops.scope import scope
from onnx_jax.ops.values import Tensor, is_known

NO_FAULT = np.zeros(2, np.int32)
"""A report is a message's number, from 1, and the offending value. The number is negative if the
node has marked the bad elements itself."""

_INT32 = np.iinfo(np.int32)

Messages = dict[str, int]
"""Each with its number."""


@dataclass
class Faults:
    messages: Messages
    checks: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """Each is a report, or else has the smallest int32 for its value."""

    def report(self) -> Tensor:
        """The first fault. Choosing among all at once is one kernel to compile, not one each."""
        if not self.checks:
            return NO_FAULT
        numbers, values = map(jnp.stack, zip(*self.checks))
        numbers = jnp.where(values == _INT32.min, 0, numbers)
        return jnp.stack([numbers, values], 1)[lax.argmax(numbers != 0, 0, np.int32)]


def first(earlier: Tensor, later: Tensor) -> Tensor:
    return jnp.where(earlier[0] != 0, earlier, later)


_faults: ContextVar[Faults] = ContextVar("faults")


@contextmanager
def collecting(messages: Messages | None = None, *, nested: bool = False) -> Iterator[Faults]:
    """Gathers the checks made inside. A `lax` body nests, and hands its report to `forward`."""
    faults = Faults(_faults.get().messages if nested else {} if messages is None else messages)
    token = _faults.set(faults)
    try:
        yield faults
    finally:
        _faults.reset(token)


def forward(report: Tensor) -> None:
    """Takes over a report from a `lax` body."""
    if _faults.get().messages:
        _faults.get().checks.append((report[0], report[1]))


def require(valid: Tensor, values: Tensor, message: str, *, marked: bool = False) -> None:
    """Makes it an `InputError`, which shows one of the integer `values`, unless all are `valid`."""
    message = f"{scope().label}: {message}"
    if is_known(valid):
        if not valid.all():
            raise InputError(f"{message}; got {np.broadcast_to(values, valid.shape)[~valid][0]}.")
    elif valid.size != 0:
        faults = _faults.get()
        number = faults.messages.setdefault(message, len(faults.messages) + 1)
        shown = jnp.clip(values.astype(jnp.float64), _INT32.min + 1, _INT32.max).astype(jnp.int32)
        worst = jnp.where(valid, _INT32.min, shown).max()
        faults.checks.append((np.int32(-number if marked else number), worst))


def raise_from(report: np.ndarray, messages: Messages) -> None:
    number, value = report
    if number:
        got = "a value beyond 32 bits" if abs(value) == _INT32.max else value
        raise InputError(f"{list(messages)[abs(number) - 1]}; got {got}.")


def invalidated(x: Array, faulty: Array) -> Array:
    """`x`, but NaN or the type's extreme if `faulty`, unless a NaN shows the fault already."""
    if jnp.issubdtype(x.dtype, jnp.inexact):
        data = lax.stop_gradient(x)
        hidden = lax.platform_dependent(faulty, data, cpu=_hidden_if_asked, default=_hidden)
        return _spoiled(x, hidden, faulty)
    if x.dtype == bool:
        return x & ~faulty
    bounds = jnp.iinfo(x.dtype)
    return jnp.where(faulty, np.array(bounds.min or bounds.max, x.dtype), x)


@jax.custom_jvp
def _spoiled(x: Array, hidden: Array, faulty: Array) -> Array:
    return jnp.where(hidden, np.array(np.nan).astype(x.dtype), x)


@_spoiled.defjvp
def _spoiled_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """`jax.grad` drops the value, so the derivative has to show the fault too."""
    x, _, faulty = primals
    return _spoiled(*primals), tangents[0] * jnp.where(faulty, np.nan, 1).astype(x.dtype)


def _hidden(faulty: Array, x: Array) -> Array:
    return faulty & ~jnp.isnan(x).any()


def _hidden_if_asked(faulty: Array, x: Array) -> Array:
    """On a CPU a branch is free, and searching a key-value cache at every step is not."""
    return lax.cond(faulty, _hidden, _unchanged, faulty, x)


def _unchanged(faulty: Array, x: Array) -> Array:
    return faulty
