"""The loops that take a batch through a part of a graph, a few samples at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.calls import call
from onnx_jax.kernels.hoisting import hoisted
from onnx_jax.rewrites.editor import kind
from onnx_jax.specs import StaticGraph

RESHAPES = ("Reshape", "Squeeze", "Flatten")


class Batch(NamedTuple):
    size: int
    axis: int = 0
    """In a sliced value, this axis may also hold each sample's heads or rows."""


def run_in_slices(
    part: StaticGraph, sliced: tuple[str, ...], batch: Batch, steps: int, *arguments: Array
) -> tuple[Array, ...]:
    """Where the batch doesn't divide evenly, the last slice overlaps the one before it."""
    (size, axis), count = batch, -(-batch.size // steps)
    given = dict(zip(part.arguments, arguments))

    def samples(x: Array, start: Array) -> Array:
        rows = x.shape[axis] // size
        return lax.dynamic_slice_in_dim(x, start * rows, count * rows, axis)

    def step(index: Array, wholes: list[Array]) -> list[Array]:
        start = jnp.minimum(index * count, size - count)
        results = _run(part, given | {name: samples(given[name], start) for name in sliced}, axis)
        return [
            lax.dynamic_update_slice_in_dim(y, new, start * (y.shape[axis] // size), axis)
            for y, new in zip(wholes, results)
        ]

    empty = [lax.empty(*part.specs[name]) for name in part.outputs]
    return tuple(lax.fori_loop(0, steps, hoisted(step), empty))


def rerun_in_slices(
    part: StaticGraph, sliced: tuple[str, ...], batch: Batch, steps: int, *arguments: Array
) -> tuple[Array, ...]:
    """A gradient keeps none of the values inside: its backward pass runs each slice again.

    Slices are equal and cut ahead. The gradient of a cut in the loop would fill a whole input.
    Where no number near `steps` divides the batch, its last sample is repeated.
    """
    (size, axis), given = batch, dict(zip(part.arguments, arguments))
    steps = next((n for n in range(steps, 4 * steps) if size % n == 0), steps)

    def cut(x: Array) -> Array:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        spare = [(0, 0)] * axis + [(0, -size % steps), (0, 0)]
        filled = jnp.pad(x.reshape(*before, size, -1), spare, "edge")
        return jnp.moveaxis(filled.reshape(*before, steps, -1, *after), axis, 0)

    def joined(slices: Array, name: str) -> Array:
        filled = lax.collapse(jnp.moveaxis(slices, 0, axis), axis, axis + 2)
        return lax.slice_in_dim(filled, 0, part.specs[name].shape[axis], axis=axis)

    step = jax.checkpoint(hoisted(lambda own: _run(part, given | own, axis)), prevent_cse=False)
    results = lax.map(step, {name: cut(given[name]) for name in sliced})
    return tuple(map(joined, results, part.outputs))


def _run(part: StaticGraph, arguments: dict[str, Any], axis: int) -> list[Array]:
    values: dict[str, Any] = part.known | arguments
    for node in part.nodes:
        if kind(node) in RESHAPES:  # Its shape names the whole batch.
            shape = list(part.specs[node.outputs[0]].shape)
            shape[axis] = -1
            values[node.outputs[0]] = values[node.inputs[0]].reshape(shape)
        elif kind(node) == "Expand":
            x, (_, *others) = values[node.inputs[0]], part.specs[node.outputs[0]].shape
            values[node.outputs[0]] = jnp.broadcast_to(x, (len(x), *others))
        elif kind(node) == "Resize" and any(node.inputs[3:]) and values[node.inputs[3]].size:
            x, _, _, sizes = node.inputs  # And so do these.
            values |= call(node, values | {sizes: np.array([len(values[x]), *values[sizes][1:]])})
        else:
            values |= call(node, values)
    return [values[name] for name in part.outputs]
