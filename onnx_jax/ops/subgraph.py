"""A graph attribute as operators get it: a function from its inputs to the list of its outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from onnx_jax.errors import Error
from onnx_jax.graph import Graph
from onnx_jax.kernels.hoisting import hoisted
from onnx_jax.ops import faults
from onnx_jax.ops.scope import scope, within
from onnx_jax.ops.values import NeedsHost, Tensor, as_jax, namespace

RunGraph = Callable[[Graph, dict[str, Any]], list[Any]]


@dataclass(frozen=True, eq=False)
class Subgraph:
    graph: Graph
    captured: Mapping[str, Any]
    run: RunGraph
    on_host: bool
    """Whether each call is a compiled program of its own, rather than part of the caller's."""

    def __call__(self, *inputs: Any) -> list[Any]:
        names = self.graph.inputs
        if len(inputs) != len(names):
            raise ValueError(f"its subgraph has {len(names)} inputs but gets {len(inputs)}")
        return self.run(self.graph, {**self.captured, **dict(zip(names, inputs))})

    def no_rows(self, count: int, *inputs: Any) -> list[np.ndarray]:
        """The last `count` outputs, stacked over no iteration at all."""
        if not count:
            return []
        try:
            with faults.collecting():
                rows = jax.eval_shape(lambda: self(*inputs)[-count:])
            return [np.zeros((0, *row.shape), row.dtype) for row in rows]
        except (Error, NeedsHost, TypeError):  # The body can't run on what it was never given.
            return [
                np.zeros([0, *(n if isinstance(n, int) else 0 for n in row.shape or ())], row.dtype)
                for row in self.graph.output_types[-count:]
            ]


def checked(body: Callable[..., Any], *inputs: Any) -> tuple[Any, Tensor]:
    """Calls a body inside `lax` control flow, and adds its report of faults to its result."""
    with faults.collecting(nested=True) as found:
        return jax.tree.map(as_jax, body(*inputs)), found.report()


def with_prepared_weights(body: Callable[..., Any]) -> Callable[..., Any]:
    """For a body that may never run. What it makes of weights is made here, for `prepare` to find.

    Hoisting any other value could put NaN into a gradient.
    """
    return hoisted(body, only=scope().prepared) if scope().prepared else body


@contextmanager
def iteration(counter: Tensor) -> Iterator[None]:
    """Gives the random nodes inside another key in each iteration."""
    with within(iterations=(*scope().iterations, counter)):
        yield


def stacked(rows: Sequence[Tensor]) -> Tensor:
    """One output of a body, from all iterations."""
    return namespace(*rows).stack(rows)


def same_types(before: Any, after: Any) -> Any:
    """`after`, if `lax` can carry it where it carried `before`."""

    def types(tree: Any) -> Any:
        return jax.tree.structure(tree), [(x.shape, x.dtype) for x in jax.tree.leaves(tree)]

    if types(before) != types(after):
        raise NeedsHost
    return after
