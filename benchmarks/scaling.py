"""How the time to load and to trace a graph grows with its number of nodes."""

import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.case import Row

WIDTH = 16


def residual_chain(node_count: int) -> bytes:
    """Blocks of five nodes, each with weights of its own."""
    rng = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for block in range(node_count // 5):
        weight, bias, a, b, c, d, y = (f"{name}{block}" for name in ("w", "bias", *"abcdy"))
        for name, shape in ((weight, (WIDTH, WIDTH)), (bias, (WIDTH,))):
            weights.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
        nodes += [
            helper.make_node("MatMul", [x, weight], [a]),
            helper.make_node("Add", [a, bias], [b]),
            helper.make_node("Relu", [b], [c]),
            helper.make_node("Add", [c, x], [d]),
            helper.make_node("Tanh", [d], [y]),
        ]
        x = y
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])
        for name in ("x", x)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def measure_graph(node_count: int) -> Row:
    import jax

    import onnx_jax

    source = residual_chain(node_count)
    start = time.perf_counter()
    model = onnx_jax.load(source)
    loaded = time.perf_counter()
    jax.eval_shape(model, np.zeros((1, WIDTH), np.float32))
    traced = time.perf_counter()
    return {
        "nodes": node_count,
        "load, s": loaded - start,
        "trace, s": traced - loaded,
        "µs a node": (traced - start) / node_count * 1e6,
    }


def measure() -> list[Row]:
    measure_graph(50)  # Pays what a process pays only once.
    return [measure_graph(5_000), measure_graph(50_000)]
