"""Gives each node its operator, or refuses the model with everything that is missing."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from onnx_jax.errors import InputError, ModelError, UnsupportedError
from onnx_jax.graph import Graph, Node, operator_key
from onnx_jax.ops.registry import Operator, find

UserOps = Mapping[str, Callable[..., Any]]


def link(graph: Graph, ops: UserOps) -> Graph:
    linked = attach_operators(graph, ops)
    if missing := unsupported(linked):
        rows = "".join(f"\n  {what} ({n} node{'s' * (n > 1)})" for what, n in missing.items())
        raise UnsupportedError(
            f"the model uses operators that onnx_jax doesn't have:{rows}\n"
            'Supply them with load(..., ops={"domain::Name": function}).'
        )
    return linked.map_nodes(_loaded)


def _loaded(node: Node) -> list[Node]:
    try:
        return list(node.operator.at_load(node)) if node.operator.at_load else [node]
    except ValueError as error:
        raise ModelError(f"{node.label}: {error}.") from error


def attach_operators(graph: Graph, ops: UserOps) -> Graph:
    own = {}
    for key, function in ops.items():
        if not callable(function):
            raise InputError(f"ops[{key!r}] must be a function, not {function!r}.")
        own[operator_key(key)] = Operator(function)

    def attach(node: Node) -> Iterator[Node]:
        if operator := own.get((node.domain, node.op_type)):
            # A user's function needn't take attributes that the file never set.
            unwanted = node.defaulted - operator.parameters.keys()
            attributes = {k: v for k, v in node.attributes.items() if k not in unwanted}
            yield replace(node, attributes=attributes, type_rules=(), linked=operator)
        else:
            yield replace(node, linked=find(node.domain, node.op_type, node.version))

    return graph.map_nodes(attach)


def unsupported(graph: Graph) -> Counter[str]:
    """Each missing operator or attribute, with the number of nodes that use it."""
    missing: Counter[str] = Counter()
    for node in graph.walk():
        name = repr(f"{node.domain}::{node.op_type}".removeprefix("::"))[1:-1]
        if not node.linked:
            missing[f"{name}, version {node.version}"] += 1
            continue
        if node.linked.at_load:  # That reads the attributes, and the schema has checked them.
            continue
        parameters = node.linked.parameters
        if all(each.kind != inspect.Parameter.VAR_KEYWORD for each in parameters.values()):
            for attribute in sorted(node.attributes.keys() - parameters.keys()):
                missing[f"{name} with the attribute {attribute!r}"] += 1
    return missing
