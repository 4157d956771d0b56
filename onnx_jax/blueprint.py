"""The part of a model that doesn't change with its weights."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from onnx_jax.boundary import GIVEN, with_boundary
from onnx_jax.cutting import Names, cut
from onnx_jax.errors import InputError
from onnx_jax.files.model_file import ModelFile, placed, reopen
from onnx_jax.graph import Graph, Node, ValueInfo, needed_for
from onnx_jax.inputs import by_name, checked, complete
from onnx_jax.kernels.target import Precision
from onnx_jax.ops.gradient import outline_gradients
from onnx_jax.ops.moving_slices import with_split_slices
from onnx_jax.ops.random import needs_key
from onnx_jax.ops.values import NeedsHost, concrete
from onnx_jax.quantized_pairs import join_quantized_pairs
from onnx_jax.roles import Roles
from onnx_jax.specs import TensorSpec
from onnx_jax.tracing.compiler import is_outermost
from onnx_jax.tracing.linking import UserOps, link
from onnx_jax.tracing.runner import Runner
from onnx_jax.tracing.specialize import Need, Weight
from onnx_jax.tracing.stages import Plan, make_plan
from onnx_jax.tracing.trip_counts import pinned_counts, trip_count_inputs
from onnx_jax.tracing.weights import Weights
from onnx_jax.training import training_graph


class Options(NamedTuple):
    """The arguments of `load`."""

    inputs: Names
    outputs: Names
    precision: Precision
    optimize: bool
    ops: UserOps


def linked_graph(
    file: ModelFile, stored: Mapping[str, Any], options: Options, untied: Mapping[str, str]
) -> Graph:
    """The part of the file's graph that `options` ask for, without the `untied` Identity nodes."""
    graph = cut(outline_gradients(file.graph), stored, options.inputs, options.outputs)
    graph = link(graph, options.ops)
    return graph.map_nodes(lambda node: [node] * untied.keys().isdisjoint(node.outputs))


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
    identity: int = field(default_factory=lambda: uuid.uuid4().int, init=False)
    """Outlives pickling, so that a restored model still matches its optimiser's state as a tree."""
    _plans: dict[Any, Plan] = field(default_factory=dict, init=False)
    _variants: dict[tuple[str, ...], Graph] = field(default_factory=dict, init=False)

    @cached_property
    def runner(self) -> Runner:
        _, _, precision, optimize, ops = self.options
        # A user's operator may compare sizes in ways that a symbol would silently get wrong.
        return Runner(precision, optimize, pad=optimize and not ops)

    @cached_property
    def accepted(self) -> dict[str, ValueInfo]:
        """The required inputs, and then the initializers that a call may override."""
        defaults = self.file.initializers - self.bound
        optional = {name: info for name, info in self.file.inputs.items() if name in defaults}
        return optional | {info.name: info for info in self.inputs}

    @cached_property
    def needs_rng(self) -> bool:
        """Whether a node that may draw random numbers has no seed of its own."""
        return any(needs_key(node, self.constants) for node in self.graph.walk())

    @cached_property
    def _trip_counts(self) -> dict[str, Node]:
        return trip_count_inputs(self.graph, self.accepted)

    @cached_property
    def _for_direct_calls(self) -> Graph:
        return with_split_slices(self.graph)

    def run(
        self,
        weights: Weights,
        positional: tuple[Any, ...],
        named: Mapping[str, Any],
        rng: Any,
        graph: Graph | None = None,
    ) -> list[Any]:
        """The outputs of `graph`, by default the model's own, for the arguments of a call."""
        plan, values = self.begin(weights, positional, named, graph)
        return self.runner.run(plan, values, weights, (as_key(rng), ()))

    def begin(
        self,
        weights: Weights,
        positional: tuple[Any, ...],
        named: Mapping[str, Any],
        graph: Graph | None = None,
    ) -> tuple[Plan, dict[str, Any]]:
        """The plan for a call, and the values that it starts from."""
        given = checked(by_name(self.inputs, positional, named), self.accepted)
        given = complete(given, self.inputs)
        pinned = pinned_counts(self._trip_counts, given, weights)
        graph = graph or (self._for_direct_calls if is_outermost() else None)
        plan = self.plan(frozenset(given), not jax.enable_x64.value, graph, pinned)
        return plan, {name + GIVEN: value for name, value in given.items()}

    def plan(
        self,
        given: frozenset[str],
        narrow: bool,
        graph: Graph | None = None,
        pinned: tuple[str, ...] = (),
    ) -> Plan:
        """How to run `graph` when a call gives these inputs, of which the `pinned` are known."""
        graph = graph or self.graph
        key = (given, narrow, graph, pinned)
        if key not in self._plans:
            inputs = {name: info for name, info in self.accepted.items() if name in given}
            whole = with_boundary(graph, inputs, narrow=narrow)
            used = Graph(needed_for(whole.outputs, whole.nodes), (), whole.outputs)
            weights = {name: Weight(spec) for name, spec in self.weights.items()}
            needs = tuple(Need(self._trip_counts[n], n + GIVEN, n + GIVEN) for n in pinned)
            self._plans[key] = make_plan(used, {**self.constants, **weights}, needs)
        return self._plans[key]

    def for_training(self, updated: tuple[str, ...]) -> Graph:
        if updated not in self._variants:
            state = frozenset(self.roles.state)
            self._variants[updated] = training_graph(self.graph, state, updated)
        return self._variants[updated]

    def bind(self, inputs: Mapping[str, Any]) -> "Blueprint":
        constants = {}
        for name, value in checked(inputs, self.accepted).items():
            try:
                data = jax.tree.map(concrete, value)
            except NeedsHost:
                raise InputError(f"input {name!r} is traced; bind it outside jit.") from None
            if not isinstance(data, np.ndarray):
                raise InputError(f"input {name!r} is not a tensor, so it can't be bound.")
            constants[name] = placed(checked({name: data}, self.accepted)[name].copy())
        return replace(
            self,
            inputs=tuple(info for info in self.inputs if info.name not in constants),
            roles=self.roles.without(constants),
            weights={name: spec for name, spec in self.weights.items() if name not in constants},
            constants={**self.constants, **constants},
            bound=self.bound.union(constants),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blueprint) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __deepcopy__(self, memo: Any) -> "Blueprint":
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Tensors go through NumPy, because a pickled JAX array of 64 bits loses half of them."""
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        constants = {name: np.asarray(array) for name, array in self.constants.items()}
        derived: dict[str, Any] = {"graph": None, "_plans": {}, "_variants": {}}
        return state | derived | {"file": self.file.skeleton, "constants": constants}

    def __setstate__(self, state: dict[str, Any]) -> None:
        file = reopen(state["file"], state["options"].ops)
        constants = {name: placed(array) for name, array in state["constants"].items()}
        graph = linked_graph(file, constants | state["weights"], state["options"], state["untied"])
        vars(self).update(state, file=file, constants=constants, graph=join_quantized_pairs(graph))


def as_key(rng: Any) -> jax.Array | None:
    shape, dtype = getattr(rng, "shape", None), getattr(rng, "dtype", int)
    if rng is None or (shape == () and jnp.issubdtype(dtype, jax.dtypes.prng_key)):
        return rng
    if shape == (2,) and dtype == np.uint32:  # From `jax.random.PRNGKey`.
        return jax.random.wrap_key_data(rng)
    raise InputError(f"rng must be one key, such as jax.random.key(0), not {rng!r}.")
