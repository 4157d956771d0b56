"""The loops that take a batch through a part of a graph, a few samples at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.calls import call
from onnx_jax.kernels.hoisting import hoisted
from onnx_jax.rewrites.editor import kind
from onnx_jax.specs import StaticGraph


def run_in_slices(
    part: StaticGraph, sliced: tuple[str, ...], batch: int, steps: int, *arguments: Array
) -> tuple[Array, ...]:
    """Where the batch doesn't divide evenly, the last slice overlaps the one before it."""
    given, count = dict(zip(part.arguments, arguments)), -(-batch // steps)
    shared = {name: x for name, x in given.items() if name not in sliced}

    def samples(start: Any) -> list[Array]:
        wholes = ((given[name], len(given[name]) // batch) for name in sliced)
        return [lax.dynamic_slice_in_dim(x, start * rows, count * rows) for x, rows in wholes]

    def step(index: Array, wholes: list[Array]) -> list[Array]:
        start = jnp.minimum(index * count, batch - count)
        results = zip(wholes, _run(part, shared | dict(zip(sliced, samples(start)))))
        return [
            lax.dynamic_update_slice_in_dim(y, new, start * (len(y) // batch), 0)
            for y, new in results
        ]

    empty = [lax.empty(*part.specs[name]) for name in part.outputs]
    return tuple(lax.fori_loop(0, steps, hoisted(step), empty))


def rerun_in_slices(
    part: StaticGraph, sliced: tuple[str, ...], batch: int, steps: int, *arguments: Array
) -> tuple[Array, ...]:
    """A gradient keeps none of the values inside: its backward pass runs each slice again.

    Slices are equal and cut ahead. The gradient of a cut in the loop would fill a whole input.
    """
    given = dict(zip(part.arguments, arguments))
    steps = next(n for n in range(steps, batch + 1) if batch % n == 0)
    slices = {name: given[name].reshape(steps, -1, *given[name].shape[1:]) for name in sliced}
    step = jax.checkpoint(hoisted(lambda own: _run(part, given | own)), prevent_cse=False)
    return tuple(lax.collapse(y, 0, 2) for y in lax.map(step, slices))


def _run(part: StaticGraph, arguments: dict[str, Any]) -> list[Array]:
    values: dict[str, Any] = part.known | arguments
    for node in part.nodes:
        if kind(node) == "Reshape":  # Its shape names the whole batch.
            [output] = node.outputs
            values[output] = values[node.inputs[0]].reshape(-1, *part.specs[output].shape[1:])
        elif kind(node) == "Resize" and any(node.inputs[3:]) and values[node.inputs[3]].size:
            x, _, _, sizes = node.inputs  # And so do these.
            values |= call(node, values | {sizes: np.array([len(values[x]), *values[sizes][1:]])})
        else:
            values |= call(node, values)
    return [values[name] for name in part.outputs]
