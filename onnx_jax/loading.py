"""`load`: from a file to a `Model`."""

from collections.abc import Sequence
from typing import Any, get_args

from onnx_jax.blueprint import Blueprint, Options
from onnx_jax.cutting import cut
from onnx_jax.errors import InputError
from onnx_jax.files.model_file import ModelFile, read, to_device
from onnx_jax.files.sources import Source
from onnx_jax.graph import ValueInfo
from onnx_jax.kernels.target import Precision
from onnx_jax.model import Model
from onnx_jax.ops.gradient import outline_gradients
from onnx_jax.roles import find_roles, untie
from onnx_jax.specs import spec_of
from onnx_jax.tracing.linking import UserOps, link


def load(
    source: Source,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    precision: Precision = "float32",
    optimize: bool = True,
    ops: UserOps | None = None,
) -> Model:
    """Turns an ONNX model into a pure JAX function.

    Args:
        source: A path, bytes, an open file, a `ModelProto`, an `onnx_ir.Model`, or
            `"hf://owner/repo/path.onnx"`. It is never modified.
        inputs: Value names at which the graph starts, instead of the file's inputs.
        outputs: Value names at which it ends.
        precision: What float32 matrix products and convolutions compute in: `"float32"`,
            `"tensorfloat32"` or `"bfloat16"`. Input and output types don't change.
        optimize: `False` runs the graph node for node, with no rewrite.
        ops: Your own operators, as `{"domain::Name": function}`.
    """
    if precision not in get_args(Precision):
        raise InputError(f"precision is {precision!r}; it must be one of {get_args(Precision)}.")
    return build(*read(source), Options(inputs, outputs, precision, optimize, dict(ops or {})))


def build(file: ModelFile, tensors: dict[str, Any], options: Options) -> Model:
    graph = cut(outline_gradients(file.graph), tensors, options.inputs, options.outputs)
    graph, untied = untie(link(graph, options.ops), file, tensors)
    roles = find_roles(graph, file, {n: x for n, x in tensors.items() if n not in graph.inputs})
    weights = {name: to_device(tensors.pop(name)) for name in (*roles.params, *roles.state)}
    declared = {**{info.name: info for info in file.outputs}, **file.inputs}
    blueprint = Blueprint(
        file=file,
        options=options,
        graph=graph,
        inputs=tuple(declared.get(name, ValueInfo(name)) for name in graph.inputs),
        outputs=tuple(declared.get(name, ValueInfo(name)) for name in graph.outputs),
        roles=roles,
        weights={name: spec_of(array) for name, array in weights.items()},
        constants=tensors,
        untied=untied,
    )
    return Model(blueprint, weights)
