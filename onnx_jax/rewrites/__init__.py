"""Graph-to-graph rewrites, one a file. Each keeps the value of every name that it leaves.

They run on a static graph, so they see exact shapes and known values. They never edit a weight:
they add nodes, and `prepare` takes over whatever depends on weights alone.
"""

from onnx_jax.rewrites.attention import fuse_attention
from onnx_jax.rewrites.channels_last import move_channels_last
from onnx_jax.rewrites.editor import Editor
from onnx_jax.rewrites.gelu import fuse_gelu
from onnx_jax.rewrites.unread_rows import skip_unread_rows
from onnx_jax.specs import StaticGraph


def rewrite(graph: StaticGraph) -> StaticGraph:
    editor = Editor(graph)
    for rule in (fuse_gelu, fuse_attention):
        editor.apply(rule)
    skip_unread_rows(editor)
    editor.apply(move_channels_last)
    return editor.graph
