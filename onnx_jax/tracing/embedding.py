"""Small weights as part of a GPU program, where each argument costs microseconds on every call."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

_MOST_BYTES = 2**24
"""Each compiled program holds a copy of its own, so only the smallest weights are embedded."""


class _Held:
    """An array as a hashable parameter."""

    def __init__(self, array: jax.Array) -> None:
        self.value = np.asarray(array)


# A closed-over array would not do: newer versions of JAX turn it back into an argument.
_constant = Primitive("embedded_weight")
_constant.def_abstract_eval(lambda held: jax.core.ShapedArray(held.value.shape, held.value.dtype))
mlir.register_lowering(_constant, lambda ctx, held: [mlir.ir_constant(held.value)])


def embed_smallest(
    function: Callable[..., Any], stored: Sequence[jax.Array]
) -> tuple[Callable[..., Any], list[jax.Array]]:
    """`function` with the smallest of its leading arguments built in, and the ones that remain."""
    held, total = {}, 0
    for position in sorted(range(len(stored)), key=lambda at: stored[at].nbytes):
        array = stored[position]
        total += array.nbytes
        if total <= _MOST_BYTES and not array.committed and array.dtype.itemsize in (2, 4):
            held[position] = _Held(array)
    count = len(stored)

    def onnx_model(*arguments: Any) -> Any:
        given = iter(arguments)
        weights = [_constant.bind(held=held[n]) if n in held else next(given) for n in range(count)]
        return function(*weights, *given)

    return onnx_model, [array for position, array in enumerate(stored) if position not in held]
