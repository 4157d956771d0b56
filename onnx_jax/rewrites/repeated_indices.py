"""Gathers and scatters whole rows where each element of a row has the same index.

PyTorch's `gather` and `scatter_add` want an index for each element, so a graph network expands its
edge list to the size of its messages.
"""

from dataclasses import replace

import numpy as np

from onnx_jax.graph import Node
from onnx_jax.ops.gathers import gather_rows
from onnx_jax.ops.registry import Operator
from onnx_jax.ops.scatters import scatter_rows
from onnx_jax.rewrites.broadcasts import unbroadcast
from onnx_jax.rewrites.editor import Editor, kind

_GATHER = Operator(gather_rows, peek=("indices",))
_SCATTER = Operator(scatter_rows, peek=("indices",))
_BY_ROWS = {"GatherElements": _GATHER, "ScatterElements": _SCATTER, "Scatter": _SCATTER}


def index_whole_rows(editor: Editor, node: Node) -> bool:
    if kind(node) not in _BY_ROWS:
        return False
    data, indices, *updates = node.inputs
    whole, shape = editor.spec(data).shape, editor.spec(indices).shape
    rank, axis = len(shape), node.attributes.get("axis", 0) % len(shape)
    indices = unbroadcast(editor, indices)
    sizes = ((1,) * rank + editor.spec(indices).shape)[-rank:]
    in_row = [at for at in range(rank) if at != axis and sizes[at] == 1 and shape[at] == whole[at]]
    if all(shape[at] == 1 for at in in_row):
        return False

    leading = [at for at in range(rank) if at not in in_row]
    indices = editor.add("Reshape", indices, shape=tuple(sizes[at] for at in leading), allowzero=1)
    indices = editor.add("Expand", indices, shape=tuple(shape[at] for at in leading))
    order = (*leading, *in_row)
    data, *updates = (editor.add("Transpose", name, perm=order) for name in (data, *updates))
    by_rows = replace(
        node,
        inputs=(data, indices, *updates),
        outputs=(editor.fresh_name(),),
        attributes={**node.attributes, "axis": leading.index(axis)},
        linked=_BY_ROWS[kind(node)],
    )
    editor.add_node(by_rows)
    back = tuple(np.argsort(order).tolist())
    editor.add("Transpose", by_rows.outputs[0], output=node.outputs[0], perm=back)
    return True
