"""`Model.profile`: where the time and the arithmetic of a call go, by ONNX node."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

from onnx_jax.blueprint import Blueprint, as_key
from onnx_jax.calls import scope_name
from onnx_jax.errors import InputError
from onnx_jax.explore.arithmetic import operations
from onnx_jax.explore.stopwatch import median_time
from onnx_jax.explore.text import columns, counted, duration
from onnx_jax.explore.timeline import instruction_times, origins
from onnx_jax.graph import Node
from onnx_jax.ops import faults
from onnx_jax.tracing.program import Program, Randomness
from onnx_jax.tracing.runner import Runner
from onnx_jax.tracing.stages import Stage
from onnx_jax.tracing.weights import Weights

_REPEATS = 5
_ROWS_SHOWN = 12

_SEPARATE_KERNELS = {"xla_gpu_enable_command_buffer": ""}
"""Kernels that a GPU replays as one graph don't tell their instructions."""

Charge = tuple[Node | None, float, int]


@dataclass(frozen=True)
class Cost:
    name: str
    op_type: str
    seconds: float
    flops: int


@dataclass(frozen=True, repr=False)
class Profile:
    """Nodes that XLA fuses into one kernel share its time in proportion to their arithmetic."""

    nodes: tuple[Cost, ...]
    """The slowest first."""
    seconds: float
    """A whole call by the clock. Nodes overlap, so their times needn't add up to it."""

    @property
    def flops(self) -> int:
        return sum(cost.flops for cost in self.nodes)

    @property
    def operators(self) -> tuple[Cost, ...]:
        """The totals for each type of operator, the slowest first."""
        groups = defaultdict(list)
        for cost in self.nodes:
            groups[cost.op_type].append(cost)
        return _slowest_first(
            Cost(counted(len(g), "node"), kind, sum(x.seconds for x in g), sum(x.flops for x in g))
            for kind, g in groups.items()
        )

    def __repr__(self) -> str:
        total = sum(cost.seconds for cost in self.nodes) or 1

        def rows(costs: tuple[Cost, ...]) -> Iterator[tuple[str, ...]]:
            for cost in costs[:_ROWS_SHOWN]:
                share = cost.seconds / total
                numbers = f"{cost.seconds * 1e3:.3f}", f"{share:.0%}", f"{cost.flops / 1e6:,.2f}"
                yield cost.op_type, *numbers, "█" * round(10 * share), cost.name

        header = ("ms", "share", "MFLOP", "", "")
        table = [("By operator", *header), *rows(self.operators), ("",) * 6]
        table += [("By node", *header), *rows(self.nodes)]
        heading = f"{duration(self.seconds)} and {self.flops / 1e6:,.2f} MFLOP a call"
        return f"{heading}\n\n{columns(table, right=(1, 2, 3))}"


def profile(
    blueprint: Blueprint,
    weights: Weights,
    positional: tuple[Any, ...],
    named: Mapping[str, Any],
    rng: jax.Array | None,
) -> Profile:
    arguments = jax.tree.leaves((weights.arrays, positional, named, rng))
    if any(isinstance(each, jax.core.Tracer) for each in arguments):
        raise InputError("profile times a real call, so it can't run under a transformation.")
    plan, values = blueprint.begin(weights, positional, named)
    whole = median_time(partial(blueprint.run, weights, positional, named, rng))
    # XLA's profiler shows a loop as one step, so the nodes are timed on the whole batch.
    runner = Runner(blueprint.options.precision, blueprint.options.optimize, slice_batches=False)
    weights, randomness = Weights(weights.arrays), (as_key(rng), ())
    runner.run(plan, values, weights, randomness)  # Now every stage's inputs are among `values`.
    nodes = {scope_name(node): node for node in blueprint.graph.walk()}

    def charges(stage: Stage) -> Iterator[Charge]:
        if isinstance(stage.program, Program):
            yield from _program_charges(stage.program, weights, values, randomness, nodes)
        for node in stage.on_host:
            with faults.collecting():
                on_host = partial(runner._call_on_host, node, stage, values, weights, randomness)
                yield nodes.get(scope_name(node)), median_time(on_host), 0
        if stage.rest:
            yield from charges(runner.stage(stage.rest, values, weights, randomness))

    seconds: defaultdict[Node | None, float] = defaultdict(float)
    flops: Counter[Node | None] = Counter()
    for node, time, count in charges(runner.stage(plan, values, weights, randomness)):
        seconds[node] += time
        flops[node] += count
    costs = (Cost(*_label(n), seconds[n], flops[n]) for n in seconds if seconds[n] or flops[n])
    return Profile(_slowest_first(costs), whole)


def _program_charges(
    program: Program,
    weights: Weights,
    values: Mapping[str, Any],
    randomness: Randomness,
    nodes: Mapping[str, Node],
) -> Iterator[Charge]:
    with jax.enable_x64(True):
        inputs = jax.tree.leaves(([values[name] for name in program.inputs], randomness))
        forward: Any = program.jitted(weights)
        arguments = *forward.args, *inputs
        traced = forward.func.trace(*arguments)
        compiled = traced.lower().compile(_SEPARATE_KERNELS if weights.platform == "gpu" else None)
        stacks = origins(compiled.as_text())
        times = instruction_times(lambda: compiled(*arguments), stacks, _REPEATS)

    def step(stack: str) -> tuple[Node | None, str]:
        return _owner(stack, nodes), stack.rpartition("/")[2]

    flops: Counter[tuple[Node | None, str]] = Counter()
    for stack, count in operations(traced.jaxpr.jaxpr):
        flops[step(stack)] += count
    yield from ((node, 0.0, count) for (node, _), count in flops.items())
    for name, seconds in times.items():
        steps = dict.fromkeys(step(stack.partition("/")[2]) for stack in stacks[name])
        shares = {each: flops[each] for each in steps if flops[each]} or {next(iter(steps)): 1}
        for (node, _), share in shares.items():
            yield node, seconds * share / sum(shares.values()), 0


def _owner(stack: str, nodes: Mapping[str, Node]) -> Node | None:
    """The outermost node of a name stack. Names have slashes too, so the longest match wins."""
    while stack and stack not in nodes:
        stack = stack.rpartition("/")[0]
    return nodes.get(stack)


def _label(node: Node | None) -> tuple[str, str]:
    if node is None:
        return "conversions and copies", "(other)"
    return node.name or next(filter(None, node.outputs)), node.op_type


def _slowest_first(costs: Iterator[Cost]) -> tuple[Cost, ...]:
    return tuple(sorted(costs, key=lambda cost: (cost.seconds, cost.flops), reverse=True))
