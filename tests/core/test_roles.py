"""Which stored tensors are `params`, which are `state` and which are neither."""

import jax
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_jax
from tests.helpers import assert_same, normal, parse


def model_with(nodes, **tensors):
    tensors = {name: np.asarray(x, np.float32) for name, x in tensors.items()}
    return parse(f"g (float[n, 2, 4, 4] x) => (float[?] y) {{ {nodes} }}", **tensors)


def as_constant_nodes(model):
    """As Paddle writes its weights."""
    graph = model.graph
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    nodes += [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    graph.ClearField("initializer"), graph.ClearField("node")
    graph.node.extend(nodes)
    return model


ROW, SQUARE = normal(4), normal(4, 4)
CASES = {
    "decomposed normalisation": (
        "p = Pow(x, two) s = Add(p, epsilon) h = Mul(s, gain) y = Add(h, bias)",
        {"two": 2, "epsilon": [1e-5], "gain": np.ones(4), "bias": np.zeros(4)},
        ["gain", "bias"],
    ),
    "reshaped and transposed": (
        "t = Transpose(w) h = MatMul(x, t) r = Cast<to = 1>(b) y = Add(h, r)",
        {"w": SQUARE, "b": ROW},
        ["w", "b"],
    ),
    "bias of one output": (
        "h = MatMul(x, w) y = Add(h, b)",
        {"w": normal(4, 1), "b": [1]},
        ["w", "b"],
    ),
    "hard swish": (
        "h = MatMul(x, w) s = Add(h, three) c = Clip(s, low, high) y = Mul(h, c)",
        {"w": SQUARE, "three": [3], "low": 0, "high": 6},
        ["w"],
    ),
    "one slope": ("y = PRelu(x, slope)", {"slope": [0.25]}, ["slope"]),
    "initial state as Keras writes it": (
        "s = Shape(x) state = Expand(zero, s) h = MatMul(state, w) y = Add(h, x)",
        {"zero": 0, "w": SQUARE},
        ["w"],
    ),
    "scales": (
        's = Concat<axis = 0>(same, double) y = Resize(x, "", s)',
        {"same": [1, 1], "double": [2, 2]},
        [],
    ),
    "sizes computed in floats": (
        """s = Shape(x) f = Cast<to = 1>(s) m = Mul(f, factors) i = Cast<to = 7>(m)
        y = Resize(x, "", "", i)""",
        {"factors": [1, 1, 2, 2]},
        [],
    ),
    "quantisation": (
        "q = QuantizeLinear(w, scale) d = DequantizeLinear(q, scale) y = MatMul(x, d)",
        {"w": SQUARE, "scale": abs(ROW)},
        ["w"],
    ),
    "mask": ("y = Add(x, mask)", {"mask": np.triu(np.full((4, 4), -1e38), 1)}, []),
    "frequencies": (
        "a = Mul(x, f) s = Sin(a) c = Cos(a) y = Add(s, c)",
        {"f": [1, 0.1, 0.01, 0.001]},
        [],
    ),
    "input statistics": ("c = Sub(x, mean) y = Div(c, std)", {"mean": ROW, "std": ROW}, []),
    "before a decision": (
        "h = MatMul(x, w) y = Greater(h, limits)",
        {"w": SQUARE, "limits": ROW},
        ["w"],
    ),
    "unread": ("y = Relu(x)", {"w": SQUARE}, []),
}


@pytest.mark.parametrize("form", [lambda model: model, as_constant_nodes])
@pytest.mark.parametrize("name", CASES)
def test_params(name, form):
    nodes, tensors, names = CASES[name]
    params = onnx_jax.load(form(model_with(nodes, **tensors))).params
    assert list(params) == names
    assert_same(list(params.values()), [np.asarray(tensors[n], np.float32) for n in names])


def test_state():
    tensors = dict.fromkeys(["scale", "bias", "mean", "variance"], np.ones(2))
    nodes = "y = BatchNormalization(x, scale, bias, mean, variance)"
    model = onnx_jax.load(as_constant_nodes(model_with(nodes, **tensors)))
    assert (list(model.params), list(model.state)) == (["scale", "bias"], ["mean", "variance"])


def test_a_single_number_is_a_weight_where_the_exporter_says_so():
    nodes = 'h = Mul(x, "block.w_0") g = Mul(h, gate) y = Add(g, table)'
    proto = model_with(nodes, **{"block.w_0": [2], "gate": 3, "table": ROW})
    assert list(onnx_jax.load(proto).params) == ["block.w_0", "table"]
    for name, kind in {"gate": "PARAMETER", "table": "BUFFER"}.items():
        declared = proto.graph.value_info.add(name=name)
        declared.metadata_props.add(
            key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind
        )
    assert list(onnx_jax.load(proto).params) == ["gate"]


def test_torchscript_has_weights_as_initializers_and_literals_as_nodes():
    proto = model_with('h = Mul(x, gate) y = Add(h, "/Constant_1_output_0")', gate=3)
    table = numpy_helper.from_array(ROW)
    proto.graph.node.insert(
        0, helper.make_node("Constant", [], ["/Constant_1_output_0"], value=table)
    )
    proto.producer_name = "pytorch"
    assert list(onnx_jax.load(proto).params) == ["gate"]


def test_a_shared_weight_is_one_but_an_identity_is_another():
    nodes = "twin = Identity(w) a = Mul(x, w) b = Mul(a, w) y = Mul(b, twin)"
    model, x = onnx_jax.load(model_with(nodes, w=ROW)), np.ones((1, 2, 4, 4))
    gradients = jax.grad(lambda params: model.apply(params, x).sum())(model.params)
    assert_same([gradients["w"], gradients["twin"]], [16 * ROW**2, 8 * ROW**2])
    doubled = jax.jit(lambda model: jax.tree.map(lambda w: 2 * w, model), donate_argnums=0)(model)
    assert_same(doubled.params["twin"], 2 * ROW)


def test_weights_in_subgraphs_may_share_a_name():
    branch = "{} () => (float[2] r) <float[2] w = {{{}, 1}}> {{ r = Mul(x, w) }}".format
    graph = f"""g (float[2] x, bool c) => (float[2] y) {{
        y = If(c) <then_branch = {branch("a", 2)}, else_branch = {branch("b", 3)}>
    }}"""
    model = onnx_jax.load(parse(graph))
    gradients = jax.grad(lambda params: model.apply(params, [4, 5], False).sum())(model.params)
    assert {name: x.tolist() for name, x in gradients.items()} == {"w": [0, 0], "w#2": [4, 5]}
