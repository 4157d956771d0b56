"""If and Loop, as `lax` control flow wherever shapes allow."""

from typing import Any

import jax
import numpy as np
from jax import lax

from onnx_jax import limits
from onnx_jax.errors import Error
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op
from onnx_jax.ops.subgraph import Subgraph, checked, iteration, same_types
from onnx_jax.ops.values import (
    NeedsHost,
    NeedsValue,
    Tensor,
    as_jax,
    concrete,
    is_known,
    namespace,
    static,
)

_LONGEST_MASKED_SCAN = 2**16
"""A bound above this, on a loop that may stop early, is an exporter's way to write "no bound"."""


def chosen_branch(condition: np.ndarray) -> str:
    return "then_branch" if condition.any() else "else_branch"


@op("If", peek=("condition",))
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    """An If whose condition isn't known. One on a known condition has given way to its branch."""
    try:
        results, report = lax.cond(
            condition.reshape(()), lambda: checked(then_branch), lambda: checked(else_branch)
        )
    except (Error, NeedsHost, TypeError):
        # The branches differ in shape, or one can't be traced with these inputs.
        raise NeedsValue(condition) from None
    faults.forward(report)
    return tuple(results)


@op("Loop", peek=("trip_count", "condition", "carried"))
def loop(
    trip_count: Tensor | None = None,
    condition: Tensor | None = None,
    *carried: Any,
    body: Subgraph,
    num_outputs: int,
) -> tuple[Any, ...]:
    """A `scan` if the trip count is known, else a `while_loop`, else one iteration at a time."""
    run = _Loop(body, trip_count, condition, list(carried), num_outputs - len(carried))
    if body.on_host:
        return run.stepwise()
    try:
        return run.compiled()
    except NeedsValue as need:
        # Only a value from outside the loop can become known; the body's own vary.
        if any(need.value is x for x in (trip_count, condition, *body.captured.values())):
            raise
    except NeedsHost:
        pass
    return run.stepwise(limits.UNROLLED_ITERATIONS)


class _Loop:
    def __init__(
        self, body: Subgraph, bound: Any, condition: Any, carried: list[Any], scanned: int
    ) -> None:
        self.body, self.bound, self.carried, self.scanned = body, bound, carried, scanned
        # With a trip count and no condition, the specification ignores the body's condition.
        self.counted = condition is None and bound is not None
        self.condition = np.array(True) if condition is None else condition

    def step(self, counter: Any, condition: Any, carried: list[Any]) -> tuple[Any, list[Any], Any]:
        with iteration(counter):
            going, *results = self.body(counter, condition, *carried)
        going = condition if self.counted else going
        return going, results[: len(carried)], results[len(carried) :]

    def compiled(self) -> tuple[Any, ...]:
        if self.scanned:  # The number of iterations is a shape.
            bound = None if self.bound is None else static(self.bound)
            if not static(self.condition).all():
                return self.stepwise()
            if bound is None or not self.never_stops():
                raise NeedsHost
            return self.scan(bound.item(), masked=False)
        if is_known(self.bound):
            if is_known(self.condition) and self.condition.all() and self.never_stops():
                return self.scan(self.bound.item(), masked=False)
            if self.bound.item() <= _LONGEST_MASKED_SCAN:
                return self.scan(self.bound.item(), masked=True)
        return self.while_loop()

    def never_stops(self) -> bool:
        """Whether the body's condition stays true whatever the data."""
        answers = []

        def probe(counter: Any, carried: list[Any]) -> None:
            with faults.collecting():
                going, _, _ = self.step(counter, np.ones(self.condition.shape, bool), carried)
            answers.append(is_known(going) and bool(going.all()))

        jax.eval_shape(probe, np.int64(0), jax.tree.map(as_jax, self.carried))
        return answers[0]

    def advance(self, counter: Any, state: Any, *, going_is_true: bool = False) -> tuple[Any, Any]:
        going, carried, report = state
        condition = np.ones(going.shape, bool) if going_is_true else going
        (going_on, after, scanned), new = checked(self.step, counter, condition, carried)
        report = faults.first(report, new)
        return (going_on.reshape(going.shape), same_types(carried, after), report), scanned

    def start(self) -> Any:
        return jax.tree.map(as_jax, (self.condition, self.carried, faults.NO_FAULT))

    def scan(self, length: int, *, masked: bool) -> tuple[Any, ...]:
        def scan_step(counted: Any, _: None) -> tuple[Any, Any]:
            counter, state = counted
            if masked:
                go_on = lambda: self.advance(counter, state)  # noqa: E731
                state, scanned = lax.cond(state[0].all(), go_on, lambda: (state, []))
            else:
                state, scanned = self.advance(counter, state, going_is_true=True)
            return (counter + 1, state), scanned

        length = jax.core.max_dim(length, 0)
        (_, (_, carried, report)), scanned = lax.scan(
            scan_step, (np.int64(0), self.start()), length=length
        )
        faults.forward(report)
        return (*carried, *scanned)

    def while_loop(self) -> tuple[Any, ...]:
        def goes_on(counted: Any) -> Any:
            counter, (going, _, _) = counted
            return going.all() & (self.bound is None or counter < as_jax(self.bound).reshape(()))

        def step(counted: Any) -> Any:
            return counted[0] + 1, self.advance(*counted)[0]

        _, (_, carried, report) = lax.while_loop(goes_on, step, (np.int64(0), self.start()))
        faults.forward(report)
        return tuple(carried)

    def stepwise(self, limit: float = np.inf) -> tuple[Any, ...]:
        """Iterates in Python: unrolled while tracing, or on the host around a compiled body."""
        bound = np.inf if self.bound is None else static(self.bound).item()
        if limit < bound < _LONGEST_MASKED_SCAN:
            raise NeedsHost
        going, carried, rows = static(self.condition), self.carried, []
        while len(rows) < bound and concrete(going).all():
            if len(rows) >= limit:
                raise NeedsHost
            going, carried, row = self.step(np.array(len(rows), np.int64), going, carried)
            rows.append(row)
        if not rows:
            first = np.array(0, np.int64)
            return (*carried, *self.body.no_rows(self.scanned, first, going, *carried))
        return (*carried, *(namespace(*column).stack(column) for column in zip(*rows)))
