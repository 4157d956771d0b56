"""How this domain's operators are registered, and how they refuse a variant."""

from functools import partial
from typing import Any

from onnx_jax.ops.registry import op

MICROSOFT = "com.microsoft"
microsoft_op = partial(op, domain=MICROSOFT)


def refuse(**variants: Any) -> None:
    """Refuses, by name, the first input that is given or attribute that is set."""
    for name, value in variants.items():
        if value is not None and (not isinstance(value, int) or value):
            raise NotImplementedError(f"{name} isn't supported")
