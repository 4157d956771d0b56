"""The device, precision and purpose that kernels are being traced for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

import jax

Precision = Literal["float32", "tensorfloat32", "bfloat16"]


class Target(NamedTuple):
    platform: str  # "cpu", "gpu", "tpu", or "any" for a program that must suit several.
    precision: Precision
    prepared: bool = True
    """False on CPU where weights are traced or change, so that each call must arrange them."""
    derivatives: bool = False
    """True on CPU in the twin that derivatives go through."""
    read_once: bool = False
    """True in a node whose result only one loop reads, each element once."""

    @property
    def trains(self) -> bool:
        return self.derivatives and not self.prepared


_target: ContextVar[Target] = ContextVar("target")


def target() -> Target:
    return _target.get(Target("any", "float32"))


@contextmanager
def tracing_for(new: Target) -> Iterator[None]:
    """Inside, 64-bit types are real, and a product is exact unless its kernel says otherwise."""
    token = _target.set(new)
    try:
        with (
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield
    finally:
        _target.reset(token)
