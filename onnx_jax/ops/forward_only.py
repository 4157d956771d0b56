"""An identity that refuses reverse-mode differentiation, in words that fit an ONNX model."""

from typing import Any

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from onnx_jax.errors import UnsupportedError


def forward_only(x: Array, message: str) -> Array:
    return _forward_only.bind(x, message=message)


def _transpose(cotangent: Any, _: Any, *, message: str) -> list[Any]:
    if isinstance(cotangent, ad.Zero):
        return [cotangent]
    raise UnsupportedError(message)


_forward_only = Primitive("forward_only")
_forward_only.def_impl(lambda x, message: x)
_forward_only.def_abstract_eval(lambda x, message: x)
mlir.register_lowering(_forward_only, lambda context, x, message: [x])
batching.defvectorized(_forward_only)
ad.deflinear2(_forward_only, _transpose)
