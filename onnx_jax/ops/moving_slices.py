"""A Slice in a loop's body whose start changes from one iteration to the next, as in `x[i:i + 4]`.

It is split in two: how far it extends, which must be known, and where it lies, which need not be.
So iterations share a program wherever their extents are the same.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from onnx_jax.graph import Graph, Node, needed_for
from onnx_jax.ops import faults
from onnx_jax.ops.registry import Operator, find
from onnx_jax.ops.slicing import ENDLESS, axes_and_steps, slice_
from onnx_jax.ops.subgraph import Subgraph
from onnx_jax.ops.values import NeedsHost, Tensor, as_jax, is_known, is_symbolic, namespace


def _span(sizes: Any, starts: Tensor, ends: Tensor, steps: list[int]) -> tuple[Tensor, Tensor]:
    """On each axis, the lowest position that may be taken, and how many lie from there on."""
    xp, backward = namespace(sizes, starts, ends), np.less(steps, 0)
    starts, ends = (xp.where(at < 0, at + sizes, at).ravel() for at in (starts, ends))
    starts = xp.minimum(xp.maximum(starts, 0), sizes - backward) + backward
    ends = xp.minimum(xp.maximum(ends, -1 * backward), sizes - backward) + backward
    low, high = xp.where(backward, ends, starts), xp.where(backward, starts, ends)
    return low, xp.maximum(high - low, 0)


def _extent(
    shape: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None
) -> Tensor:
    axes, steps = axes_and_steps(starts.size, ends.size, axes, steps, len(shape))
    sizes = shape[np.array(axes, int)]
    if not all(map(is_known, (sizes, starts, ends))):
        sizes, starts, ends = map(as_jax, (sizes, starts, ends))
    elif any(map(is_symbolic, (sizes, starts, ends))):  # The Slice then has no use for it.
        return np.zeros(len(axes), np.int64)
    return _span(sizes, starts, ends, steps)[1]


def _window(
    x: Tensor, extent: np.ndarray, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None
) -> Tensor:
    if is_known(starts) and is_known(ends):
        return slice_(x, starts, ends, axes, steps)
    axes, steps = axes_and_steps(starts.size, ends.size, axes, steps, x.ndim)
    sizes = jnp.array([x.shape[axis] for axis in axes], jnp.int64)
    lows, _ = _span(sizes, as_jax(starts), as_jax(ends), steps)
    for axis, low, length, step in zip(axes, lows, extent.tolist(), steps):
        # It fits, but a symbolic length doesn't show that.
        x = lax.dynamic_slice_in_dim(x, low, jax.core.min_dim(length, x.shape[axis]), axis)
        x = slice_(x, [0 if step > 0 else -1], [ENDLESS if step > 0 else -ENDLESS], [axis], [step])
    return x


_EXTENT = Operator(_extent, static=("axes", "steps"), peek=("shape", "starts", "ends"))
_WINDOW = Operator(_window, ("extent", "axes", "steps"), peek=("starts", "ends"), folds=True)
_KNOWN = Operator(lambda *values: values, static=("values",))
_HALVES_AGREE = Operator(lambda *parts: jnp.array_equal(*jnp.concatenate(parts).reshape(2, -1)))


def with_split_slices(graph: Graph) -> Graph:
    """For direct calls, where a loop on the host can read each extent. `jit` would hide them.

    A graph with no moving Slice comes back as it is, so that it keeps one plan for all calls.
    """

    def change(node: Node) -> list[Node]:
        if node.linked is not find("", "Loop", 1):
            return [node]
        return [
            replace(node, attributes={**node.attributes, "body": _split(node.subgraphs["body"])})
        ]

    changed = graph.map_nodes(change)
    return changed if any(node.operator is _EXTENT for node in changed.walk()) else graph


def _split(body: Graph) -> Graph:
    changing = set(body.inputs)
    for node in body.walk():
        if node.op_type not in ("Shape", "Size") and changing.intersection(node.reads):
            changing.update(node.outputs)

    def split(node: Node) -> list[Node]:
        if node.linked is not find("", "Slice", 1) or changing.isdisjoint(node.inputs[1:2]):
            return [node]
        x, *bounds = node.inputs
        shape, extent = (f"{node.outputs[0]}#{what}" for what in ("shape", "extent"))
        part = replace(node, name=node.name or node.outputs[0], type_rules=())
        measured = replace(part, op_type="Shape", linked=find("", "Shape", 1))
        return [
            replace(measured, inputs=(x,), outputs=(shape,)),
            replace(part, inputs=(shape, *bounds), outputs=(extent,), linked=_EXTENT),
            replace(part, inputs=(x, extent, *bounds), linked=_WINDOW),
        ]

    return body.map_nodes(split)


def with_even_extents(body: Subgraph, arguments: list[Any]) -> tuple[Subgraph, Subgraph]:
    """The body on the guess that its extents stay as they are for these, its first arguments.

    The second result is the same, but its condition says whether the guess has held.
    """
    graph = _split(body.graph)
    measures = [node for node in graph.nodes if node.operator is _EXTENT]
    if not measures:
        raise NeedsHost
    names = tuple(node.outputs[0] for node in measures)
    # As shape arithmetic, an extent asks for the small inputs behind it.
    folding = replace(_EXTENT, folds=True)
    nodes = [replace(n, linked=folding) if n in measures else n for n in graph.nodes]
    asked = Node("Slice", names, tuple(f"{name}#first" for name in names), linked=_KNOWN)
    first = Graph(needed_for(asked.outputs, [*nodes, asked]), graph.inputs, asked.outputs)
    with faults.collecting():
        guesses = replace(body, graph=first)(*arguments)
    body = replace(body, captured={**body.captured, **dict(zip(names, guesses))})

    others = tuple(node for node in graph.nodes if node not in measures)
    seen = [replace(node, outputs=(f"{node.outputs[0]}#seen",)) for node in measures]
    compared = (*names, *(node.outputs[0] for node in seen))
    held = Node("Slice", compared, (f"{names[0]}#held",), linked=_HALVES_AGREE)
    checking = Graph((*others, *seen, held), graph.inputs, (*held.outputs, *graph.outputs[1:]))
    return replace(body, graph=replace(graph, nodes=others)), replace(body, graph=checking)
