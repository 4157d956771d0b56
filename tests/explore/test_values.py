"""`trace`, cutting and `ops=`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import onnx_jax
from tests.helpers import assert_same, normal, onnx_runtime, parse

FEEDS = {"x": normal(2, 3, 5, 5)}


def rewritten_model():
    """A convolution that goes channels-last, a GELU that is fused, and arithmetic on shapes."""
    return parse(
        """g (float[N, 3, 5, 5] x) => (float[N, 100] y) {
            conv = Conv<pads=[1, 1, 1, 1]>(x, w)
            root = Constant<value=float {1.4142135}>()
            scaled = Div(conv, root)
            erf = Erf(scaled)
            shifted = Add(erf, one)
            product = Mul(conv, shifted)
            gelu = Mul(product, half)
            shape = Shape<end=1>(gelu)
            far = Mul(shape, huge)
            target = Concat<axis=0>(shape, rest)
            y = Reshape(gelu, target)
        }""",
        w=normal(4, 3, 3, 3),
        one=np.float32(1),
        half=np.float32(0.5),
        huge=np.array([2**40]),
        rest=np.array([-1]),
    )


def test_trace_gives_every_value_of_the_file():
    proto = rewritten_model()
    values = onnx_jax.load(proto).trace(FEEDS["x"])
    made = [node.output[0] for node in proto.graph.node]
    assert values.keys() == {"x", *made, *(tensor.name for tensor in proto.graph.initializer)}
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
    assert_same([values[name] for name in made], onnx_runtime(proto, FEEDS), 1e-4, 1e-5)
    with pytest.raises(KeyError, match="Did you mean 'gelu'"):
        values["gleu"]


def test_trace_works_under_transformations():
    model = onnx_jax.load(parse("g (float[3] x) => (float[3] y) { h = Sin(x) y = Exp(h) }"))
    x = normal(3)
    assert_same(jax.jit(model.trace)(x)["h"], np.sin(x))
    assert_same(jax.grad(lambda x: model.trace(x)["h"].sum())(x), np.cos(x))


def test_trace_shows_a_selection_that_a_rewrite_would_remove():
    proto = parse(
        """g (float[4] x) => (float[4] y) {
            mask = Greater(x, zero)
            found = NonZero(mask)
            at = Transpose(found)
            picked = GatherND(x, at)
            negated = Neg(picked)
            y = ScatterND(x, at, negated)
        }""",
        zero=np.float32(0),
    )
    values = onnx_jax.load(proto).trace([1, -2, 3, -4])
    assert values["picked"].tolist() == [1, 3]
    assert values["y"].tolist() == [-1, -2, -3, -4]


def test_the_halves_of_a_cut_have_their_types_and_make_the_whole():
    proto = rewritten_model()
    stale = onnx.helper.make_tensor_value_info("conv", onnx.TensorProto.FLOAT, [1, 4, 5, 5])
    proto.graph.value_info.append(stale)
    front, back = onnx_jax.load(proto, outputs=["conv"]), onnx_jax.load(proto, inputs=["conv"])
    assert front.outputs == back.inputs
    assert (back.inputs[0].dtype, back.inputs[0].shape) == (np.float32, ("N", 4, 5, 5))
    middle = np.asarray(front(FEEDS), np.float64)
    assert_same([back(middle)], onnx_runtime(rewritten_model(), FEEDS), 1e-4, 1e-5)
    with pytest.raises(onnx_jax.InputError, match="Did you mean 'conv'"):
        onnx_jax.load(proto, outputs=["cnov"])


def test_own_operators_add_and_replace_with_gradients():
    proto = parse(
        "g (float[3] x) => (float[3] y) { h = my.Wave<rate=2.0>(x) y = Relu(h) }", domains={"my": 1}
    )
    ops = {"my::Wave": lambda x, *, rate: jnp.sin(rate * x), "Relu": jnp.square}
    x = normal(3)
    gradient = jax.grad(lambda x: onnx_jax.load(proto, ops=ops)(x).sum())(x)
    assert_same(gradient, 2 * np.sin(4 * x), atol=1e-5)


def scaled(x, *, gain, offset):
    return gain * x + offset


WITH_FUNCTION = """g (float[2] x) => (float[2] y) { h = my.Block<gain=3.0>(x) y = Mul(h, w) }
<domain: "my", opset_import: ["": 21, "other": 1]>
Block <gain, offset: float = 1.0> (a) => (b) {
    inner = Constant<value=float {2}>()
    b = %s(a, inner)
}"""


def test_own_operator_replaces_a_local_function(tmp_path):
    proto = parse(WITH_FUNCTION % "other.Unknown", domains={"my": 1}, w=np.float32([1, 10]))
    model = onnx_jax.load(proto, ops={"my::Block": scaled})
    assert model([1, 2]).tolist() == [4, 70]
    assert pickle.loads(pickle.dumps(model))([1, 2]).tolist() == [4, 70]
    model.save(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx").functions == proto.functions


def test_trace_leaves_out_the_inside_of_functions():
    proto = parse(WITH_FUNCTION % "Mul", domains={"my": 1}, w=np.float32([1, 10]))
    values = onnx_jax.load(proto).trace([1, 2])
    assert {k: v.tolist() for k, v in values.items()} == {
        "x": [1, 2],
        "h": [2, 4],
        "y": [2, 40],
        "w": [1, 10],
    }
