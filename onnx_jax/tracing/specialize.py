"""Walks a graph with its inputs' shapes, and finds how far one XLA program can go.

On the way, shape arithmetic is done in NumPy and an `If` on a known condition gives way to its
branch. A node that needs a value that only running can give is left, with all that depends on it,
for a later stage.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from onnx_jax.calls import Inference, NeedsKnown
from onnx_jax.errors import NodeError
from onnx_jax.graph import Graph, Node, needed_for
from onnx_jax.ops import control_flow
from onnx_jax.ops.registry import find
from onnx_jax.ops.subgraph import RunGraph
from onnx_jax.ops.values import NeedsHost, is_small
from onnx_jax.rewrites.selections import Selections
from onnx_jax.specs import HOST, HostSpec, Known, SequenceSpec, StaticGraph, TensorSpec
from onnx_jax.tracing.budget import Budget
from onnx_jax.tracing.constants import Constants
from onnx_jax.tracing.sizes import size_as_float

_PINNED_SIZE = 8
"""An integer input of up to this size, which sets a shape, is taken to be a setting, not data."""


@dataclass(frozen=True)
class Weight:
    """Stands for a tensor that is the same in every call, but may be differentiated."""

    spec: TensorSpec


@dataclass(frozen=True)
class Need:
    """A value that a node must know. The rest of the graph reads its data under `alias`."""

    node: Node
    name: str
    alias: str
    at_least: int | None = None  # See `static_size`.


@dataclass
class Cut:
    """What can be compiled now, what then runs on the host, and what remains after that."""

    graph: StaticGraph
    on_host: tuple[Node, ...] = ()
    needs: tuple[Need, ...] = ()
    rest: tuple[Node, ...] = ()
    constants: dict[str, Any] = field(default_factory=dict)
    """Known values, and large constants on the device."""


def specialize(graph: Graph, given: Mapping[str, Any], run: RunGraph, optimize: bool) -> Cut:
    """`given` has a spec, a `Weight`, a `Known` or a constant array for each outside value."""
    return _Specializer(graph, given, run, optimize).cut()


class _Specializer:
    def __init__(
        self, graph: Graph, given: Mapping[str, Any], run: RunGraph, optimize: bool
    ) -> None:
        self.source = graph
        self.infer = Inference(run)
        self.aliases: dict[str, str] = {}
        self.compiled: list[Node] = []
        self.on_host: list[Node] = []
        self.rest: list[Node] = []
        self.needs: dict[str, Need] = {}
        self.graph = StaticGraph((), ())
        self.constants = Constants(self.graph, self.compiled)
        self.selections = Selections(self.graph, self.add, self.constants.add) if optimize else None
        for name, value in given.items():
            if isinstance(value, Known | np.ndarray | jax.Array):
                self.constants.add(name, value.array if isinstance(value, Known) else value)
            elif isinstance(value, Weight):
                self.graph.specs[name] = value.spec
                self.graph.fixed.add(name)
            else:
                self.graph.specs[name] = value
        self.budget = Budget(self.graph.specs.values())
        self.pending = list(reversed(graph.nodes))

    def cut(self) -> Cut:
        while self.pending:
            self.visit(self.pending.pop())
        self.drop_unread()
        if settings := self.settings_behind_needs():
            # Nothing has to run first: start again, with those inputs known.
            postponed = {n.alias: n.name for n in self.needs.values() if n not in settings}
            waiting = (
                replace(node, inputs=tuple(postponed.get(name, name) for name in node.inputs))
                for node in self.rest
            )
            rest = (*self.compiled, *self.on_host, *waiting)
            return Cut(self.graph, (), settings, rest, self.constants.values)
        later = [name for node in (*self.on_host, *self.rest) for name in node.reads]
        wanted = [*self.source.outputs, *later, *(need.name for need in self.needs.values())]
        made = {name for node in self.compiled for name in node.outputs} - self.graph.known.keys()
        self.graph.outputs = tuple(dict.fromkeys(name for name in wanted if name in made))
        self.graph.nodes = needed_for(self.graph.outputs, self.compiled, self.graph.known)
        needs = tuple(self.needs.values())
        return Cut(self.graph, tuple(self.on_host), needs, tuple(self.rest), self.constants.values)

    def drop_unread(self) -> None:
        """An untaken branch or a rewrite may have been the only reader of a deferred node."""
        read = set(needed_for(self.source.outputs, [*self.on_host, *self.rest]))
        self.on_host = [node for node in self.on_host if node in read]
        self.rest = [node for node in self.rest if node in read]
        names = {name for node in self.rest for name in node.reads}
        self.needs = {alias: need for alias, need in self.needs.items() if alias in names}

    def visit(self, node: Node) -> None:
        if any(name in self.aliases for name in node.inputs):
            node = replace(node, inputs=tuple(self.aliases.get(n, n) for n in node.inputs))
        if self.selections and self.selections.resolve(node):
            return
        if any(name not in self.graph.specs for name in node.reads):
            self.rest.append(node)
            return
        try:
            self.add(node)
        except NeedsKnown as need:
            self.demand(node, need.name, need.at_least)
        except NeedsHost:
            is_constant = self.constants.can_compute(node) and not self.reads_sequence(node)
            if not (is_constant and self.constants.compute_on_host(node, self.budget)):
                self.on_host.append(node)

    def add(self, node: Node) -> None:
        operator, graph = node.operator, self.graph
        for position, name in enumerate(node.inputs):
            if (
                name
                and operator.input_name(position) in operator.static
                and name not in graph.known
            ):
                raise NeedsKnown(name)
        on_host = operator.host or any(graph.specs[name] is HOST for name in node.reads)
        if operator.function is control_flow.if_:
            if node.inputs[0] in graph.known:
                return self.take_branch(node)
            if on_host:
                raise NeedsKnown(node.inputs[0])
        if on_host:
            raise NeedsHost

        results = self.infer(node, graph)
        if any(result.spec is HOST for result in results.values()):
            raise NeedsHost
        for name, result in results.items():
            self.budget.check(node.label, result.spec)
            graph.specs[name] = result.spec
            if result.known is not None:
                self.budget.spend(node.label, result.spec)
                self.constants.add(name, result.known)
        if operator.folds and all(name in graph.known for name in node.reads):
            self.constants.fold(node)
        if all(name in graph.known for name in results):
            return
        self.compiled.append(node)
        for name, result in results.items():
            if result.same_as is not None:
                self.aliases[name] = node.inputs[result.same_as]
        if not operator.random and all(name in graph.fixed for name in node.reads):
            graph.fixed.update(results)
        if self.constants.can_compute(node):
            self.constants.computable.update(results)

    def take_branch(self, node: Node) -> None:
        chosen = control_flow.chosen_branch(self.graph.known[node.inputs[0]])
        branch, identity = node.subgraphs[chosen], find("", "Identity", 1)
        results = [
            Node("Identity", (inner,), (outer,), linked=identity)
            for inner, outer in zip(branch.outputs, node.outputs)
            if outer
        ]
        self.pending.extend(reversed([*branch.nodes, *results]))

    def reads_sequence(self, node: Node) -> bool:
        return any(isinstance(self.graph.specs[name], SequenceSpec) for name in node.reads)

    def demand(self, node: Node, name: str, at_least: int | None = None) -> None:
        if not isinstance(self.graph.specs[name], TensorSpec | HostSpec):
            raise NodeError(f"{node.label}: {name!r} must be a tensor, not a sequence or nothing.")
        if name in self.constants.computable:
            size = size_as_float(node, name, self.constants.undecided, self.graph)
            if size is not None:
                self.constants.add(alias := f"{name}#size", size)
                node = _reading(node, name, alias)
            else:
                self.constants.make_known(name, self.budget)
            self.pending.append(node)
            return
        # Other readers of a float must keep seeing the array, or they would lose its gradient.
        spec, alias = self.graph.specs[name], name
        if at_least is not None or (spec is not HOST and spec.dtype.kind not in "iub"):
            if name not in node.inputs:
                self.on_host.append(node)
                return
            alias = f"{name}#known{at_least or ''}"
            node = _reading(node, name, alias)
        self.needs.setdefault(alias, Need(node, name, alias, at_least))
        self.rest.append(node)

    def settings_behind_needs(self) -> tuple[Need, ...]:
        """The inputs that settle a need by shape arithmetic alone, with no program run first."""
        settings = {}
        for need in self.needs.values():
            steps = needed_for([need.name], self.compiled, self.graph.known)
            sources = StaticGraph(steps, (need.name,), known=self.graph.known).arguments
            if not steps:
                settings[need.alias] = need
            elif need.at_least is not None:  # Its sources may stay hidden.
                continue
            elif all(step.operator.folds for step in steps) and all(map(self.is_setting, sources)):
                settings |= {name: Need(need.node, name, name) for name in sources}
        return tuple(settings.values())

    def is_setting(self, name: str) -> bool:
        spec = self.graph.specs[name]
        is_input = isinstance(spec, TensorSpec) and name not in self.graph.fixed
        return is_input and spec.dtype.kind in "iub" and is_small(spec.shape, _PINNED_SIZE)


def _reading(node: Node, name: str, instead: str) -> Node:
    return replace(node, inputs=tuple(instead if each == name else each for each in node.inputs))
