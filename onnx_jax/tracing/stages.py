"""Plans a run stage by stage. A graph with static shapes has one stage."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

import jax

from onnx_jax.calls import attributes_key
from onnx_jax.graph import Graph, Node
from onnx_jax.kernels.target import Target, tracing_for
from onnx_jax.ops.scope import within
from onnx_jax.rewrites.editor import is_layer
from onnx_jax.specs import Known, StaticGraph, placeholder
from onnx_jax.tracing.batch_slices import in_batch_slices, samples_per_slice
from onnx_jax.tracing.interpreter import Interpreter
from onnx_jax.tracing.meshes import no_mesh
from onnx_jax.tracing.program import Program, Surroundings
from onnx_jax.tracing.specialize import Cut, Need, Weight
from onnx_jax.tracing.split import Recipes


@dataclass(frozen=True, eq=False)
class Plan:
    """What remains to be run, and what is settled about it already."""

    graph: Graph
    """Its inputs are all the values that vary between calls."""
    settled: Mapping[str, Any]
    """A constant array or a `Weight` for each other value that it reads."""
    needs: tuple[Need, ...] = ()

    @cached_property
    def has_loop(self) -> bool:
        return any(node.op_type == "Loop" for node in self.graph.walk())


@dataclass(frozen=True, eq=False)
class Stage:
    program: Program | None
    constants: Mapping[str, Any]
    """Those that the host nodes or the caller read."""
    on_host: tuple[Node, ...]
    rest: Plan | None
    subgraphs: Mapping[Graph, Plan]
    """For the control flow among the host nodes."""


@dataclass(frozen=True, eq=False)
class Planner:
    optimize: bool
    slice_batches: bool
    recipes: Recipes = field(default_factory=Recipes)
    programs: WeakValueDictionary[Hashable, Program] = field(default_factory=WeakValueDictionary)

    def stage(self, plan: Plan, signature: tuple[Any, ...], random: Any, target: Target) -> Stage:
        """`signature` has the spec of each input and then a `Known` for each need."""
        names = (*plan.graph.inputs, *(need.alias for need in plan.needs))
        given = {**plan.settled, **dict(zip(names, signature))}
        weights = {name: x for name, x in given.items() if isinstance(x, Weight)}
        interpreter = Interpreter(self.optimize)
        rng_spec, depth, differentiating = random
        randomness = placeholder(rng_spec), (jax.ShapeDtypeStruct((), "int64"),) * depth
        cuts = []

        def specialize(rng: Any) -> None:
            with within(rng=rng, iterations=()):
                cuts.append(interpreter.specialize(plan.graph, given))

        with _tracing(target, differentiating):
            jax.eval_shape(specialize, randomness[0])
        [cut] = cuts
        program = None
        if cut.graph.nodes:
            shared = Surroundings(weights, cut.constants, randomness, self.recipes, {})
            build = partial(self._program, cut.graph, shared, differentiating)
            key = (_fingerprint(cut.graph), random, target)
            program = self.programs[key] = self.programs.get(key) or build(target, interpreter)
        return _assemble(program, cut, plan.graph.outputs, weights | cut.constants)

    def _program(
        self,
        graph: StaticGraph,
        shared: Surroundings,
        differentiating: bool,
        target: Target,
        interpreter: Interpreter,
    ) -> Program:
        twin, slice_size = None, None
        has_layers = any(map(is_layer, Graph(graph.nodes, (), ()).walk()))
        if target.platform == "cpu" and not target.derivatives and has_layers:
            tuned = target._replace(derivatives=True), Interpreter(self.optimize)
            twin = cache(partial(self._program, graph, shared, differentiating, *tuned))
        with _tracing(target, differentiating):
            graph = interpreter.optimized(graph)
            if self.optimize and self.slice_batches:
                graph, slice_size = in_batch_slices(graph), samples_per_slice(graph)
            return Program(graph, interpreter, shared, twin, slice_size)


@contextmanager
def _tracing(target: Target, differentiating: bool) -> Iterator[None]:
    with no_mesh(), tracing_for(target), within(differentiating=differentiating):
        yield


def _assemble(
    program: Program | None, cut: Cut, outputs: tuple[str, ...], settled: Mapping[str, Any]
) -> Stage:
    read = (*outputs, *(name for node in cut.on_host for name in node.reads))
    constants = {name: cut.constants[name] for name in read if name in cut.constants}
    rest = make_plan(Graph(cut.rest, (), outputs), settled, cut.needs) if cut.rest else None
    subgraphs = (graph for node in cut.on_host for graph in node.subgraphs.values())
    plans = {graph: make_plan(graph, settled) for graph in subgraphs}
    return Stage(program, constants, cut.on_host, rest, plans)


def make_plan(graph: Graph, settled: Mapping[str, Any], needs: tuple[Need, ...] = ()) -> Plan:
    """Whatever the graph reads that is neither settled nor needed becomes an input."""
    aliases = {need.alias for need in needs}
    outside = [name for name in graph.captures if name not in aliases]
    inputs = (*graph.inputs, *(name for name in outside if name not in settled))
    kept = {name: settled[name] for name in outside if name in settled}
    return Plan(Graph(graph.nodes, inputs, graph.outputs), kept, needs)


def _fingerprint(graph: StaticGraph) -> Hashable:
    """Equal for graphs that compile to the same program, such as a stage that no new size hit."""
    read = dict.fromkeys(name for node in graph.nodes for name in node.reads)
    return (
        tuple((n.operator, n.inputs, n.outputs, attributes_key(n)) for n in graph.nodes),
        tuple(Known(graph.known[n]) if n in graph.known else graph.specs[n] for n in read),
        tuple(name in graph.fixed for name in read),
        graph.outputs,
    )
