"""Stops the fusions with which XLA slows a network down on CPU.

It recomputes a residual stream or a stencil from its start for every node that reads it, and it
pulls the products before a reduction into that reduction's kernel, where they run at half speed. It
also runs a window's loop in the order of a Transpose that follows, which is not vectorised.
"""

from collections import Counter
from dataclasses import replace

from jax import lax

from onnx_jax.graph import Node
from onnx_jax.kernels.target import target
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.values import is_small
from onnx_jax.rewrites.editor import PRODUCTS, Editor, kind

_REDUCTIONS = ("Reduce", "Global", "LayerNorm", "InstanceNorm", "GroupNorm", "RMSNorm")
_POOLS = ("MaxPool", "AveragePool", "LpPool")
_SHIFTS = ("Slice", "Gather", "Pad")
_FEWEST_ELEMENTS = 4096
FENCE = Operator(lax.optimization_barrier)


def add_fences(editor: Editor) -> None:
    finders = _streams_and_reduced, _stencil_steps, _transposed_windows
    fenced = _large(editor, {name for finder in finders for name in finder(editor)})
    if not target().prepared:
        fenced |= _unprepared_vectors(editor)

    def rule(editor: Editor, node: Node) -> bool:
        output, *others = node.outputs
        if node.subgraphs or output not in fenced:
            return False
        unfenced = editor.fresh_name()
        editor.add_node(replace(node, outputs=(unfenced, *others)))
        editor.add(FENCE, unfenced, output=output)
        return True

    editor.apply(rule)


def _streams_and_reduced(editor: Editor) -> set[str]:
    graph = editor.graph
    multiplied = {node.inputs[0] for node in graph.nodes if kind(node) in PRODUCTS}
    reduced = {node.inputs[0] for node in graph.nodes if kind(node).startswith(_REDUCTIONS)}
    readers = Counter(name for node in graph.nodes for name in node.reads)
    streams = {name for name in multiplied if readers[name] > 1}
    return streams | reduced


def _stencil_steps(editor: Editor) -> set[str]:
    """Values that one stencil makes and another reads. Each read would make all earlier steps."""
    nodes = editor.graph.nodes
    readers = Counter(name for node in nodes for name in node.reads)
    shared = {n.inputs[0] for n in nodes if kind(n) in _SHIFTS and readers[n.inputs[0]] > 1}
    shifted, fenced = set[str](), set[str]()
    for node in nodes:
        is_fused = node.operator.elementwise or kind(node) in ("Concat", *_SHIFTS)
        if is_fused and not shifted.isdisjoint(node.inputs):
            (fenced if node.outputs[0] in shared else shifted).add(node.outputs[0])
        elif kind(node) in _SHIFTS and node.inputs[0] in shared:
            shifted.add(node.outputs[0])
    return fenced


def _transposed_windows(editor: Editor) -> set[str]:
    in_loop, fenced = set[str](), set[str]()
    for node in editor.graph.nodes:
        if _is_window(node) or (node.operator.elementwise and not in_loop.isdisjoint(node.inputs)):
            in_loop.add(node.outputs[0])
        elif kind(node) == "Transpose" and node.inputs[0] in in_loop:
            fenced.add(node.inputs[0])
    return fenced


def _is_window(node: Node) -> bool:
    """Whether one loop makes each element of the result from a few neighbours."""
    if kind(node) in ("Resize", "Upsample"):
        return node.attributes.get("mode", "nearest") != "nearest"
    return kind(node) in _POOLS or node.attributes.get("group", 1) > 1


def _large(editor: Editor, names: set[str]) -> set[str]:
    varying = names - editor.graph.fixed
    return {name for name in varying if not is_small(editor.spec(name).shape, _FEWEST_ELEMENTS)}


def _unprepared_vectors(editor: Editor) -> set[str]:
    """A bias that is computed from weights, as a folded one is, would be computed for each row."""
    layers = (node for node in editor.graph.nodes if kind(node) in PRODUCTS)
    return {name for node in layers for name in node.inputs[2:] if name in editor.graph.fixed}
