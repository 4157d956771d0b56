"""Stops the fusions with which XLA slows a network down on CPU.

It recomputes a residual stream from its start for every layer that reads it, and it pulls the
products before a reduction into that reduction's kernel, where they run at half speed.
"""

from dataclasses import replace

from jax import lax

from onnx_jax.graph import Node
from onnx_jax.ops.registry import Operator
from onnx_jax.rewrites.editor import PRODUCTS, Editor, kind
from onnx_jax.specs import TensorSpec, is_small

_REDUCTIONS = ("Reduce", "Global", "LayerNorm", "InstanceNorm", "GroupNorm", "RMSNorm")
_FEWEST_ELEMENTS = 4096
FENCE = Operator(lax.optimization_barrier)


def add_fences(editor: Editor) -> None:
    graph = editor.graph
    multiplied = {node.inputs[0] for node in graph.nodes if kind(node) in PRODUCTS}
    reduced = {node.inputs[0] for node in graph.nodes if kind(node).startswith(_REDUCTIONS)}

    def rule(editor: Editor, node: Node) -> bool:
        output, *others = node.outputs
        spec = graph.specs.get(output)
        if not isinstance(spec, TensorSpec) or is_small(spec.shape, _FEWEST_ELEMENTS):
            return False
        is_stream = output in multiplied and editor.reader_count(output) > 1
        if node.subgraphs or editor.is_fixed(output) or not (is_stream or output in reduced):
            return False
        unfenced = editor.fresh_name()
        editor.add_node(replace(node, outputs=(unfenced, *others)))
        editor.add(FENCE, unfenced, output=output)
        return True

    editor.apply(rule)
