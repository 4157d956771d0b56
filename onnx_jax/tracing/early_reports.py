"""On a GPU, checks the caller's indices in a small program ahead of the model's.

Reading a report takes a third of a millisecond. That way the GPU is at work meanwhile, and the
call returns without waiting for it.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Var

from onnx_jax.jaxprs import Cuttable
from onnx_jax.tracing.meshes import Flat, on_any_mesh


def early_check(trace: Cuttable, inputs: Sequence[Var]) -> Flat | None:
    """A program for the last result of `trace`, if only integer `inputs` are behind that."""
    report = trace.jaxpr.outvars[-1:]
    _, used = trace.needed(report, set())
    read: set[Any] = used.intersection([*trace.jaxpr.constvars, *trace.jaxpr.invars])
    read -= trace.constants.keys()
    if all(var in inputs and jnp.issubdtype(var.aval.dtype, jnp.integer) for var in read):
        return jax.jit(on_any_mesh(trace.function(inputs, report), report))
    return None


def with_early_report(check: Flat, forward: Flat, *inputs: Any) -> list[Any]:
    [report] = check(*inputs)
    report.copy_to_host_async()
    return [*forward(*inputs)[:-1], report]
