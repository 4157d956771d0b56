"""`Model.trace`: every value of the main graph, under the file's names."""

from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import jax

from onnx_jax.blueprint import Blueprint
from onnx_jax.errors import suggestion
from onnx_jax.explore.text import actual_type, columns
from onnx_jax.files.inferred import main_values
from onnx_jax.graph import Graph
from onnx_jax.tracing.weights import Weights

_EXPOSED: WeakKeyDictionary[Graph, tuple[Graph, list[str]]] = WeakKeyDictionary()
"""Programs are cached by their graph, so a model must expose the same one every time."""


@jax.tree_util.register_pytree_node_class
class Values(dict[str, Any]):
    """A dictionary that helps with a mistyped name, and shows shapes rather than data."""

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"the model has no value {name!r}.{suggestion(name, self)}")

    def __repr__(self) -> str:
        return columns((name, actual_type(value)) for name, value in self.items())

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        return list(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[Any]) -> "Values":
        return cls(zip(names, values))


def trace(
    blueprint: Blueprint,
    weights: Weights,
    positional: tuple[Any, ...],
    named: Mapping[str, Any],
    rng: jax.Array | None,
) -> Values:
    """The inputs, the nodes' outputs in the order of execution, and then the stored tensors."""
    if blueprint.graph not in _EXPOSED:
        _EXPOSED[blueprint.graph] = _exposed(blueprint)
    graph, stored = _EXPOSED[blueprint.graph]
    # Inner values keep their declared types: shape arithmetic is full of numbers beyond 32 bits.
    with jax.enable_x64(True):
        computed = Values(zip(graph.outputs, blueprint.run(weights, positional, named, rng, graph)))
    arrays = {**blueprint.constants, **weights.arrays}
    computed.update({name: arrays[name] for name in stored if name not in computed})
    return computed


def _exposed(blueprint: Blueprint) -> tuple[Graph, list[str]]:
    """The graph with every value as an output, and the stored tensors, which need no computing."""
    graph, file = blueprint.graph, blueprint.file
    own = main_values(file.skeleton)
    made = (name for node in graph.nodes for name in node.outputs if name in own)
    overridable = (name for name in graph.captures if name in file.inputs)
    is_cut = blueprint.options.inputs or blueprint.options.outputs
    stored = graph.captures if is_cut else (*blueprint.weights, *blueprint.constants)
    exposed = Graph(graph.nodes, graph.inputs, (*graph.inputs, *made, *overridable))
    return exposed, [name for name in stored if name in own]
