"""The device, precision and purpose that kernels are being traced for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Literal, NamedTuple

import jax
import numpy as np

Precision = Literal["float32", "tensorfloat32", "bfloat16"]


class Target(NamedTuple):
    platform: str  # "cpu", "gpu", "tpu", or "any" for a program that must suit several.
    precision: Precision
    prepared: bool = True
    """False on CPU where weights are traced or change, so that each call must arrange them."""
    derivatives: bool = False
    """True on CPU in the twin that derivatives go through."""
    read_once: bool = False
    """True in a node whose result only one loop reads, each element once."""

    @property
    def trains(self) -> bool:
        return self.derivatives and not self.prepared

    @property
    def loops_over_rows(self) -> bool:
        """Whether to take a large batch in slices. A loop over rows would undo their sharding."""
        return self.platform == "cpu" and jax.device_count() == 1

    @property
    def is_avx2(self) -> bool:
        """Whether it is an x86 processor whose widest vectors have 256 bits."""
        features = _cpu_features() if self.platform == "cpu" else set()
        # NumPy 2.4 renamed them.
        return bool(features & {"AVX2", "X86_V3"}) and not features & {"AVX512F", "X86_V4"}

    @property
    def multiplies_bfloat16(self) -> bool:
        """AVX2 has no such product, and XLA's stand-in runs at half the speed of float32."""
        return self.precision == "bfloat16" and not self.is_avx2


_target: ContextVar[Target] = ContextVar("target")


def target() -> Target:
    return _target.get(Target("any", "float32"))


@cache
def _cpu_features() -> set[str]:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return {*extensions.get("baseline", ()), *extensions.get("found", ())}


@cache
def compute_capabilities() -> set[float]:
    """Of this machine's devices, with 0 for one that isn't NVIDIA's."""
    names = (getattr(device, "compute_capability", "") for device in jax.local_devices())
    return {float(name) if name.replace(".", "").isdigit() else 0 for name in names}


@contextmanager
def tracing_for(new: Target) -> Iterator[None]:
    """Inside, 64-bit types are real, and a product is exact unless its kernel says otherwise."""
    token = _target.set(new)
    try:
        with (
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield
    finally:
        _target.reset(token)
