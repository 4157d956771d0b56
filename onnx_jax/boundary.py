"""Inside, types are the model's; outside, they are JAX's. These nodes convert between the two."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from onnx_jax.graph import Graph, Node, ValueInfo
from onnx_jax.ops.faults import require
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.values import Tensor, as_jax, is_known, namespace, stays_on_host

GIVEN = "#given"
"""Ends the name of an input before its conversion."""

_NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


def with_boundary(graph: Graph, inputs: Mapping[str, ValueInfo], *, narrow: bool) -> Graph:
    """The graph from the caller's `inputs` to the caller's outputs, in 32 bits if `narrow`."""
    first = [
        Node("Input", (name + GIVEN,), (name,), {"dtype": info.dtype}, name, linked=_ACCEPT)
        for name, info in inputs.items()
    ]
    last = [
        Node("Output", (name,), (f"{name}#{at}#out",), {"narrow": narrow}, name, linked=_DELIVER)
        for at, name in enumerate(graph.outputs)
    ]
    return Graph((*first, *graph.nodes, *last), (), tuple(node.outputs[0] for node in last))


def as_held(x: jax.Array) -> jax.Array:
    """With x64 off, `vmap` holds a NumPy array of 64 bits but types it as 32. Undoes that."""
    held: Any = x
    while isinstance(held, jax.core.Tracer):
        held = getattr(held, "val", None)
    if not isinstance(held, np.ndarray) or held.dtype == x.dtype:
        return x
    with jax.enable_x64(True):
        return jnp.asarray(x, held.dtype)


def _accept(value: Any, *, dtype: np.dtype | None) -> Any:
    def convert(x: Tensor) -> Tensor:
        if dtype is None or x.dtype == dtype:
            return x
        return _cast(x, dtype, f"a value doesn't fit {dtype}", marked=False)

    return value if dtype is None or dtype.kind == "O" else jax.tree.map(convert, value)


def _deliver(value: Any, *, narrow: bool) -> Any:
    def convert(x: Any) -> Any:
        if is_known(x) and not stays_on_host(x):  # An item of a sequence, such as a shape.
            x = as_jax(x)
        if not isinstance(x, jax.Array) or x.dtype.name not in _NARROWER:
            return x
        dtype = np.dtype(_NARROWER[x.dtype.name])
        message = f"a value doesn't fit {dtype}. Call the model inside `with jax.enable_x64(True):`"
        return _cast(x, dtype, message, marked=True)

    if isinstance(value, list):
        return [_deliver(item, narrow=narrow) for item in value]
    return convert(value) if narrow else value


def _cast(x: Tensor, dtype: np.dtype, message: str, *, marked: bool) -> Tensor:
    """An integer that doesn't fit is a fault, and becomes the type's minimum rather than wrap."""
    result = x.astype(dtype)
    if jnp.issubdtype(dtype, jnp.inexact) or np.can_cast(x.dtype, dtype):
        return result
    fits = (result.astype(x.dtype) == x) & ((result < 0) == (x < 0))
    require(fits, x, message, marked=marked)
    lowest = np.array(0 if dtype == np.bool else jnp.iinfo(dtype).min, dtype)
    return namespace(x).where(fits, result, lowest)


_ACCEPT = Operator(_accept, folds=True)
_DELIVER = Operator(_deliver)
