"""Everything that onnx_jax raises on purpose."""

import difflib
import re
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of all errors of onnx_jax."""


class ModelError(Error):
    """The file is not a valid ONNX model."""


class UnsupportedError(Error):
    """The model is valid, but uses something that onnx_jax doesn't have."""


class InputError(Error):
    """An argument is not what the model takes."""


class DynamicShapeError(Error):
    """A shape depends on data, and a JAX transformation hides that data."""


class NodeError(ModelError, InputError):
    """A node's operands don't fit. Either the file or the sizes of the inputs are at fault."""

    def __init__(self, message: str, node: Any = None, operands: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.node, self.operands = node, tuple(operands)

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeError, self.args


class RunError(Error):
    """XLA can't compile or run the model, or memory has run out."""

    @classmethod
    def of(cls, cause: Exception) -> "RunError":
        if isinstance(cause, MemoryError) or re.search(
            "RESOURCE_EXHAUSTED|Out of memory", str(cause)
        ):
            return cls(f"there is not enough memory for this model and these inputs: {cause}")
        return cls(f"XLA can't compile or run the model: {cause}")


def suggestion(name: object, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the choices nearest to a mistyped name."""
    nearest = difflib.get_close_matches(str(name), list(choices))
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
