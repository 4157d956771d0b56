"""Calls a node's operator: on values, or on their specs to learn the result's."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from onnx_jax.boundary import GIVEN
from onnx_jax.errors import Error, ModelError, NodeError, UnsupportedError
from onnx_jax.graph import Node
from onnx_jax.ops import faults
from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.scope import within
from onnx_jax.ops.subgraph import RunGraph, Subgraph
from onnx_jax.ops.values import NeedsHost, NeedsValue, as_jax, is_known, is_text
from onnx_jax.specs import Known, Spec, StaticGraph, TensorSpec, placeholder, spec_of


def call(
    node: Node, values: Mapping[str, Any], run: RunGraph | None = None, *, traced: bool = True
) -> dict[str, Any]:
    """The node's outputs by name. If `traced`, known inputs become JAX arrays where they must."""
    operator = node.operator
    inputs: list[Any] = [values[name] if name else None for name in node.inputs]
    if not traced and any(map(is_text, inputs)):  # Inference never sees a node on strings.
        _check_types(node, [TensorSpec(x.shape, x.dtype) if is_known(x) else None for x in inputs])
    keywords = dict(node.attributes)
    if "num_outputs" in operator.parameters:
        keywords.setdefault("num_outputs", len(node.outputs))
    for key, graph in node.subgraphs.items():
        assert run
        captured = {name: values[name] for name in graph.captures}
        keywords[key] = Subgraph(graph, captured, run, on_host=not traced)
    output = next(filter(None, node.outputs), "")
    try:
        with within(label=node.label, output=output), jax.named_scope(scope_name(node)):
            if traced:
                inputs = [
                    as_jax(x) if is_known(x) and not operator.takes_numpy(position) else x
                    for position, x in enumerate(inputs)
                ]
            result = operator.function(*inputs, **keywords)
            if is_text(result):  # Strings have no spec by which to refuse them in advance.
                check_table(result.size)
    except (Error, NeedsHost):
        raise
    except NotImplementedError as error:
        raise UnsupportedError(f"{node.label}: {error}") from error
    except Exception as error:  # JAX and NumPy report misfits as all kinds of error.
        specs = {name: spec_of(values[name]) for name in node.inputs if name}
        given = ", ".join(f"{n.removesuffix(GIVEN)!r} {spec}" for n, spec in specs.items())
        message = f"{node.label}: {error}\nIts inputs are {given or 'none'}."
        raise NodeError(message, node, specs.values()) from error
    results = result if isinstance(result, tuple) else (result,)
    if any(node.outputs[len(results) :]):
        raise ModelError(f"{node.label} has {len(node.outputs)} outputs but makes {len(results)}.")
    return {name: value for name, value in zip(node.outputs, results) if name}


def scope_name(node: Node) -> str:
    """What JAX's profiles and compiled programs call the node."""
    name = node.name or next(filter(None, node.outputs), node.op_type)
    if node.op_type in ("Input", "Output"):  # These have the name of a value, as its maker may.
        name += f"#{node.op_type}"
    return ascii(name)[1:-1].strip("/").replace("@", "%") or "node"  # XLA cuts a name at an @.


class Inferred(NamedTuple):
    spec: Spec
    known: np.ndarray | None = None
    same_as: int | None = None  # The position of the input that is handed through unchanged.


class NeedsKnown(Exception):
    """The node can be traced once the named value is known."""

    def __init__(self, name: str, at_least: int | None = None) -> None:
        self.name, self.at_least = name, at_least


class Inference:
    """Finds the specs of nodes' outputs. Layers repeat, so it remembers its answers."""

    def __init__(self, run: RunGraph | None = None) -> None:
        self._run = run
        self._answers: dict[Hashable, tuple[Node, list[Inferred]]] = {}

    def __call__(self, node: Node, graph: StaticGraph) -> dict[str, Inferred]:
        visible = {
            name: graph.known[name]
            for name in (node.reads if node.subgraphs else _numpy_inputs(node))
            if name in graph.known
        }
        key = (
            node.operator,
            node.version,
            attributes_key(node),
            tuple(Known(visible[n]) if n in visible else n and graph.specs[n] for n in node.inputs),
            tuple(map(node.inputs.index, node.inputs)),
            tuple(map(bool, node.outputs)),
            node if node.subgraphs else None,
        )
        if key not in self._answers:
            _check_types(node, [graph.specs.get(name) for name in node.inputs])
            # The node is kept so that the identities of its attributes stay theirs.
            self._answers[key] = node, self._trace(node, graph, visible)
        return dict(zip(filter(None, node.outputs), self._answers[key][1]))

    def _trace(self, node: Node, graph: StaticGraph, visible: dict[str, Any]) -> list[Inferred]:
        answers: list[Inferred] = []

        def trace(tracers: dict[str, Any]) -> None:
            try:
                with faults.collecting():
                    results = call(node, visible | tracers, self._run)
            except NeedsValue as need:
                for name in (name for name, tracer in tracers.items() if tracer is need.value):
                    raise NeedsKnown(name, need.at_least) from None
                raise NeedsHost from None
            positions = {id(tracers[n]): i for i, n in enumerate(node.inputs) if n in tracers}
            for result in results.values():
                known = np.asarray(result) if is_known(result) else None
                answers.append(Inferred(spec_of(result), known, positions.get(id(result))))

        hidden = (name for name in node.reads if name not in visible)
        jax.eval_shape(trace, {name: placeholder(graph.specs[name]) for name in hidden})
        return answers


def _numpy_inputs(node: Node) -> list[str]:
    return [name for at, name in enumerate(node.inputs) if node.operator.takes_numpy(at)]


def attributes_key(node: Node) -> Hashable:
    return tuple((name, _hashable(value)) for name, value in node.attributes.items())


def _hashable(attribute: Any) -> Hashable:
    if isinstance(attribute, np.ndarray):
        return Known(attribute) if attribute.size <= 16 else id(attribute)
    return (
        attribute
        if isinstance(attribute, Hashable) and not _holds_arrays(attribute)
        else id(attribute)
    )


def _holds_arrays(attribute: Any) -> bool:
    return isinstance(attribute, tuple) and bool(attribute) and isinstance(attribute[0], np.ndarray)


def _check_types(node: Node, specs: Sequence[Spec]) -> None:
    bound: dict[str, tuple[str, np.dtype]] = {}
    for position, spec in enumerate(specs):
        if not node.type_rules or not isinstance(spec, TensorSpec):
            continue
        rule = node.type_rules[min(position, len(node.type_rules) - 1)]
        if spec.dtype not in rule.allowed:
            allowed = ", ".join(sorted(map(str, rule.allowed))).replace("object", "string")
            raise ModelError(
                f"{node.label}: input {rule.input} has type {spec.dtype}; "
                f"it must be {f'one of {allowed}' if allowed else 'a sequence or an optional'}."
            )
        if rule.variable:
            first, dtype = bound.setdefault(rule.variable, (rule.input, spec.dtype))
            if dtype != spec.dtype:
                raise ModelError(
                    f"{node.label}: input {rule.input} has type {spec.dtype}; "
                    f"it must have the type of {first}, {dtype}."
                )
