"""Finds the axes along which a node treats each position on its own."""

from onnx_jax.graph import Node
from onnx_jax.ops.batch_normalization import is_training
from onnx_jax.ops.microsoft.domain import MICROSOFT
from onnx_jax.ops.quantization import dequantize, fake_quantize, quantize
from onnx_jax.ops.values import ints
from onnx_jax.rewrites.attention import ATTENTION
from onnx_jax.rewrites.editor import Editor, kind, kind_in
from onnx_jax.rewrites.fences import FENCE
from onnx_jax.rewrites.guarded_softmax import GUARDED_SOFTMAX
from onnx_jax.specs import TensorSpec

_PER_SAMPLE = {
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
    *("InstanceNormalization", "GroupNormalization", "LRN", "DepthToSpace", "SpaceToDepth"),
}
_FROM_AN_AXIS = {"LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax", "Concat"}
_SKIP_NORMS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")


def axes_behind(editor: Editor, node: Node, axis: int) -> list[int | None] | None:
    """If a part of each result along `axis` comes from the same part of the inputs: their axes.

    An input that is read whole has None.
    """
    specs = (editor.graph.specs.get(name) for name in (*node.inputs, *node.outputs) if name)
    if not node.outputs[0] or not all(isinstance(spec, TensorSpec) for spec in specs):
        return None
    if len(node.outputs) > 1 and not (kind(node) == "Split" or _is_skip_norm(node)):
        return None
    leading = (
        _leading_axes(editor, node, axis) if node.inputs and not node.operator.random else None
    )
    return leading and (leading + [None] * len(node.inputs))[: len(node.inputs)]


def _is_skip_norm(node: Node) -> bool:
    return kind_in(MICROSOFT, node) in _SKIP_NORMS


def _leading_axes(editor: Editor, node: Node, axis: int) -> list[int | None] | None:
    shape = editor.spec(node.outputs[0]).shape
    shapes = [editor.spec(name).shape if name else () for name in node.inputs]
    rank, attributes = len(shape), node.attributes
    aligned = ((sizes, axis - rank + len(sizes)) for sizes in shapes)
    broadcast = [at if at >= 0 and sizes[at] != 1 else None for sizes, at in aligned]

    if node.operator.elementwise or node.operator is FENCE:
        return broadcast
    if node.operator is GUARDED_SOFTMAX and axis < attributes["axis"] % rank:
        return broadcast
    if node.operator.function in (quantize, dequantize, fake_quantize):
        return [axis] if all(sizes in ((), (1,)) for sizes in shapes[1:]) else None
    if _is_skip_norm(node) and axis < rank - 1:
        return broadcast
    if kind_in(MICROSOFT, node) == "Attention" and axis == 0 and not any(node.inputs[4:]):
        masks = [sizes for sizes in shapes[3:] if sizes]
        return [0, None, None, *[0] * len(masks)] if all(m[0] == shape[0] for m in masks) else None
    if node.operator is ATTENTION and axis < rank - 1:
        return [axis, None, None, *broadcast[3:]] if axis == rank - 2 else broadcast
    if node.operator.channels_last or kind(node) in _PER_SAMPLE:
        adds_samples = shape in shapes[1:]  # As FusedConv may.
        return [0] if axis == 0 and not adds_samples else None
    match kind(node):
        case "MatMul" if axis < rank - 1 and len(shapes[1]) == 2:
            return [axis]
        case "MatMul" if axis < rank - 2 and min(map(len, shapes)) >= 2:
            return broadcast
        case "Gemm" if axis < rank - 1 and not attributes.get("transA"):
            return [axis, None, *broadcast[2:]]
        case name if name in _FROM_AN_AXIS and axis < attributes.get("axis", 1) % rank:
            return broadcast
        case "BatchNormalization" if axis == 0:
            return None if is_training(node.version, attributes, len(node.outputs)) else [0]
        case "Split" | "LpNormalization" if axis != attributes.get("axis", 0) % rank:
            return [axis]
        case "Tile" if node.version >= 6 and shapes[0][axis] == shape[axis]:
            return [axis]
        case "ArgMax" | "ArgMin" if axis < attributes.get("axis", 0) % len(shapes[0]):
            return [axis]
        case name if name.startswith(("Slice", "Reduce")):
            axes = editor.argument(node, "axes")
            listed = [] if axes is None else [at % len(shapes[0]) for at in ints(axes)]
            return [axis] if axis < min(listed, default=0) else None
        case "Pad" if axis == 0 and (pads := editor.argument(node, "pads")) is not None:
            names_axes = any(node.inputs[3:])
            return None if names_axes or any(ints(pads)[::rank]) else [0]
        case "Transpose" if attributes.get("perm"):
            return [attributes["perm"][axis]]
        case "Reshape" | "Unsqueeze" if shapes[0][: axis + 1] == shape[: axis + 1]:
            return [axis]
    return None
