"""Selects by a mask with no data-dependent shape, where the final shape is static.

`x[mask] = f(x[mask])` and `x[mask].sum()` are exported with NonZero. This follows such values and
computes each for all rows, selected or not. A scatter or a sum then only has to apply the mask, and
if nothing else reads the NonZero it is dropped. It runs while the graph is specialised, because
without it the shapes that follow are unknown.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.graph import Node
from onnx_jax.ops.faults import require
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.values import is_float, widened
from onnx_jax.rewrites.editor import kind
from onnx_jax.specs import StaticGraph, TensorSpec


class Mask(NamedTuple):
    """The elements of a value, flattened and each repeated."""

    name: str
    repeats: int = 1


@dataclass(frozen=True)
class Selection:
    """What a value with a data-dependent shape is, in terms of a mask."""

    form: str  # "positions", their transpose "coordinates", its "shape", "count" or "rows".
    mask: Mask
    sizes: tuple[int, ...] = ()  # The shape in which the positions count.
    dense: str = ""  # For rows, the value that has a row for every element of the mask.


class Selections:
    def __init__(self, graph: StaticGraph, add: Callable[[Node], None]) -> None:
        self._graph, self._add = graph, add
        self._producers: dict[str, Node] = {}
        self._found: dict[str, Selection] = {}

    def resolve(self, node: Node) -> bool:
        """Looks at each node in turn. True if it has added a static node in this one's place."""
        self._producers.update(dict.fromkeys(node.outputs, node))
        specs, found = self._graph.specs, [self._found.get(name) for name in node.inputs]
        if kind(node) == "NonZero" and isinstance(spec := specs.get(node.inputs[0]), TensorSpec):
            if spec.shape and 0 not in spec.shape:
                positions = Selection("positions", self._mask(node.inputs[0]), spec.shape)
                self._found[node.outputs[0]] = positions
            return False
        plain = [name for name, each in zip(node.inputs, found) if name and not each]
        if not any(found) or not all(isinstance(specs.get(name), TensorSpec) for name in plain):
            return False
        if self._finish(node, found):
            return True
        if selection := self._follow(node, found):
            self._found[node.outputs[0]] = selection
        return False

    def _follow(self, node: Node, found: list[Selection | None]) -> Selection | None:
        first = next(filter(None, found))
        forms = [each and each.form for each in found]
        values = [self._known(name) for name in node.inputs]
        shape = getattr(self._graph.specs.get(node.inputs[0]), "shape", ())
        match kind(node), forms:
            case "Transpose", ["positions"] if node.attributes.get("perm", (1, 0)) == (1, 0):
                return replace(first, form="coordinates")
            case "Shape", ["coordinates"] if node.attributes in ({}, {"start": 0}):
                return replace(first, form="shape")
            case "Gather", ["shape", None] if values[1] == [0]:
                return replace(first, form="count")
            case "Unsqueeze", ["count", *_]:
                return first
            case "GatherND", [None, "coordinates"] if shape[: len(first.sizes)] == first.sizes:
                if not node.attributes.get("batch_dims"):
                    return self._rows(
                        node, first.mask, all_rows, node.inputs[0], axes=len(first.sizes)
                    )
            case "Expand", [None, "count"] if shape in ((), (1,)):
                return self._rows(node, first.mask, filled_rows, node.inputs[0])
            case "Expand", ["rows", None] if self._counts(node.inputs[1], first.mask):
                return first if self._shape(first.dense)[1:] == () else None
            case "Slice", [None | "rows", None, "count", *_] if values[1] == [0]:
                count = found[2]
                assert count
                if all(v == [d] or not n for n, v, d in zip(node.inputs[3:], values[3:], (0, 1))):
                    if len(shape) == 1:
                        return self._rows(node, count.mask, dealt_rows, node.inputs[0])
                    return first if forms[0] and first.mask == count.mask else None
            case "Reshape", ["rows", None] if values[1] == [-1]:
                repeats = first.mask.repeats * math.prod(self._shape(first.dense)[1:])
                return self._rows(node, Mask(first.mask.name, repeats), flat_rows, first.dense)
            case _ if node.operator.elementwise and len(node.outputs) == 1:
                return self._elementwise(node, found, first)
        return None

    def _elementwise(self, node: Node, found: list[Any], first: Selection) -> Selection | None:
        if any(each and (each.form, each.mask) != ("rows", first.mask) for each in found):
            return None
        rank = len(self._shape(first.dense))
        inputs = tuple(each.dense if each else name for name, each in zip(node.inputs, found))
        for each, shape in ((e, self._shape(n)) for e, n in zip(found, inputs) if n):
            if not (len(shape) == rank if each else len(shape) - (shape[:1] == (1,)) < rank):
                return None
        dense = f"{node.outputs[0]}#dense"
        self._add(replace(node, inputs=inputs, outputs=(dense,)))
        return replace(first, dense=dense)

    def _finish(self, node: Node, found: list[Selection | None]) -> bool:
        match kind(node), found:
            case "ScatterND", [
                None,
                Selection("coordinates", mask, sizes),
                Selection("rows") as rows,
            ]:
                shape = self._shape(node.inputs[0])
                fits = shape == (*sizes, *self._shape(rows.dense)[1:]) and rows.mask == mask
                if fits and node.attributes.get("reduction", "none") == "none":
                    self._emit(node, node.outputs[0], mask, put_rows, rows.dense, node.inputs[0])
                    return True
            case "ReduceSum" | "ReduceMean", [Selection("rows") as rows]:
                whole = "axes" not in node.attributes and not node.attributes.get(
                    "noop_with_empty_axes"
                )
                if whole and is_float(self._graph.specs[rows.dense]):
                    options = {
                        "mean": node.op_type == "ReduceMean",
                        "keep": node.attributes["keepdims"],
                    }
                    self._emit(node, node.outputs[0], rows.mask, sum_rows, rows.dense, **options)
                    return True
        return False

    def _rows(self, node: Node, mask: Mask, function: Any, x: str, **options: Any) -> Selection:
        dense = f"{node.outputs[0]}#dense"
        self._emit(node, dense, mask, function, x, **options)
        return Selection("rows", mask, dense=dense)

    def _emit(
        self, node: Node, output: str, mask: Mask, function: Any, *inputs: str, **options: Any
    ) -> None:
        def apply(flags: Array, *arrays: Array) -> Array:
            return function(jnp.repeat(flags.ravel() != 0, mask.repeats), *arrays, **options)

        operator = Operator(apply)
        self._add(
            Node(function.__name__, (mask.name, *inputs), (output,), {}, node.name, linked=operator)
        )

    def _mask(self, name: str) -> Mask:
        """Sees through reshapes and an Expand of trailing axes, so that equal masks match."""
        repeats = 1
        while (node := self._producers.get(name)) and kind(node) in (
            "Reshape",
            "Unsqueeze",
            "Expand",
        ):
            before, after = self._shape(node.inputs[0]), self._shape(name)
            if kind(node) == "Expand":
                before = (1,) * (len(after) - len(before)) + before
                grown = next((at for at, n in enumerate(before) if n != after[at]), len(after))
                if math.prod(before[grown:]) != 1:
                    break
                repeats *= math.prod(after[grown:])
            name = node.inputs[0]
        return Mask(name, repeats)

    def _counts(self, name: str, mask: Mask) -> bool:
        """Whether the value is the number of selected elements, as the sum of a Boolean mask."""
        total = self._producers.get(name)
        cast = total and kind(total) == "ReduceSum" and self._producers.get(total.inputs[0])
        if not cast or kind(cast) != "Cast" or self._graph.specs[cast.inputs[0]].dtype != bool:
            return False
        is_whole = self._shape(name) == (1,) and len(self._shape(cast.inputs[0])) == 1
        return is_whole and self._mask(cast.inputs[0]) == mask

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._graph.specs[name].shape

    def _known(self, name: str) -> list[Any] | None:
        return self._graph.known[name].ravel().tolist() if name in self._graph.known else None


def _by_row(mask: Array, rows: Array) -> Array:
    return jnp.expand_dims(mask, range(1, rows.ndim))


def all_rows(mask: Array, x: Array, axes: int = 1) -> Array:
    """Unselected rows get no gradient, not even the NaN of a function outside its domain."""
    rows = x.reshape(mask.size, *x.shape[axes:])
    return jnp.where(_by_row(mask, rows), rows, lax.stop_gradient(rows))


def filled_rows(mask: Array, x: Array) -> Array:
    return jnp.broadcast_to(x, mask.shape)


def flat_rows(mask: Array, rows: Array) -> Array:
    return rows.reshape(mask.size)


def dealt_rows(mask: Array, x: Array) -> Array:
    """The elements of `x`, one after another, at the selected places."""
    places = jnp.cumsum(mask, dtype=jnp.int32)
    require(places[-1] <= x.size, places[-1], f"the mask may select at most {x.size} elements")
    return all_rows(mask, jnp.pad(x, (1, 0)).at[places].get(mode="clip"))


def put_rows(mask: Array, rows: Array, x: Array) -> Array:
    return jnp.where(_by_row(mask, rows), rows, x.reshape(rows.shape)).reshape(x.shape)


def sum_rows(mask: Array, rows: Array, *, mean: bool, keep: int) -> Array:
    total = jnp.where(_by_row(mask, rows), widened(rows), 0).sum(keepdims=bool(keep))
    count = (mask.sum() * math.prod(rows.shape[1:])).astype(total.dtype)
    return (total / count if mean else total).astype(rows.dtype)
