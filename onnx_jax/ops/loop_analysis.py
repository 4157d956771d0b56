"""What a loop's body shows before it runs: which values it really carries, and for how long."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from onnx_jax import limits
from onnx_jax.graph import Graph, Node
from onnx_jax.jaxprs import Cuttable
from onnx_jax.ops.registry import find
from onnx_jax.ops.values import as_jax, is_known


def hands_through(body: Graph, position: int) -> bool:
    """Whether the body gives a carried value back as it got it."""
    return _copies(body, position)[-1] == body.inputs[2 + position]


def only_appends(body: Graph, position: int) -> bool:
    """Whether all that the body does with a carried sequence is to add one item at its end."""
    sequence, copies = body.inputs[2 + position], _copies(body, position)
    maker = _maker(body, copies[-1])
    if not maker or not _is(maker, "SequenceInsert") or any(maker.inputs[2:]):
        return False
    reads = [*body.outputs, *(name for node in body.nodes for name in node.reads)]
    return maker.inputs[0] == sequence and all(reads.count(n) == 1 for n in (sequence, *copies))


def count_iterations(
    step: Callable[[Any, list[Any]], tuple[Any, list[Any]]], carried: list[Any], bound: Any
) -> Any:
    """How often a loop that starts will run, or None if that depends on data or has no end.

    `step` takes the counter and the carried values, and gives the condition and their next values.
    Exporters write most counted loops as `while i < n`, so the part of the body that the condition
    depends on is run alone, if it reads only known values.
    """
    starts, always = jax.tree.leaves(carried), []

    def flat_step(counter: Any, leaves: list[Any]) -> list[Any]:
        going, after = step(counter, jax.tree.unflatten(jax.tree.structure(carried), leaves))
        always.append(is_known(going) and going.all())
        return jax.tree.leaves((as_jax(going).all(), after))

    trace = Cuttable(jax.make_jaxpr(flat_step)(np.int64(0), [as_jax(x) for x in starts]))
    if always[0]:
        return bound
    counter, *before = trace.jaxpr.invars[-1 - len(starts) :]
    going, *after = trace.jaxpr.outvars
    involved: list[int] = []
    while True:
        _, used = trace.needed([going, *(after[at] for at in involved)], set())
        if involved == (involved := [at for at, var in enumerate(before) if var in used]):
            break
    start = [starts[at] for at in involved]
    sources = [*start, *(value for var, value in trace.constants.items() if var in used)]
    if any(isinstance(x, jax.core.Tracer) or x.dtype == object for x in sources):
        return None
    if jax.export.is_symbolic_dim(bound) or _has_symbolic_sizes(trace):
        return None

    part = trace.function(
        [counter, *(before[at] for at in involved)], [going, *(after[at] for at in involved)]
    )
    limit = limits.COUNTED_ITERATIONS if bound is None else min(bound, limits.COUNTED_ITERATIONS)
    with jax.core.eval_context():
        count, (still_going, *_) = lax.while_loop(
            lambda state: state[1][0] & (state[0] < limit),
            lambda state: (state[0] + 1, part(state[0], *state[1][1:])),
            (np.int64(0), [np.True_, *start]),
        )
        return None if still_going and limit != bound else int(count)


def _has_symbolic_sizes(trace: Cuttable) -> bool:
    shapes = (getattr(var.aval, "shape", ()) for var in trace.jaxpr.invars)
    reads_size = any(each.primitive.name == "dim_as_value" for each in trace.jaxpr.eqns)
    return reads_size or any(jax.export.is_symbolic_dim(n) for shape in shapes for n in shape)


def _copies(body: Graph, position: int) -> list[str]:
    """A carried output's name, and then each name that it is an Identity of."""
    names = [body.outputs[1 + position]]
    while (maker := _maker(body, names[-1])) and _is(maker, "Identity"):
        names.append(maker.inputs[0])
    return names


def _maker(body: Graph, name: str) -> Node | None:
    return next((node for node in body.nodes if name in node.outputs), None)


def _is(node: Node, op_type: str) -> bool:
    """Whether it is the standard operator, and not a user's of that name."""
    return node.linked is find("", op_type, node.version)
