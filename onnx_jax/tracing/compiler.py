"""The XLA options that make a model faster than XLA's defaults do."""

from typing import Any

import jax
from jax.extend.core import find_top_trace

_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    "gpu": {
        # One CUDA graph for the whole model. By default, convolutions are left out of it.
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION",
        "xla_gpu_graph_min_graph_size": 1,
        # cuBLAS is as fast, and tuning Triton's products takes most of the compile time.
        "xla_gpu_enable_triton_gemm": False,
        # Merged products have their weights joined on every call, and lose their epilogues.
        "xla_gpu_dot_merger_threshold_mb": 0,
    },
}

with jax.core.eval_context():
    _OUTSIDE = find_top_trace(())


def compiler_options(platform: str | None = None) -> dict[str, Any]:
    """The options with which `model(x)` is compiled, by default on JAX's default platform.

    JAX only takes options from the outermost `jit`, so pass them on to your own:
    `jax.jit(f, compiler_options=onnx_jax.compiler_options())`.
    """
    return dict(_OPTIONS.get(platform or jax.default_backend(), {}))


def is_outermost() -> bool:
    """Whether no JAX transformation is running."""
    return find_top_trace(()) is _OUTSIDE
