"""Keeps float64 through every transformation while x64 is off.

JAX differentiates, batches and lowers a traced program later, when x64 is off again, and its rules
then mix float32 into the program. This primitive hides the program, and does each step with x64 on.
The price is that a gradient computes the forward pass again.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from onnx_jax import limits
from onnx_jax.specs import SequenceSpec, Spec, TensorSpec

Flat = Callable[..., Sequence[Any]]
Mask = tuple[bool, ...]


def holds_doubles(spec: Spec) -> bool:
    items = spec.items if isinstance(spec, SequenceSpec) else [spec]
    return any(isinstance(x, TensorSpec) and x.dtype in ("float64", "complex128") for x in items)


def call_in_x64(function: Flat, *arguments: Any) -> list[Any]:
    with jax.enable_x64(True):
        return list(_call.bind(*arguments, function=function))


def _chosen(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [value for value, chosen in zip(values, mask) if chosen]


def _merged(mask: Sequence[bool], chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """`others`, with the `chosen` values at the places of the mask."""
    remaining = iter(chosen)
    return [next(remaining) if is_chosen else other for is_chosen, other in zip(mask, others)]


def _restricted(function: Flat, arguments: Sequence[Any], inputs: Mask, outputs: Mask) -> Flat:
    return lambda *varying: _chosen(function(*_merged(inputs, varying, arguments)), outputs)


@lru_cache(limits.CACHED_STAGES)
def _pushed_forward(function: Flat, inputs: Mask, outputs: Mask) -> Flat:
    def onnx_model_jvp(*arguments: Any) -> Sequence[Any]:
        primals, tangents = arguments[: len(inputs)], arguments[len(inputs) :]
        part = _restricted(function, primals, inputs, outputs)
        return jax.jvp(part, _chosen(primals, inputs), list(tangents))[1]

    return jax.jit(onnx_model_jvp)


@lru_cache(limits.CACHED_STAGES)
def _transposed(function: Flat, linear: tuple[Any, ...], outputs: Mask) -> Flat:
    """`linear` has the type of each argument in which the function is linear, or else None."""
    inputs = tuple(aval is not None for aval in linear)

    def onnx_model_vjp(*arguments: Any) -> Sequence[Any]:
        count = inputs.count(False)
        known = _merged([not each for each in inputs], arguments[:count], linear)
        zeros = map(ad.zeros_like_aval, _chosen(linear, inputs))
        _, pull_back = jax.vjp(_restricted(function, known, inputs, outputs), *zeros)
        return pull_back(list(arguments[count:]))

    return jax.jit(onnx_model_vjp)


@lru_cache(limits.CACHED_STAGES)
def _mapped(function: Flat, axes: tuple[int | None, ...]) -> Flat:
    return jax.jit(jax.vmap(function, axes))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, function: Flat) -> Any:
    results = call_in_x64(function, *primals)
    inputs = tuple(type(tangent) is not ad.Zero for tangent in tangents)
    outputs = tuple(jnp.issubdtype(result.dtype, jnp.inexact) for result in results)
    pushed = _pushed_forward(function, inputs, outputs)
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, _merged(
        outputs, call_in_x64(pushed, *primals, *_chosen(tangents, inputs)), zeros
    )


def _transpose(cotangents: Sequence[Any], *arguments: Any, function: Flat) -> list[Any]:
    linear = tuple(x.aval if ad.is_undefined_primal(x) else None for x in arguments)
    outputs = tuple(type(cotangent) is not ad.Zero for cotangent in cotangents)
    known = _chosen(arguments, [aval is None for aval in linear])
    results = call_in_x64(
        _transposed(function, linear, outputs), *known, *_chosen(cotangents, outputs)
    )
    return _merged([aval is not None for aval in linear], results, [None] * len(linear))


def _batch(arguments: Sequence[Any], axes: Sequence[int | None], *, function: Flat) -> Any:
    results = call_in_x64(_mapped(function, tuple(axes)), *arguments)
    return results, [0] * len(results)


def _run(*arguments: Any, function: Flat) -> Sequence[Any]:
    with jax.enable_x64(True):
        return function(*arguments)


def _types(*arguments: Any, function: Flat) -> Any:
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(function)(*arguments)
    return traced.out_avals, traced.effects


def _lower(context: Any, *arguments: Any, function: Flat) -> Any:
    # The symbolic sizes of an export have JAX's current integer type, so they widen too.
    wide = ir.RankedTensorType.get([], ir.IntegerType.get_signless(64))
    sizes = [stablehlo.convert(wide, size) for size in context.dim_var_values]
    context = context.replace(dim_var_values=sizes)
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=True)(context, *arguments)


_call = Primitive("onnx_model_in_x64")
_call.multiple_results = True
_call.def_impl(_run)
_call.def_effectful_abstract_eval(_types)
mlir.register_lowering(_call, _lower)
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
