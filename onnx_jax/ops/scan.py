"""Scan and SequenceMap: loops over the slices of tensors and over the items of sequences."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from onnx_jax.kernels.hoisting import hoisted
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op
from onnx_jax.ops.subgraph import Subgraph, checked, iteration, same_types, stacked
from onnx_jax.ops.values import Ints, Tensor, as_jax, namespace, normalize_axis


@op("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Tensor, ...]:
    state, sliced = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    sliced = tuple(
        _ordered(
            namespace(x).moveaxis(x, _entry(scan_input_axes, at), 0), scan_input_directions, at
        )
        for at, x in enumerate(sliced)
    )
    if len({x.shape[0] for x in sliced}) > 1:
        raise ValueError(f"its inputs differ in length: {[x.shape[0] for x in sliced]}")
    state, columns = (_scan_on_host if body.on_host else _scan)(body, state, sliced)
    return *state, *(
        namespace(y).moveaxis(
            _ordered(y, scan_output_directions, at),
            0,
            normalize_axis(_entry(scan_output_axes, at), y.ndim),
        )
        for at, y in enumerate(columns)
    )


def _entry(values: Ints, position: int) -> int:
    return values[position] if len(values) else 0


def _ordered(x: Tensor, directions: Ints, position: int) -> Tensor:
    return x[::-1] if _entry(directions, position) else x


def _scan(
    body: Callable[..., Any], state: list[Tensor], sliced: tuple[Tensor, ...]
) -> tuple[Any, Any]:
    def step(carry: Any, slices: Any) -> tuple[Any, Any]:
        counter, state, report = carry
        with iteration(counter):
            results, new = checked(body, *state, *slices)
        after = same_types(state, results[: len(state)])
        return (counter + 1, after, faults.first(report, new)), results[len(state) :]

    start = jax.tree.map(as_jax, (np.int64(0), state, faults.NO_FAULT))
    (_, state, report), columns = lax.scan(hoisted(step), start, sliced)
    faults.forward(report)
    return state, columns


def _scan_on_host(body: Subgraph, state: list[Any], sliced: tuple[Tensor, ...]) -> tuple[Any, Any]:
    rows = []
    for counter in range(len(sliced[0])):
        with iteration(np.array(counter, np.int64)):
            results = body(*state, *(x[counter, ...] for x in sliced))
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    if not rows:
        blanks = (np.zeros(x.shape[1:], x.dtype) for x in sliced)
        return state, body.no_rows(len(body.graph.outputs) - len(state), *state, *blanks)
    return state, [stacked(column) for column in zip(*rows)]


@op("Scan", since=8, static=("lengths",))
def scan_each_row(
    lengths: np.ndarray | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> tuple[Tensor, ...]:
    """In opset 8, everything has a batch axis first, and each row may have its own length."""
    states, steps = len(inputs) - num_scan_inputs, inputs[-1].shape[1]

    def one(*row: Tensor, length: int = steps) -> list[Tensor]:
        if not 0 <= length <= steps:
            raise ValueError(f"a sequence length must be in [0, {steps}], not {length}")
        results = scan(
            *row[:states],
            *(x[:length] for x in row[states:]),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padding = [(0, steps - length)]
        padded = (namespace(y).pad(y, padding + [(0, 0)] * (y.ndim - 1)) for y in results[states:])
        return [*results[:states], *padded]

    if lengths is None and not body.on_host:
        return tuple(_scan(one, [], inputs)[1])
    rows = []
    for at, length in enumerate([steps] * len(inputs[-1]) if lengths is None else lengths):
        with iteration(np.array(at, np.int64)):
            rows.append(one(*(x[at, ...] for x in inputs), length=length))
    return tuple(map(stacked, zip(*rows)))


@op("SequenceMap")
def sequence_map(
    sequence: list[Tensor], *others: Any, body: Subgraph, num_outputs: int
) -> tuple[list[Tensor], ...]:
    if any(isinstance(other, list) and len(other) != len(sequence) for other in others):
        raise ValueError("its sequences differ in length")
    rows = []
    for at, item in enumerate(sequence):
        with iteration(np.array(at, np.int64)):
            rows.append(body(item, *(x[at] if isinstance(x, list) else x for x in others)))
    return tuple([row[position] for row in rows] for position in range(num_outputs))
