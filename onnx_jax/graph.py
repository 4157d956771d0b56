"""The immutable graph that every later step reads.

Value names are unique across a model and its subgraphs, nodes are in execution order, local
functions are inlined, and stored tensors live outside the graph, in a dictionary by name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from onnx_jax.ops.registry import Operator


@dataclass(frozen=True)
class ValueInfo:
    """An input or output as the file declares it. For a sequence, of its elements."""

    name: str
    dtype: np.dtype | None = None
    shape: tuple[int | str | None, ...] | None = None
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    optional: bool = False

    def describe_shape(self) -> str:
        if self.shape is None:
            return "(...)"
        sizes = ["?" if size is None else repr(size).strip("'") for size in self.shape]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


@dataclass(frozen=True)
class TypeRule:
    """What a schema allows for one input. Inputs with one `variable` have one type."""

    input: str
    variable: str | None
    allowed: frozenset[np.dtype]


@dataclass(frozen=True, eq=False)
class Node:
    op_type: str
    inputs: tuple[str, ...]  # An empty name skips an optional input or output.
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    version: int = 1  # The schema's since-version, or the opset where there is no schema.
    type_rules: tuple[TypeRule, ...] = ()  # The last one stands for all further inputs.
    defaulted: frozenset[str] = frozenset()  # Attributes that the file left to the schema.
    linked: Operator | None = None

    @property
    def operator(self) -> Operator:
        assert self.linked is not None, f"{self.label} has not been linked"
        return self.linked

    @property
    def label(self) -> str:
        """How messages name this node."""
        name = self.name or next(filter(None, self.outputs), "")
        return f"node {name!r} ({repr(self.op_type)[1:-1]}, version {self.version})"

    @cached_property
    def subgraphs(self) -> dict[str, Graph]:
        return {key: value for key, value in self.attributes.items() if isinstance(value, Graph)}

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The inputs, and the outer values that subgraphs use."""
        captured = (name for graph in self.subgraphs.values() for name in graph.captures)
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *captured))))


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_types: tuple[ValueInfo, ...] = ()  # As declared, so a last resort: files get them wrong.

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values that come from outside: stored tensors, and those of enclosing graphs."""
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        used = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return tuple(dict.fromkeys(name for name in used if name not in own))

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs.values():
                yield from graph.walk()

    def map_nodes(self, change: Callable[[Node], Iterable[Node]]) -> Graph:
        """This graph with each node, in subgraphs too, replaced by what `change` gives for it."""
        nodes: list[Node] = []
        for node in self.nodes:
            if node.subgraphs:
                changed = {key: graph.map_nodes(change) for key, graph in node.subgraphs.items()}
                node = replace(node, attributes={**node.attributes, **changed})
            nodes.extend(change(node))
        return replace(self, nodes=tuple(nodes))


def operator_key(name: str) -> tuple[str, str]:
    """The domain and the type in a key of `ops=`: "domain::Name", or "Name" for a standard one."""
    domain, _, op_type = name.rpartition("::")
    return "" if domain == "ai.onnx" else domain, op_type


def needed_for(
    names: Iterable[str], nodes: Sequence[Node], given: Iterable[str] = ()
) -> tuple[Node, ...]:
    """The nodes that it takes to compute `names` when the `given` values are at hand."""
    given = set(given)
    wanted = set(names) - given
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(name for name in node.reads if name not in given)
    return tuple(reversed(kept))
