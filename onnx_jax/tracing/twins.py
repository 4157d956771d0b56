"""Gives a program's derivatives to a twin, which computes the same but is tuned for them.

Only JAX knows whether a traced call will be differentiated, and it may find out long after.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from onnx_jax.kernels.surrogates import jvp_of_moving

Function = Callable[..., list[Any]]


def call_with_twin(function: Function, twin: Function, *operands: Any) -> list[Any]:
    """`function(*operands)`, or `twin(*operands)` where that is differentiated."""
    leaves, structure = jax.tree.flatten(operands)
    traced = {at: x for at, x in enumerate(leaves) if isinstance(x, jax.core.Tracer)}
    settled = [None if at in traced else x for at, x in enumerate(leaves)]

    def on_traced(whole: Function) -> Function:
        def part(given: dict[int, Any]) -> list[Any]:
            merged = [given.get(at, x) for at, x in enumerate(settled)]
            return whole(*jax.tree.unflatten(structure, merged))

        return part

    switch = jax.custom_jvp(on_traced(function))
    switch.defjvp(lambda xs, ts: _sparse_jvp(on_traced(twin), *xs, *ts), symbolic_zeros=True)
    # `custom_jvp` also wraps what `vmap` doesn't map, which would hide its data from later stages.
    return [y.full_lower() if isinstance(y, jax.core.Tracer) else y for y in switch(traced)]


def _sparse_jvp(function: Function, primals: dict[int, Any], tangents: dict[int, Any]) -> Any:
    """Results that don't move keep symbolic zeros, so that later code isn't differentiated."""
    moving: set[int] = set()
    watch = jax.custom_jvp(lambda results: results)

    def note_moving(results: Any, changes: Any) -> Any:
        moving.update(at for at, t in enumerate(changes[0]) if type(t) is not SymbolicZero)
        return results[0], changes[0]

    watch.defjvp(note_moving, symbolic_zeros=True)
    with jax.enable_x64(True):
        results, changes = jvp_of_moving(lambda xs: watch(function(xs)), primals, tangents)
        zeros = [zero_from_primal(result, symbolic_zeros=True) for result in results]
    return results, [changes[at] if at in moving else zero for at, zero in enumerate(zeros)]
