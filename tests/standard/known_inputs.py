"""Which inputs of a test case must be known while tracing."""

import numpy as np

from onnx_jax.ops.registry import find
from tests.standard.abilities import SETTINGS


def must_be_known(model, feeds):
    """The feeds that a static input is computed from."""
    opsets = {each.domain: each.version for each in model.opset_import}
    needed = set()

    def walk_back(graph):
        for node in reversed(graph.node):
            feeds_a_need = not needed.isdisjoint(filter(None, node.output))
            for attribute in node.attribute:
                needed.update(info.name for info in attribute.g.output if feeds_a_need)
                walk_back(attribute.g)
            operator = find(node.domain, node.op_type, opsets[node.domain])
            if not operator or node.op_type in ("Shape", "Size"):
                continue
            static = (*operator.static, *SETTINGS.get(node.op_type, ()))
            inputs = node.input[:1] if node.op_type == "CastLike" else node.input
            needed.update(
                name
                for at, name in enumerate(inputs)
                if feeds_a_need or operator.input_name(at) in static
            )

    walk_back(model.graph)
    return {name: x for name, x in feeds.items() if name in needed and isinstance(x, np.ndarray)}
