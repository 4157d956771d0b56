import io

import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import onnx_jax
from tests.helpers import normal, parse


def chain(**initializers):
    model = parse(
        "g (float[2, 3] x) => (float[2, 3] y) { a = Add(x, w) b = Relu(a) y = Exp(b) }",
        **({"w": normal(2, 3)} | initializers),
    )
    for node in model.graph.node:
        node.name = node.op_type.lower()
    return model


def test_agreement_from_each_kind_of_source(tmp_path):
    x, path = normal(2, 3, seed=1), tmp_path / "model.onnx"
    onnx.save(chain(), path, save_as_external_data=True, size_threshold=0)
    with path.open("rb") as file:
        stream = io.BytesIO(chain().SerializeToString())
        for source, inputs in [(path, x), (file, [x]), (stream, {"x": x.tolist()})]:
            found = onnx_jax.compare(source, inputs)
            assert found and found.compared == 3 and found.max_relative_error < 1e-6
            assert (found.first_difference, found.first_nan, found.first_infinity) == (None,) * 3


def test_names_the_first_node_that_differs_with_the_error():
    proto, x = chain(w=np.zeros((2, 3), np.float32)), np.float32([[1, 2, 3], [4, -5, 6]])
    found = onnx_jax.compare(proto, x, ops={"Relu": lambda x: jnp.maximum(x, 0.1 * x)})
    first = found.first_difference
    assert not found and not found.outputs_agree and len(proto.graph.output) == 1
    assert (first.node, first.op_type, first.value, first.mismatches) == ("relu", "Relu", "b", 1)
    assert (first.max_error, first.relative_error) == pytest.approx((0.5, 0.5 / 6))
    assert "at [1, 1] it is -0.5 here and 0.0 in ONNX Runtime" in repr(found)


def test_a_difference_that_doesnt_reach_the_outputs():
    proto = parse("g (float[2] x) => (y) { h = Neg(x) y = Abs(h) }")
    found = onnx_jax.compare(proto, normal(2), ops={"Neg": jnp.positive})
    assert found.first_difference.value == "h" and found.outputs_agree


@pytest.mark.parametrize(
    ("wrong", "detail"),
    [
        (lambda x: x[:1], "float32 (1, 3) here and float32 (2, 3) in"),
        (lambda x: x * np.nan, "is nan here"),
        (lambda x: x + 0.1, "5 of 6 elements"),  # Beside a mask's huge number.
    ],
)
def test_kinds_of_difference(wrong, detail):
    proto = parse("g (float[2, 3] x) => (y) { y = Abs(x) }")
    found = onnx_jax.compare(proto, np.float32([[1, 2, 3], [4, 5, 1e30]]), ops={"Abs": wrong})
    assert detail in found.first_difference.detail


def test_finds_where_nan_and_infinity_start():
    proto = parse("g (float[2] x) => (y) { a = Neg(x) b = Log(x) c = Sub(b, b) y = Add(a, c) }")
    found = onnx_jax.compare(proto, np.float32([0, 1]))
    assert found.ok and (found.first_infinity.op_type, found.first_nan.value) == ("Log", "c")
    assert onnx_jax.compare(proto, np.float32([np.nan, 1])).first_nan.value == "x"


def test_skips_what_is_random_but_not_an_idle_dropout():
    proto = parse(
        "g (float[9] x) => (y) { a = Dropout(x) b = Neg(a) c = RandomNormalLike(b) y = Add(b, c) }"
    )
    found = onnx_jax.compare(proto, normal(9))
    assert found.ok and (found.compared, found.skipped) == (2, ("c", "y"))


def test_strings_sequences_and_maps():
    proto = parse(
        """g (float[1, 2] x, string[1] s) => (y, z, t) {
            y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 4]>(x)
            z = SequenceConstruct(x, x)
            t = StringConcat(s, s)
        }""",
        domains={"ai.onnx.ml": 1},
    )
    found = onnx_jax.compare(proto, [normal(1, 2), ["a"]])
    assert found.ok and found.compared == 3


def test_says_why_onnx_runtime_refuses_and_still_finds_the_nan():
    proto = parse("g (float[1] x) => (y) { y = my.Root(x) }", domains={"my": 1})
    with pytest.raises(onnx_jax.UnsupportedError, match=r"(?s)Runtime can't.*First NaN: node 'y'"):
        onnx_jax.compare(proto, np.float32([-1]), ops={"my::Root": jnp.sqrt})
