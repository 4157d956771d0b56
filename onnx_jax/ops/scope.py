"""Where in a run an operator is being called: its node, its loops and the caller's key."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from onnx_jax.errors import InputError


class Scope(NamedTuple):
    label: str = ""
    output: str = ""  # The node's first output, which is unique in the model.
    rng: Array | None = None
    iterations: tuple[Any, ...] = ()  # The counters of the enclosing loops.
    differentiating: bool = False  # Under a plain `grad`, which hides no data.
    padded: bool = False  # Sizes are symbols, and a fault hands the call to an exact program.
    prepared: tuple[Array, ...] = ()  # Weights around a subgraph, if no gradient will reach them.


_scope: ContextVar[Scope] = ContextVar("scope")


def scope() -> Scope:
    return _scope.get(Scope())


@contextmanager
def within(**changes: Any) -> Iterator[None]:
    token = _scope.set(scope()._replace(**changes))
    try:
        yield
    finally:
        _scope.reset(token)


def random_key(seed: float | None = None) -> Array:
    """The key for this node in this iteration: from the caller's `rng`, or else from `seed`."""
    label, output, rng, iterations, *_ = scope()
    if rng is not None:
        key = jax.random.fold_in(rng, zlib.crc32(output.encode()))
    elif seed is not None:
        key = jax.random.key(np.float32(seed).view(np.uint32))
    else:
        raise InputError(
            f"{label} draws random numbers and has no seed. "
            "Pass a key, as in model(x, rng=jax.random.key(0))."
        )
    for iteration in iterations:
        key = jax.random.fold_in(key, iteration.astype(np.uint32))
    return key
