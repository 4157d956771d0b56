"""What the tracer knows of a value, and the graph in which it knows that of every value."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from onnx_jax.graph import Node
from onnx_jax.ops.values import element_type, is_known, stays_on_host


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class SequenceSpec:
    items: tuple[TensorSpec, ...]


@dataclass(frozen=True)
class HostSpec:
    """Strings, maps or 6-bit floats, which no XLA program can hold."""

    def __str__(self) -> str:
        return "(on the host)"


HOST = HostSpec()

Spec = Any
"""One of the three above, or None for an optional with no value."""


def spec_of(value: Any) -> Spec:
    if isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        return TensorSpec(value.shape, value.dtype)
    if is_known(value) and not stays_on_host(value):
        return TensorSpec(value.shape, element_type(value))
    if isinstance(value, list):
        items = tuple(map(spec_of, value))
        return HOST if HOST in items else SequenceSpec(items)
    return None if value is None else HOST


def placeholder(spec: Spec) -> Any:
    """What stands for such a value in `jax.eval_shape` and `jax.make_jaxpr`."""
    if isinstance(spec, SequenceSpec):
        return [placeholder(item) for item in spec.items]
    return spec and jax.ShapeDtypeStruct(*spec)


class Known:
    """A NumPy array that compares by content, to be part of a cache key."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        content = tuple(array.flat) if array.dtype == object else array.tobytes()
        self._key = (array.shape, element_type(array), content)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and self._key == other._key


@dataclass
class StaticGraph:
    """A graph for one set of input shapes, with its shape arithmetic already done."""

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    specs: dict[str, Spec] = field(default_factory=dict)
    known: dict[str, np.ndarray] = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    """Values that no input affects: weights, constants and what is computed from them."""

    @property
    def arguments(self) -> tuple[str, ...]:
        """The values that running it needs from outside."""
        made = {name for node in self.nodes for name in node.outputs}
        used = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return tuple(dict.fromkeys(n for n in used if n not in made and n not in self.known))
