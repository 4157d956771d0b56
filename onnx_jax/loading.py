"""`load`: from a file to a `Model`."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from onnx_jax.blueprint import Blueprint, Options, linked_graph
from onnx_jax.cutting import Names
from onnx_jax.errors import InputError
from onnx_jax.files.inferred import value_types
from onnx_jax.files.model_file import ModelFile, read, to_device
from onnx_jax.files.provenance import read_provenance
from onnx_jax.files.sources import Source
from onnx_jax.graph import ValueInfo
from onnx_jax.kernels.target import Precision
from onnx_jax.leaves import copied
from onnx_jax.model import Model
from onnx_jax.ops.values import is_float
from onnx_jax.quantized_pairs import join_quantized_pairs
from onnx_jax.roles import find_roles
from onnx_jax.specs import spec_of
from onnx_jax.tracing.linking import UserOps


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
    options = Options(inputs, outputs, precision, optimize, dict(ops or {}))
    return build(*read(source, options.ops), options)


def build(file: ModelFile, tensors: dict[str, Any], options: Options) -> Model:
    provenance = read_provenance(file.skeleton)
    untied = _untied(provenance.identities, file, tensors, options.inputs)
    graph = linked_graph(file, tensors, options, untied)
    tensors |= {name: tensors[source] for name, source in untied.items()}
    fixed = {*graph.inputs, *file.literals}
    roles = find_roles(
        graph, {n: x for n, x in tensors.items() if n not in fixed}, provenance.trained
    )
    weights = {name: to_device(tensors.pop(name)) for name in (*roles.params, *roles.state)}
    weights |= {name: copied(weights[name]) for name in untied if name in weights}
    declared = {**{info.name: info for info in file.outputs}, **file.inputs}
    if not declared.keys() >= {*graph.inputs, *graph.outputs}:  # It is cut at inner values.
        declared = value_types(file.skeleton) | declared
    blueprint = Blueprint(
        file=file,
        options=options,
        graph=join_quantized_pairs(graph),
        inputs=tuple(declared.get(name, ValueInfo(name)) for name in graph.inputs),
        outputs=tuple(declared.get(name, ValueInfo(name)) for name in graph.outputs),
        roles=roles,
        weights={name: spec_of(array) for name, array in weights.items()},
        constants=tensors,
        untied=untied,
    )
    return Model(blueprint, weights)


def _untied(
    identities: Mapping[str, str], file: ModelFile, tensors: Mapping[str, Any], inputs: Names
) -> dict[str, str]:
    """Each Identity of an initializer, which is a tensor of its own, and what it starts from.

    Torch writes weights that merely start equal as one initializer and Identity nodes.
    """
    varying = {*file.inputs, *([inputs] if isinstance(inputs, str) else inputs or ())}
    return {
        name: source
        for name, source in identities.items()
        if source in file.initializers
        and is_float(tensors[source])
        and varying.isdisjoint((name, source))
    }
