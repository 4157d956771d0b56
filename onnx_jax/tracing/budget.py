"""Refuses a value that is too large while it is still only a shape.

What is too large depends on what the model is given. Attention masks and pairwise distances grow
with the square of their inputs, so a value may do that too.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from onnx_jax import limits
from onnx_jax.errors import NodeError
from onnx_jax.specs import SequenceSpec, TensorSpec


class Budget:
    def __init__(self, given: Iterable[Any]) -> None:
        """`given` has the specs of the inputs, weights and constants."""
        elements = sum(_elements(x.shape) for spec in given for x in _tensors(spec))
        self._bytes = min(max(limits.MADE_BYTES, 8 * elements**2), limits.VALUE_BYTES)
        self._constants = 0

    def check(self, label: str, spec: Any) -> None:
        for tensor in _tensors(spec):
            if len(tensor.shape) > limits.RANK:
                rank = len(tensor.shape)
                raise NodeError(f"{label} makes {rank} axes; limits.RANK is {limits.RANK}.")
            if any(size < 0 for size in _fixed_sizes(tensor.shape)):
                raise NodeError(f"{label} would make {tensor}, but a size can't be negative.")
            if _bytes(tensor) > self._bytes:
                raise self._refusal(label, tensor)

    def spend(self, label: str, spec: Any) -> None:
        """For a constant that is computed while tracing. These stay in memory, so they add up."""
        self._constants += sum(_elements(tensor.shape) for tensor in _tensors(spec))
        if self._constants > limits.TRACED_CONSTANTS:
            raise NodeError(
                f"{label} would make the constant {spec} while tracing, which is too large: "
                f"limits.TRACED_CONSTANTS is {limits.TRACED_CONSTANTS:,} elements in all."
            )

    def largest_in(self, jaxpr: Jaxpr) -> int:
        """The bytes of a program's largest value. Those inside operators are checked here."""
        largest = 0
        for equation, outermost in _equations(jaxpr):
            for var in equation.outvars:
                if hasattr(var.aval, "shape") and (size := _bytes(var.aval)) > largest:
                    if size > self._bytes:
                        raise self._refusal(f"node '{outermost.source_info.name_stack}'", var.aval)
                    largest = size
        return largest

    def _refusal(self, label: str, tensor: Any) -> NodeError:
        name = "VALUE_BYTES" if self._bytes == limits.VALUE_BYTES else "MADE_BYTES"
        return NodeError(
            f"{label} would make {TensorSpec(tensor.shape, tensor.dtype)}, which is too large: "
            f"with these inputs a value may take {self._bytes:,} bytes (limits.{name})."
        )


def _tensors(spec: Any) -> tuple[Any, ...]:
    if isinstance(spec, SequenceSpec):
        return tuple(tensor for item in spec.items for tensor in _tensors(item))
    return (spec,) if hasattr(spec, "shape") else ()


def _fixed_sizes(shape: tuple[Any, ...]) -> list[int]:
    return [int(size) for size in shape if isinstance(size, int | np.integer)]


def _elements(shape: tuple[Any, ...]) -> int:
    """An empty or symbolic axis counts as 1, since XLA and NumPy still multiply the others."""
    return math.prod(filter(None, _fixed_sizes(shape)))


def _bytes(tensor: Any) -> int:
    return _elements(tensor.shape) * tensor.dtype.itemsize


def _equations(jaxpr: Jaxpr) -> Iterator[tuple[JaxprEqn, JaxprEqn]]:
    for equation in jaxpr.eqns:
        yield equation, equation
        for inner in jaxprs_in_params(equation.params):
            yield from ((each, equation) for each, _ in _equations(inner))
