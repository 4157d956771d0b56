"""Lends a value the derivatives of another way to compute it."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from onnx_jax.kernels.target import target, tracing_for


def with_surrogate(
    exact: Callable[..., Array], surrogate: Callable[..., Array], *operands: Any
) -> Array:
    """`exact(*operands)`, differentiated as if it were `surrogate(*operands)`.

    `exact` is traced in the open, not inside a `custom_jvp`, so that `prepare` can take its share.
    """
    traced_for = target()
    leaves, structure = jax.tree.flatten(operands)
    varying = {at: x for at, x in enumerate(leaves) if _is_float_array(x)}
    others = {
        at: x for at, x in enumerate(leaves) if isinstance(x, jax.Array) and at not in varying
    }
    settled = [None if isinstance(x, jax.Array) else x for x in leaves]

    def filled(arrays: dict[int, Array]) -> Any:
        return jax.tree.unflatten(structure, [arrays.get(at, x) for at, x in enumerate(settled)])

    @jax.custom_jvp
    def attach(value: Array, floats: dict[int, Array], integers: dict[int, Array]) -> Array:
        return value

    def attach_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        _, floats, integers = primals
        with tracing_for(traced_for):
            _, tangent = jvp_of_moving(
                lambda moved: surrogate(*filled(moved | integers)), floats, tangents[1]
            )
        return attach(*primals), tangent

    attach.defjvp(attach_jvp, symbolic_zeros=True)
    return attach(exact(*filled(jax.lax.stop_gradient(varying) | others)), varying, others)


def jvp_of_moving(
    function: Callable[..., Any], primals: dict[int, Array], tangents: dict[int, Any]
) -> tuple[Any, Any]:
    """`jax.jvp`, for tangents of which some are symbolic zeros."""
    moving = {at: t for at, t in tangents.items() if type(t) is not SymbolicZero}
    start = {at: primals[at] for at in moving}
    return jax.jvp(lambda moved: function(primals | moved), (start,), (moving,))


def _is_float_array(x: Any) -> bool:
    return isinstance(x, jax.Array) and jax.numpy.issubdtype(x.dtype, jax.numpy.floating)
