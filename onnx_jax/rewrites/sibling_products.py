"""Does products of one value with several weights, such as Q, K and V, as a single product."""

from collections import defaultdict

from onnx_jax.graph import Node
from onnx_jax.ops.values import is_small
from onnx_jax.rewrites.editor import Editor, kind

_MOST_ROWS = 1024
"""With more, slicing the result apart costs more than the launches that were saved."""


def merge_sibling_products(editor: Editor) -> None:
    stored = editor.graph.fixed.intersection(editor.graph.arguments)
    siblings: defaultdict[str, list[Node]] = defaultdict(list)
    for node in editor.graph.nodes:
        if (
            kind(node) == "MatMul"
            and node.inputs[1] in stored
            and editor.spec(node.inputs[1]).ndim == 2
        ):
            siblings[node.inputs[0]].append(node)
    groups = (g for x, g in siblings.items() if is_small(editor.spec(x).shape[:-1], _MOST_ROWS))
    merged = {node: group for group in groups if len(group) > 1 for node in group}

    def rule(editor: Editor, node: Node) -> bool:
        if node in merged and node is merged[node][0]:
            weights = editor.add("Concat", *(each.inputs[1] for each in merged[node]), axis=1)
            products, start = editor.add("MatMul", node.inputs[0], weights), 0
            for each in merged[node]:
                end, output = start + editor.spec(each.inputs[1]).shape[1], each.outputs[0]
                editor.add(
                    "Slice", products, output=output, starts=(start,), ends=(end,), axes=(-1,)
                )
                start = end
        return node in merged

    editor.apply(rule)
