"""`op`: one operator as a function. It runs as a graph of one node, so it is what graphs use."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from onnx_jax.errors import UnsupportedError, suggestion
from onnx_jax.files.schemas import find_schema, newest_opset
from onnx_jax.files.single_node import single_node_model
from onnx_jax.loading import load
from onnx_jax.model import Model
from onnx_jax.ops.registry import REGISTRY, find
from onnx_jax.specs import Known


def op(name: str, opset: int | None = None, domain: str = "") -> Callable[..., Any]:
    """One operator as a pure, compiled function: inputs by position, attributes by keyword.

    `None` skips an optional input. `num_outputs=` stands for the node's output count, which is by
    default the number of outputs that the schema requires. `rng=` is the key of a random operator.

    >>> op("Softmax", opset=13)(np.zeros((1, 2), np.float32), axis=1).tolist()
    [[0.5, 0.5]]
    """
    domain = "" if domain == "ai.onnx" else domain
    version = newest_opset(domain) if opset is None else opset
    schema = find_schema(domain, name, version)
    if not find(domain, name, version):
        names = [known for where, known in REGISTRY if where == domain and known != name]
        raise UnsupportedError(
            f"{domain or 'ai.onnx'} has no operator {name!r} at opset {version}."
            + suggestion(name, names)
        )

    def function(
        *inputs: Any, num_outputs: int | None = None, rng: Any = None, **keywords: Any
    ) -> Any:
        attributes = {key: _frozen(value) for key, value in keywords.items() if value is not None}
        if schema and num_outputs and "num_outputs" in schema.attribute_types and len(inputs) == 1:
            attributes["num_outputs"] = num_outputs
        count = num_outputs or _default_output_count(name, schema, keywords)
        present = tuple(x is not None for x in inputs)
        model = _model(name, version, domain, present, count, tuple(attributes.items()))
        result = model(*(x for x in inputs if x is not None), rng=rng)
        return tuple(result) if count > 1 else result

    function.__name__ = function.__qualname__ = name
    return function


def _default_output_count(name: str, schema: Any, attributes: dict[str, Any]) -> int:
    if name == "BatchNormalization" and attributes.get("training_mode"):
        return 3
    return max(schema.output_counts[0], 1) if schema else 1


def _frozen(value: Any) -> Hashable:
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return Known(np.array(value))
    return tuple(value) if isinstance(value, list) else value


@lru_cache(maxsize=256)
def _model(
    name: str,
    opset: int,
    domain: str,
    present: tuple[bool, ...],
    output_count: int,
    attributes: tuple[tuple[str, Any], ...],
) -> Model:
    thawed = {key: value.array if isinstance(value, Known) else value for key, value in attributes}
    return load(single_node_model(name, opset, domain, present, output_count, thawed))
