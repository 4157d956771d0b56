"""Graph-to-graph rewrites, one a file. Each keeps the value of every name that it leaves.

They run on a static graph, so they see exact shapes and known values. They never edit a weight:
they add nodes, and `prepare` takes over whatever depends on weights alone.
"""

from onnx_jax.kernels.target import target
from onnx_jax.rewrites.aligned_rows import align_rows
from onnx_jax.rewrites.attention import fuse_attention
from onnx_jax.rewrites.batch_normalization import fold_batch_normalization
from onnx_jax.rewrites.bfloat16 import keep_bfloat16
from onnx_jax.rewrites.channel_constants import fold_channel_constants
from onnx_jax.rewrites.channels_last import move_channels_last
from onnx_jax.rewrites.dynamic_range import skip_known_minimum
from onnx_jax.rewrites.editor import Editor
from onnx_jax.rewrites.fences import add_fences
from onnx_jax.rewrites.gelu import fuse_gelu
from onnx_jax.rewrites.group_normalization import fuse_group_normalization
from onnx_jax.rewrites.guarded_softmax import guard_softmax
from onnx_jax.rewrites.integer_products import use_integer_products
from onnx_jax.rewrites.layer_normalization import fuse_layer_normalization
from onnx_jax.rewrites.log_softmax import fuse_log_softmax
from onnx_jax.rewrites.packed_products import use_packed_products
from onnx_jax.rewrites.repeated_indices import index_whole_rows
from onnx_jax.rewrites.sibling_products import merge_sibling_products
from onnx_jax.rewrites.thin_layers import fuse_thin_layers
from onnx_jax.rewrites.transposed_weights import transpose_weights
from onnx_jax.rewrites.unread_rows import skip_unread_rows
from onnx_jax.rewrites.written_order import XLA_REORDERS, keep_written_order
from onnx_jax.specs import StaticGraph


def rewrite(graph: StaticGraph) -> StaticGraph:
    editor = Editor(graph)
    editor.apply(use_integer_products)
    editor.apply(use_packed_products)
    editor.apply(skip_known_minimum)
    if target().prepared or target().derivatives:  # Or else scaling the results is less work.
        editor.apply(fold_batch_normalization)
    if target().platform == "gpu":
        editor.apply(fold_channel_constants)
    editor.apply(fuse_layer_normalization)
    editor.apply(fuse_group_normalization)
    editor.apply(fuse_gelu)
    editor.apply(fuse_log_softmax)
    editor.apply(fuse_attention)
    editor.apply(guard_softmax)
    editor.apply(index_whole_rows)
    skip_unread_rows(editor)
    if target().platform == "gpu":
        merge_sibling_products(editor)
    editor.apply(move_channels_last)
    if target().precision == "bfloat16" and target().platform != "cpu":
        keep_bfloat16(editor)
    if target().platform == "gpu":
        align_rows(editor)
    transpose_weights(editor)
    if XLA_REORDERS:
        editor.apply(keep_written_order)
    if target().platform == "cpu":
        add_fences(editor)
        if target().prepared and not target().derivatives:
            fuse_thin_layers(editor)
    return editor.graph
