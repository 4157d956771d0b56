"""Any ONNX model as a pure JAX function.

model = onnx_jax.load("resnet50.onnx")
jax.grad(lambda x: model(x).sum())(x)
"""

import importlib
from typing import TYPE_CHECKING, Any

from onnx_jax.errors import DynamicShapeError, Error, InputError, ModelError, UnsupportedError

if TYPE_CHECKING:
    from onnx_jax import backend
    from onnx_jax.explore.comparison import compare
    from onnx_jax.loading import load
    from onnx_jax.model import Model
    from onnx_jax.single_op import op
    from onnx_jax.tracing.compiler import compiler_options

__all__ = [
    "DynamicShapeError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "UnsupportedError",
    "backend",
    "compare",
    "compiler_options",
    "load",
    "op",
]

# These are imported on first use, so that `onnx-jax --help` doesn't wait for JAX.
_HOMES = {
    "load": "loading",
    "Model": "model",
    "op": "single_op",
    "compare": "explore.comparison",
    "compiler_options": "tracing.compiler",
    "backend": "backend",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    return getattr(module, name, module)


def __dir__() -> list[str]:
    return __all__
