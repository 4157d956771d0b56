"""Loop, as `lax` control flow wherever shapes allow."""

from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from onnx_jax import limits
from onnx_jax.errors import InputError, NodeError
from onnx_jax.kernels.hoisting import hoisted
from onnx_jax.ops import faults
from onnx_jax.ops.bounds import check_pieces
from onnx_jax.ops.forward_only import forward_only
from onnx_jax.ops.loop_analysis import count_iterations, hands_through, only_appends
from onnx_jax.ops.moving_slices import with_even_extents
from onnx_jax.ops.registry import op
from onnx_jax.ops.scope import scope
from onnx_jax.ops.subgraph import (
    Subgraph,
    checked,
    iteration,
    same_types,
    stacked,
    with_prepared_weights,
)
from onnx_jax.ops.values import NeedsHost, NeedsValue, Tensor, as_jax, concrete, is_known, static

_LONGEST_MASKED_SCAN = 2**16
"""A bound above this, on a loop that may stop early, is an exporter's way to write "no bound"."""


@op("Loop", peek=("trip_count", "condition", "carried"))
def loop(
    trip_count: Tensor | None = None,
    condition: Tensor | None = None,
    *carried: Any,
    body: Subgraph,
    num_outputs: int,
) -> tuple[Any, ...]:
    """A `scan` if the trip count is known, else a `while_loop`, else one iteration at a time."""
    if len(body.graph.inputs) != 2 + len(carried) or len(body.graph.outputs) <= len(carried):
        raise ValueError(f"its body doesn't take and give {len(carried)} carried values")
    run = _Loop(body, trip_count, condition, carried)
    if body.on_host:
        return run.stepwise()
    try:
        return run.compiled()
    except NeedsValue as need:
        # Only a value from outside the loop can become known; the body's own vary.
        outside = (trip_count, condition, *run.held.values(), *body.captured.values())
        if any(need.value is x for x in outside):
            raise
    except (NeedsHost, NodeError):  # A body that doesn't fit its inputs may never get to run.
        pass
    with suppress(NeedsHost, NodeError, InputError):
        bodies = with_even_extents(body, run.arguments(np.array(0, np.int64), run.carried))
        with suppress(NeedsValue):
            return _EvenLoop(*bodies, trip_count, condition, carried).compiled()
    return run.stepwise(limits.UNROLLED_ITERATIONS)


class _Loop:
    def __init__(self, body: Subgraph, bound: Any, condition: Any, initial: Any) -> None:
        self.body, self.bound, self.initial = body, bound, initial
        # With a trip count and no condition, the specification ignores the body's condition.
        # One that the body hands back stops nothing either.
        self.counted = bound is not None and (condition is None or hands_through(body.graph, -1))
        self.condition = np.array(True) if condition is None else condition
        self.scanned = len(body.graph.outputs) - 1 - len(initial)
        # Two kinds of value need no carrying: one that never changes, and so may stay known, and a
        # sequence that only grows, whose new items are gathered like a scan output's.
        positions = range(len(initial))
        self.growing = [at for at in positions if only_appends(body.graph, at)]
        self.held = {at: initial[at] for at in positions if hands_through(body.graph, at)}
        self.held |= {at: [] for at in self.growing}
        self.moving = [at for at in positions if at not in self.held]
        self.carried = [initial[at] for at in self.moving]

    def arguments(self, counter: Any, carried: list[Any]) -> list[Any]:
        """The body's inputs. Its condition is true, or it wouldn't be running."""
        values = self.held | dict(zip(self.moving, carried))
        return [counter, np.ones(self.condition.shape, bool), *map(values.get, sorted(values))]

    def step(self, counter: Any, carried: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        """The condition, the carried values, and a row of new items and scan outputs."""
        with iteration(counter):
            going, *results = self.body(*self.arguments(counter, carried))
        row = [*(results[at][0] for at in self.growing), *results[len(self.initial) :]]
        return np.array(True) if self.counted else going, [results[at] for at in self.moving], row

    def outputs(self, carried: Any, items: Any = (), scanned: Any = ()) -> tuple[Any, ...]:
        values = dict(enumerate(self.initial)) | dict(zip(self.moving, carried))
        values |= {at: [*values[at], *new] for at, new in zip(self.growing, items)}
        return (*values.values(), *scanned)

    def compiled(self) -> tuple[Any, ...]:
        has_rows = self.scanned or self.growing  # Then the number of iterations is a shape.
        if self.bound is not None and (has_rows or scope().differentiating):
            self.bound = static(self.bound)
        if has_rows:
            self.condition = static(self.condition)
        bound: Any = self.bound.item() if is_known(self.bound) else None
        if is_known(self.condition) and (self.bound is None or bound is not None):
            if not self.condition.all() or (isinstance(bound, int) and bound <= 0):
                return self.stepwise()
            if (length := self.length(bound)) is not None:
                return self.scan(length, masked=False)
        if has_rows:
            raise NeedsHost
        if jax.export.is_symbolic_dim(bound) or (
            bound is not None and bound <= _LONGEST_MASKED_SCAN
        ):
            return self.scan(bound, masked=True)
        return self.while_loop()

    def length(self, bound: Any) -> Any:
        def step(counter: Any, carried: list[Any]) -> tuple[Any, list[Any]]:
            with faults.collecting():
                going, after, _ = self.step(counter, carried)
            return going, same_types(carried, jax.tree.map(as_jax, after))

        return bound if self.counted else count_iterations(step, self.carried, bound)

    def start(self) -> Any:
        going, carried, report = jax.tree.map(
            as_jax, (self.condition, self.carried, faults.NO_FAULT)
        )
        return going.reshape(()), carried, report

    def advance(self, counter: Any, state: Any) -> tuple[Any, list[Any]]:
        _, carried, report = state
        (going, after, row), new = checked(self.step, counter, carried)
        return (going.reshape(()), same_types(carried, after), faults.first(report, new)), row

    def scan(self, length: Any, *, masked: bool) -> tuple[Any, ...]:
        if_going = with_prepared_weights(self.advance)

        def advance_if_going(counter: Any, state: Any) -> tuple[Any, list[Any]]:
            return lax.cond(state[0], if_going, lambda _, state: (state, []), counter, state)

        # Either keeps a gradient from copying weights for every iteration.
        advance = jax.checkpoint(advance_if_going) if masked else hoisted(self.advance)

        def step(counted: Any, _: Any) -> tuple[Any, Any]:
            state, row = advance(*counted)
            return (counted[0] + 1, state), row

        if self.growing:
            check_pieces(length)
        ticks = jnp.zeros((jax.core.max_dim(length, 0), 0), bool)  # `length=` can't be symbolic.
        (_, (_, carried, report)), columns = lax.scan(step, (np.int64(0), self.start()), ticks)
        faults.forward(report)
        split = len(self.growing)
        return self.outputs(carried, map(jnp.unstack, columns[:split]), columns[split:])

    def while_loop(self) -> tuple[Any, ...]:
        def goes_on(counted: Any) -> Any:
            counter, (going, _, report) = counted
            in_bounds = self.bound is None or counter < as_jax(self.bound).reshape(())
            return going & in_bounds & (report[0] <= 0)  # After a fault it might never end.

        def step(counted: Any) -> Any:
            return counted[0] + 1, self.advance(*counted)[0]

        _, (_, carried, report) = lax.while_loop(
            goes_on, hoisted(step), (np.int64(0), self.start())
        )
        faults.forward(report)
        message = (
            f"{scope().label} has no reverse gradient: no bound on its iterations is known."
            f"\nGive it a trip count up to {_LONGEST_MASKED_SCAN} (under jit, a constant or an "
            "input fixed with model.bind(...)), or use forward mode: jax.jvp or jax.jacfwd."
        )
        return self.outputs(jax.tree.map(lambda x: forward_only(x, message), carried))

    def stepwise(self, limit: float = np.inf) -> tuple[Any, ...]:
        """Iterates in Python: unrolled while tracing, or on the host around a compiled body."""
        bound = np.inf if self.bound is None else static(self.bound).item()
        going, carried = static(self.condition), self.carried
        rows: list[list[Any]] = []
        if going.all() and limit < bound < _LONGEST_MASKED_SCAN:
            raise NeedsHost
        while len(rows) < bound and concrete(going).all():
            if len(rows) >= limit:
                raise NeedsHost
            going, carried, row = self.step(np.array(len(rows), np.int64), carried)
            rows.append(row)
        if not rows:
            arguments = self.arguments(np.array(0, np.int64), carried)
            return self.outputs(carried, scanned=self.body.no_rows(self.scanned, *arguments))
        columns, split = list(zip(*rows)), len(self.growing)
        return self.outputs(carried, columns[:split], map(stacked, columns[split:]))


class _EvenLoop(_Loop):
    """A loop whose Slices move. It is compiled only if they are seen to keep their extents."""

    def __init__(
        self, body: Subgraph, checking: Subgraph, bound: Any, condition: Any, initial: Any
    ) -> None:
        super().__init__(body, bound, condition, initial)
        self.checking = _Loop(checking, None, condition, initial)

    def scan(self, length: Any, *, masked: bool) -> tuple[Any, ...]:
        if self.checking.length(length + 1) != length + 1:  # The last check must lead on too.
            raise NeedsHost
        return super().scan(length, masked=masked)

    def while_loop(self) -> tuple[Any, ...]:
        raise NeedsHost
