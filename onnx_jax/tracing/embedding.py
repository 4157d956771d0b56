"""Small weights as part of a GPU program, where each argument costs microseconds on every call."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

_MOST_BYTES = 2**24
"""Each compiled program holds a copy of its own, so only the smallest weights are embedded."""


class _Lent:
    """An array as a hashable parameter. It is held weakly, since JAX's caches outlive the model."""

    def __init__(self, array: np.ndarray) -> None:
        self.aval = jax.core.ShapedArray(array.shape, array.dtype)
        self.array = weakref.ref(array)


# A closed-over array would not do: newer versions of JAX turn it back into an argument.
_constant = Primitive("embedded_weight")
_constant.def_abstract_eval(lambda lent: lent.aval)
mlir.register_lowering(_constant, lambda ctx, lent: [mlir.ir_constant(lent.array())])


def embed_smallest(
    function: Callable[..., Any], stored: Sequence[jax.Array]
) -> tuple[Callable[..., Any], list[jax.Array]]:
    """`function` with the smallest of its leading arguments built in, and the ones that remain."""
    held, total = {}, 0
    for position in sorted(range(len(stored)), key=lambda at: stored[at].nbytes):
        array = stored[position]
        total += array.nbytes
        if total <= _MOST_BYTES and not array.committed and array.dtype.itemsize in (2, 4):
            held[position] = np.asarray(array)
    count = len(stored)

    def onnx_model(*arguments: Any) -> Any:
        given = iter(arguments)
        built_in = {at: _constant.bind(lent=_Lent(array)) for at, array in held.items()}
        weights = [built_in[at] if at in built_in else next(given) for at in range(count)]
        return function(*weights, *given)

    return onnx_model, [array for position, array in enumerate(stored) if position not in held]
