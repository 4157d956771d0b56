"""Graph-to-graph rewrites, one a file. Each keeps the value of every name that it leaves."""

from onnx_jax.specs import StaticGraph


def rewrite(graph: StaticGraph) -> StaticGraph:
    return graph
