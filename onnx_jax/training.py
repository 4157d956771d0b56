"""The training pass, as a variant of the graph: Dropout drops and BatchNormalization learns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from jax import Array

from onnx_jax.errors import InputError, UnsupportedError
from onnx_jax.graph import Graph, Node
from onnx_jax.ops.random import dropout
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.scope import scope
from onnx_jax.ops.values import Tensor, is_known
from onnx_jax.roles import CONVERSIONS


def training_graph(graph: Graph, state: frozenset[str], updated: tuple[str, ...]) -> Graph:
    """The variant that updates some of the `state`. Their new values follow its own outputs."""
    origins = {name: name for name in state}
    for node in graph.walk():
        if node.op_type in CONVERSIONS and node.inputs[0] in origins:
            origins[node.outputs[0]] = origins[node.inputs[0]]
    main, learning = set(graph.nodes), set(updated)
    latest = {name: name for name in updated}

    def change(node: Node) -> Iterator[Node]:
        if node.op_type == "Dropout" and node.operator.random:
            yield _dropping(node)
        elif node.op_type != "BatchNormalization" or origins.keys().isdisjoint(node.inputs[3:]):
            yield node
        else:
            names = [origins.get(name, name) for name in node.inputs[3:]]
            if learning.isdisjoint(names):
                yield _in_mode(node, node.outputs[:1])
            else:
                _check_can_learn(node, names, latest, node in main)
                yield from _learning(node, names, latest)
            if any(node.outputs[1:]):  # The file's own statistics, which the graph may read.
                yield replace(node, outputs=("", *node.outputs[1:]))

    changed = graph.map_nodes(change)
    return replace(changed, outputs=(*graph.outputs, *latest.values()))


def _check_can_learn(node: Node, names: list[str], given: Mapping[str, str], in_main: bool) -> None:
    mean, variance = names
    frozen = f"To keep it frozen, leave {mean!r} and {variance!r} out of the state."
    if not in_main:
        raise UnsupportedError(f"{node.label} is in a subgraph, so it can't be trained. {frozen}")
    if mean == variance:
        raise UnsupportedError(f"{node.label} has one tensor as mean and variance. {frozen}")
    if mean not in given or variance not in given:
        raise InputError(
            f"{node.label} updates {mean!r} and {variance!r} together, "
            f"but only one of them is in the state. {frozen}"
        )


def _learning(node: Node, names: list[str], latest: dict[str, str]) -> Iterator[Node]:
    """Nodes that share statistics update them in turn, like a layer that is called twice."""
    old, new = ([f"{node.outputs[0]}#{age}{at}" for at in (0, 1)] for age in ("old", "new"))
    for name, operand, before in zip(names, node.inputs[3:], old):
        yield Node("Like", (latest[name], operand), (before,), linked=_LIKE)
    yield _in_mode(replace(node, inputs=(*node.inputs[:3], *old)), (node.outputs[0], *new))
    for name, after in zip(names, new):
        latest[name] = f"{after}#state"
        yield Node("Like", (after, name), (latest[name],), linked=_LIKE)


def _in_mode(node: Node, outputs: tuple[str, ...]) -> Node:
    """A BatchNormalization that trains if it gives statistics. Each version says so its own way."""
    training = len(outputs) > 1
    attributes = dict(node.attributes)
    if node.version >= 14:
        attributes["training_mode"] = int(training)
    elif node.version < 7:
        attributes["is_test"] = int(not training)
    if training and node.version < 14:
        outputs = (*outputs, "", "")
    return replace(node, outputs=outputs, attributes=attributes)


def _like(x: Array, model: Array) -> Array:
    return x.reshape(model.shape).astype(model.dtype)


def _dropping(node: Node) -> Node:
    attributes = {"fixed_ratio": node.attributes.get("ratio", 0.5), "float_mask": node.version < 10}
    return replace(node, inputs=node.inputs[:2], attributes=attributes, linked=_DROP)


def _drop(
    x: Array, ratio: Tensor | None = None, *, fixed_ratio: float, float_mask: bool
) -> tuple[Array, Array]:
    ratio = np.array(fixed_ratio) if ratio is None else ratio
    # The node's own seed would drop the same elements in every step.
    if scope().rng is None and not (is_known(ratio) and ratio == 0):
        raise InputError(
            f"{scope().label} drops at random in training. Pass a new key in each step, "
            "as in model.train(params, state, x, rng=jax.random.key(step))."
        )
    y, kept = dropout(x, ratio, np.array(True))
    return y, kept.astype(x.dtype) if float_mask else kept


_LIKE = Operator(_like)
_DROP = Operator(_drop, peek=("ratio",), random=True)
