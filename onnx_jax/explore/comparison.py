"""`compare`: a model beside ONNX Runtime, value by value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from onnx_jax.errors import UnsupportedError
from onnx_jax.explore import onnx_runtime
from onnx_jax.explore.closeness import Gap, Tolerance, gap
from onnx_jax.explore.text import counted, printable
from onnx_jax.files.names import text
from onnx_jax.files.sources import Source, whole_message
from onnx_jax.inputs import by_name, checked
from onnx_jax.loading import load
from onnx_jax.model import Model

_RTOL, _HALF_PRECISION_RTOL = 1e-4, 2e-2


@dataclass(frozen=True)
class Place:
    """A value, and the file's node that makes it. An input or a stored tensor has no node."""

    value: str
    node: str = ""
    op_type: str = ""

    def __str__(self) -> str:
        if not self.op_type:
            return f"{self.value!r}, which is given or stored"
        return f"node {self.node!r} ({printable(self.op_type)}), output {self.value!r}"


@dataclass(frozen=True)
class Difference(Gap, Place):
    def __str__(self) -> str:
        return f"{Place.__str__(self)}\n  {self.detail}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It is true if no node differs."""

    first_difference: Difference | None
    outputs_agree: bool
    """Those of an ordinary call may, even if a node differs: rewrites can be the more exact."""
    first_nan: Place | None
    first_infinity: Place | None
    compared: int
    """How many values were compared."""
    max_relative_error: float
    """The worst among them."""
    skipped: tuple[str, ...]
    """Values that follow from random numbers, or whose type ONNX Runtime can't hand to NumPy."""

    @property
    def ok(self) -> bool:
        return self.first_difference is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        agreement = (
            f"ONNX Runtime agrees on {counted(self.compared, 'value')}. "
            f"The largest relative error is {self.max_relative_error:.2g}."
        )
        lines = [agreement if self.ok else f"First difference: {self.first_difference}"]
        if not self.ok:
            lines.append(f"The outputs {'still agree' if self.outputs_agree else 'differ too'}.")
        if self.skipped:
            lines.append(
                f"Skipped {counted(len(self.skipped), 'value')} from {self.skipped[0]!r} on: "
                "random, or of a type that NumPy lacks."
            )
        return "\n".join(lines + _irregularities(self.first_nan, self.first_infinity))


def compare(
    source: Source,
    inputs: Mapping[str, Any] | Sequence[Any] | Any,
    *,
    rtol: float | None = None,
    atol: float = 1e-6,
    rng: jax.Array | None = None,
    **options: Any,
) -> Comparison:
    """Runs ONNX Runtime beside the model, and finds the first node that differs.

    Args:
        source: What `load` takes.
        inputs: A mapping by name, a list or tuple in the model's order, or the only input.
        rtol: The error allowed, as a share of the largest element of a tensor, outliers aside.
            By default 1e-4, or 2e-2 for a model with floats of 16 bits.
        atol: An error that never counts.
        rng: The key for random nodes. What depends on them can't be compared.
        options: `precision`, `optimize` and `ops`, for `load`.
    """
    proto, folder = whole_message(source)
    if hasattr(source, "read"):  # It has been read to its end.
        source = source.name if folder else proto  # type: ignore[union-attr]
    return compare_loaded(load(source, **options), proto, folder, inputs, rtol, atol, rng)


@jax.enable_x64(True)
def compare_loaded(
    model: Model,
    proto: onnx.ModelProto,
    folder: Path | None,
    inputs: Any,
    rtol: float | None,
    atol: float,
    rng: jax.Array | None,
) -> Comparison:
    """`proto` is the model's file, and gets more outputs."""
    positional = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    given = checked(by_name(model.inputs, positional, {}), model._blueprint.accepted)
    arguments = _as_arguments(model, given)
    rng = jax.random.key(0) if rng is None and model._blueprint.needs_rng else rng
    ours = model.trace(*arguments, rng=rng)
    places = {name: Place(name) for name in ours} | _places(proto.graph, ours)
    first_nan, first_infinity = (_first(test, model, ours, places) for test in (np.isnan, np.isinf))

    made = [n for node in model._blueprint.graph.nodes for n in node.outputs if n in ours]
    wanted = [name for name in made if _suits_numpy(ours[name])]
    exposed = {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in wanted if n not in exposed)
    try:
        theirs = onnx_runtime.session(proto, folder, optimize=False)(given)
    except UnsupportedError as error:
        found = _irregularities(first_nan, first_infinity)
        raise UnsupportedError("\n".join([str(error), *found])) from error

    is_half = any(getattr(x, "dtype", None) in ("float16", "bfloat16") for x in ours.values())
    default = _HALF_PRECISION_RTOL if is_half else _RTOL
    tolerance = Tolerance(default if rtol is None else rtol, atol)
    gaps = {name: gap(ours[name], theirs[name], tolerance) for name in wanted}
    # Exposing every value stops rewrites that span nodes, so an ordinary call is checked too.
    result = model(*arguments, rng=rng)
    outputs = zip(model.outputs, [result] if len(model.outputs) == 1 else result)
    for name in _drawn_differently(model, gaps):
        gaps.pop(name, None)
    final = {i.name: gap(x, theirs[i.name], tolerance) for i, x in outputs if i.name in gaps}
    gaps |= {name: each for name, each in final.items() if not gaps[name].mismatches}

    differing = (Difference(**vars(places[n]), **vars(x)) for n, x in gaps.items() if x.mismatches)
    return Comparison(
        first_difference=next(differing, None),
        outputs_agree=not any(each.mismatches for each in final.values()),
        first_nan=first_nan,
        first_infinity=first_infinity,
        compared=len(gaps),
        max_relative_error=max((each.relative_error for each in gaps.values()), default=0.0),
        skipped=tuple(name for name in made if name not in gaps),
    )


def _as_arguments(model: Model, given: dict[str, Any]) -> list[Any]:
    takes_map = [info.kind for info in model.inputs] == ["map"]
    return list(given.values()) if takes_map else [given]


def _places(graph: onnx.GraphProto, ours: Mapping[str, Any]) -> dict[str, Place]:
    return {
        name: Place(name, text(node.name) or name, text(node.op_type))
        for node in graph.node
        for name in map(text, node.output)
        if name in ours
    }


def _suits_numpy(value: Any) -> bool:
    return all(
        x.dtype.type.__module__ == "numpy" for x in jax.tree.leaves(value) if hasattr(x, "dtype")
    )


def _first(
    test: Any, model: Model, ours: Mapping[str, Any], places: Mapping[str, Place]
) -> Place | None:
    """The first value that has such an element or, if it came in with a stored tensor, that one."""

    def holds(name: str) -> bool:
        leaves = (np.asarray(x) for x in jax.tree.leaves(ours.get(name)))
        return any(jnp.issubdtype(x.dtype, jnp.inexact) and test(x).any() for x in leaves)

    graph = model._blueprint.graph
    for node in graph.nodes:
        if any(map(holds, node.outputs)):
            return places[next(filter(holds, (*node.reads, *node.outputs)))]
    return next((places[name] for name in graph.inputs if holds(name)), None)


def _drawn_differently(model: Model, gaps: Mapping[str, Gap]) -> set[str]:
    """The outputs of random nodes that differ, as they should, and all that follows from them."""
    unlike: set[str] = set()
    for node in model._blueprint.graph.nodes:
        inner = (each for graph in node.subgraphs.values() for each in graph.walk())
        draws = any(each.operator.random for each in (node, *inner))
        outputs = list(filter(None, node.outputs))
        if not unlike.isdisjoint(node.reads):
            unlike.update(outputs)
        elif draws:
            unlike.update(name for name in outputs if name not in gaps or gaps[name].mismatches)
    return unlike


def _irregularities(first_nan: Place | None, first_infinity: Place | None) -> list[str]:
    found = {"NaN": first_nan, "infinity": first_infinity}
    lines = [f"First {what}: {place}" for what, place in found.items() if place]
    return lines or ["No NaN or infinity."]
