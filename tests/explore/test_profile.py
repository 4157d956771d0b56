import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.tracing.weights import Weights
from tests.helpers import normal, parse


def test_time_and_arithmetic_go_to_the_node_that_spends_them():
    proto = parse(
        "g (x) => (y) { small = MatMul(x, v) large = MatMul(small, w) y = ReduceMax(large) }",
        v=normal(4, 512),
        w=normal(512, 1024),
    )
    for node, name in zip(proto.graph.node, ["/a/b", '/a/b/"é\\', "jit(c)@d"]):
        node.name = name
    profile = onnx_jax.load(proto).profile(normal(512, 4))
    assert {cost.name: cost.flops for cost in profile.nodes if cost.flops} == {
        "/a/b": 2 * 512 * 4 * 512,
        '/a/b/"é\\': 2 * 512 * 512 * 1024,
        "jit(c)@d": 512 * 1024,
    }
    slowest = profile.nodes[0]
    assert slowest.name == '/a/b/"é\\' and slowest.seconds > 1e-4
    assert (profile.operators[0].op_type, profile.operators[0].name) == ("MatMul", "2 nodes")
    assert "536.87" in repr(profile)


def test_loops_and_stages():
    proto = parse(
        """g (float[8, 8] x) => (y) {
            power = Loop(count, , x) <
                body = b (int64 i, bool go, a) => (go, b) { b = MatMul(a, x) }
            >
            found = NonZero(power)
            y = Mul(found, found)
        }""",
        count=np.array(5),
    )
    costs = {c.op_type: c for c in onnx_jax.load(proto).profile(np.eye(8, dtype="f")).nodes}
    assert costs["Loop"].flops == pytest.approx(5 * 2 * 8**3, rel=0.02)
    assert costs["Mul"].flops == 16
    assert all(costs[kind].seconds > 0 for kind in ("Loop", "NonZero", "Mul"))


def test_a_gpu_program_whose_indices_are_checked_ahead_of_it(monkeypatch):
    monkeypatch.setattr(Weights, "platform", "gpu")
    graph = "g (int64[6] ids) => (y) { rows = Gather(table, ids) y = MatMul(rows, table) }"
    profile = onnx_jax.load(parse(graph, table=normal(8, 8))).profile(np.arange(6))
    assert {cost.op_type: cost.flops for cost in profile.nodes}["MatMul"] == 2 * 6 * 8 * 8


def test_refuses_a_transformation():
    model = onnx_jax.load(parse("g (x) => (y) { y = Neg(x) }"))
    with pytest.raises(onnx_jax.InputError, match="real call"):
        jax.jit(model.profile)(normal(2))
