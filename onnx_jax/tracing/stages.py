"""Plans a run stage by stage. A graph with static shapes has one stage."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax

from onnx_jax.calls import attributes_key
from onnx_jax.graph import Graph, Node
from onnx_jax.kernels.target import Target, tracing_for
from onnx_jax.ops.scope import within
from onnx_jax.rewrites.editor import is_layer
from onnx_jax.specs import Known, Spec, StaticGraph, placeholder
from onnx_jax.tracing.batch_slices import in_batch_slices, samples_per_slice
from onnx_jax.tracing.interpreter import Interpreter
from onnx_jax.tracing.meshes import no_mesh
from onnx_jax.tracing.padding.calls import PaddedProgram
from onnx_jax.tracing.pair_slices import in_pair_slices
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
    def weights(self) -> dict[str, Any]:
        return {name: x for name, x in self.settled.items() if isinstance(x, Weight)}

    @cached_property
    def has_loop(self) -> bool:
        return any(node.op_type == "Loop" for node in self.graph.walk())


class Request(NamedTuple):
    """All that a stage depends on."""

    plan: Plan
    signature: tuple[Any, ...]
    """The spec of each input, and then a `Known` for each need."""
    rng: Spec
    loop_depth: int
    differentiating: bool
    target: Target


@dataclass(frozen=True, eq=False)
class Stage:
    program: Program | PaddedProgram | None
    constants: Mapping[str, Any]
    """Those that the host nodes, the next stage's needs or the caller read."""
    on_host: tuple[Node, ...]
    rest: Plan | None
    subgraphs: Mapping[Graph, Plan]
    """For the control flow among the host nodes."""
    padded: bool = False


@dataclass(frozen=True, eq=False)
class Planner:
    optimize: bool
    slice_batches: bool
    recipes: Recipes = field(default_factory=Recipes)
    programs: WeakValueDictionary[Hashable, Program] = field(default_factory=WeakValueDictionary)

    def stage(self, request: Request) -> Stage:
        interpreter = Interpreter(self.optimize)
        cut, shared = self.specialize(request, interpreter)
        program = self.compiled(cut.graph, request)
        if cut.graph.nodes and not program:
            key = _fingerprint(cut.graph, request)
            program = self.programs[key] = self._program(cut.graph, shared, request, interpreter)
        return assemble(program, cut, request.plan)

    def specialize(self, request: Request, interpreter: Interpreter) -> tuple[Cut, Surroundings]:
        plan = request.plan
        names = (*plan.graph.inputs, *(need.alias for need in plan.needs))
        given = {**plan.settled, **dict(zip(names, request.signature))}
        counters = (jax.ShapeDtypeStruct((), "int64"),) * request.loop_depth
        cuts = []

        def specialize(rng: Any) -> None:
            with within(rng=rng, iterations=()):
                cuts.append(interpreter.specialize(plan.graph, given))

        with tracing(request):
            jax.eval_shape(specialize, rng := placeholder(request.rng))
        [cut] = cuts
        return cut, Surroundings(plan.weights, cut.constants, (rng, counters), self.recipes, {})

    def compiled(self, graph: StaticGraph, request: Request) -> Program | None:
        return self.programs.get(_fingerprint(graph, request))

    def _program(
        self, graph: StaticGraph, shared: Surroundings, request: Request, interpreter: Interpreter
    ) -> Program:
        twin, slice_size, target = None, None, request.target
        nodes = Graph(graph.nodes, (), ()).walk()
        has_layers = any(is_layer(node) or node.op_type in ("RNN", "GRU", "LSTM") for node in nodes)
        if target.platform == "cpu" and not target.derivatives and has_layers:
            tuned = request._replace(target=target._replace(derivatives=True))
            twin = cache(partial(self._program, graph, shared, tuned, Interpreter(self.optimize)))
        with tracing(request):
            graph = interpreter.optimized(graph)
            if self.optimize and self.slice_batches:
                slice_size = samples_per_slice(graph)
                graph = in_pair_slices(in_batch_slices(graph))
            return Program(graph, interpreter, shared, twin, slice_size)


@contextmanager
def tracing(request: Request) -> Iterator[None]:
    with no_mesh(), tracing_for(request.target), within(differentiating=request.differentiating):
        yield


def assemble(program: Program | None, cut: Cut, plan: Plan, varying: Collection[str] = ()) -> Stage:
    """The `varying` constants are not settled for what follows."""
    outputs = plan.graph.outputs
    settled = plan.weights | {name: x for name, x in cut.constants.items() if name not in varying}
    read = [*outputs, *(name for node in cut.on_host for name in node.reads)]
    read += (need.name for need in cut.needs)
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


def _fingerprint(graph: StaticGraph, request: Request) -> Hashable:
    """Equal for graphs that compile to the same program, such as a stage that no new size hit."""
    read = dict.fromkeys(name for node in graph.nodes for name in node.reads)
    return (
        tuple((n.operator, n.inputs, n.outputs, attributes_key(n)) for n in graph.nodes),
        tuple(Known(graph.known[n]) if n in graph.known else graph.specs[n] for n in read),
        tuple(name in graph.fixed for name in read),
        graph.outputs,
        request._replace(plan=None, signature=()),  # type: ignore[arg-type]
    )
