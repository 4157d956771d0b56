"""Registers operators in OpenVINO's domain."""

from collections.abc import Callable
from typing import Any

from onnx_jax.ops.registry import Function, op

DOMAIN = "org.openvinotoolkit"


def openvino_op(
    name: str, *, also_default: bool = False, **traits: Any
) -> Callable[[Function], Function]:
    """`also_default` is for the operators that old files put in the default domain."""

    def register(function: Function) -> Function:
        for domain in (DOMAIN, "") if also_default else (DOMAIN,):
            op(name, domain=domain, **traits)(function)
        return function

    return register
