"""Joins each DequantizeLinear to the QuantizeLinear before it, so that gradients pass the pair.

The integers between the two have no tangent. This changes what `jax.grad` gives, so it is no
rewrite: it applies whether or not `optimize` is on.
"""

from collections.abc import Iterator
from dataclasses import replace

from onnx_jax.graph import Graph, Node
from onnx_jax.ops.quantization import dequantize, fake_quantize, quantize
from onnx_jax.ops.registry import Operator

FAKE_QUANTIZE = Operator(fake_quantize)


def join_quantized_pairs(graph: Graph) -> Graph:
    """Each QuantizeLinear stays, for any reader that wants the integers themselves."""
    quantizers = {n.outputs[0]: n for n in graph.walk() if n.operator.function is quantize}

    def join(node: Node) -> Iterator[Node]:
        first = node.operator.function is dequantize and quantizers.get(node.inputs[0])
        if not first:
            yield node
            return
        yield replace(
            node,
            inputs=(*(*first.inputs, "")[:3], *node.inputs[1:]),
            attributes={
                "there": tuple(first.attributes.items()),
                "back": tuple(node.attributes.items()),
            },
            type_rules=(),  # The two schemas give their type variables the same names.
            linked=FAKE_QUANTIZE,
        )

    return graph.map_nodes(join) if quantizers else graph
