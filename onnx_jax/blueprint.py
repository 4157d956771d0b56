"""The part of a model that doesn't change with its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from onnx_jax.boundary import with_boundary
from onnx_jax.cutting import Names
from onnx_jax.files.model_file import ModelFile
from onnx_jax.graph import Graph, ValueInfo, needed_for
from onnx_jax.kernels.target import Precision
from onnx_jax.roles import Roles
from onnx_jax.specs import TensorSpec
from onnx_jax.tracing.linking import UserOps
from onnx_jax.tracing.runner import Runner
from onnx_jax.tracing.specialize import Weight
from onnx_jax.tracing.stages import Plan, make_plan


class Options(NamedTuple):
    """The arguments of `load`."""

    inputs: Names
    outputs: Names
    precision: Precision
    optimize: bool
    ops: UserOps


@dataclass(frozen=True, eq=False)
class Blueprint:
    """Models that differ only in their weights share one, and so share compiled programs."""

    file: ModelFile
    options: Options
    graph: Graph
    """Linked and cut, under the file's own names."""
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    roles: Roles
    weights: Mapping[str, TensorSpec]
    """The specs of the params and then of the state."""
    constants: Mapping[str, Any]
    """All other stored tensors, and the inputs that `bind` has fixed."""
    untied: Mapping[str, str]
    """The initializer behind each tensor that the file has as an Identity of it."""
    bound: frozenset[str] = frozenset()
    _plans: dict[Any, Plan] = field(default_factory=dict, init=False)

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.options.precision, self.options.optimize)

    @cached_property
    def accepted(self) -> dict[str, ValueInfo]:
        """The required inputs, and then the initializers that a call may override."""
        defaults = self.file.initializers - self.bound
        optional = {name: info for name, info in self.file.inputs.items() if name in defaults}
        return optional | {info.name: info for info in self.inputs}

    @cached_property
    def needs_rng(self) -> bool:
        """Whether a random node has no seed of its own."""
        return any(n.operator.random and "seed" not in n.attributes for n in self.graph.walk())

    def plan(self, given: frozenset[str], narrow: bool, graph: Graph | None = None) -> Plan:
        """How to run `graph`, by default the model's own, when a call gives these inputs."""
        graph = graph or self.graph
        key = (given, narrow, graph)
        if key not in self._plans:
            inputs = {name: info for name, info in self.accepted.items() if name in given}
            whole = with_boundary(graph, inputs, narrow=narrow)
            used = Graph(needed_for(whole.outputs, whole.nodes), (), whole.outputs)
            weights = {name: Weight(spec) for name, spec in self.weights.items()}
            self._plans[key] = make_plan(used, {**self.constants, **weights})
        return self._plans[key]
