"""A product whose derivatives, forward and backward and of any order, all have a fast kernel.

Its operands and its result are three arrays, each of which follows from the other two: a gradient
is the same relation, solved for an operand. What JAX would derive from one kernel is often slow.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from onnx_jax import limits
from onnx_jax.kernels.target import Target, tracing_for

Kernel = Callable[[Array, Array], Array]
Kernels = tuple[Kernel, ...]
"""For each of the three arrays, the kernel that gives it from the other two, in their order."""

LEFT, RESULT = 0, 2  # The right operand lies between them.


def traced_once(traced_for: Target, *kernels: Kernel) -> Kernels:
    """Nothing is derived from these kernels, and either operand may change between calls."""
    plain = tracing_for(traced_for._replace(derivatives=False, prepared=False))
    return tuple(jax.jit(plain(kernel), inline=True) for kernel in kernels)


def bilinear(kernels: Kernels, wanted: int, a: Array, b: Array) -> Array:
    """`kernels[wanted](a, b)`."""
    # In `shard_map`, this makes each operand's type vary along the axes that the other's does.
    a, b = a * jnp.ones_like(b, shape=()), b * jnp.ones_like(a, shape=())
    return _bilinear.bind(a, b, kernels=kernels, wanted=wanted)


def _others(three: Sequence[Any], wanted: int) -> list[Any]:
    return [each for at, each in enumerate(three) if at != wanted]


def _all_three(operands: Sequence[Any], result: Any, wanted: int) -> list[Any]:
    return [*operands[:wanted], result, *operands[wanted:]]


def _run(a: Array, b: Array, *, kernels: Kernels, wanted: int) -> Array:
    return kernels[wanted](a, b)


def _type(a: Any, b: Any, *, kernels: Kernels, wanted: int) -> Any:
    return jax.make_jaxpr(kernels[wanted])(a, b).out_avals[0]


def _transpose(cotangent: Any, *operands: Any, kernels: Kernels, wanted: int) -> list[Any]:
    three = _all_three(operands, ad.instantiate_zeros(cotangent), wanted)
    return [
        _bilinear.bind(*_others(three, at), kernels=kernels, wanted=at)
        if ad.is_undefined_primal(three[at])
        else None
        for at in _others(range(3), wanted)
    ]


def _batch(operands: Any, axes: Any, *, kernels: Kernels, wanted: int) -> tuple[Array, int]:
    operands = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    axes = _all_three([None if axis is None else 0 for axis in axes], 0, wanted)
    return _bilinear.bind(*operands, kernels=_mapped(kernels, tuple(axes)), wanted=wanted), 0


@lru_cache(limits.CACHED_STAGES)
def _mapped(kernels: Kernels, axes: tuple[int | None, ...]) -> Kernels:
    def for_array(at: int) -> Kernel:
        each = jax.vmap(kernels[at], _others(axes, at))
        return each if axes[at] == 0 else lambda a, b: each(a, b).sum(0)

    return tuple(map(for_array, range(3)))


_bilinear = Primitive("bilinear")
_bilinear.def_impl(_run)
_bilinear.def_abstract_eval(_type)
mlir.register_lowering(_bilinear, mlir.lower_fun(_run, multiple_results=False))
ad.defjvp(
    _bilinear,
    lambda moved, _, b, **how: _bilinear.bind(moved, b, **how),
    lambda moved, a, _, **how: _bilinear.bind(a, moved, **how),
)
ad.primitive_transposes[_bilinear] = _transpose
batching.primitive_batchers[_bilinear] = _batch
