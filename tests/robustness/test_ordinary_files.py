"""Untidy files that ONNX Runtime runs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, assert_same, normal, onnx_runtime, parse, run
from tests.robustness.files import with_functions

FEEDS = {"x": normal(2, 3, 4)}
UNTIDY = []


def tidy():
    """Softmax's meaning depends on the opset."""
    return parse("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { a = Neg(x) y = Softmax<axis=1>(a) }")


def untidy(change):
    UNTIDY.append(change)
    return change


@untidy
def stale_value_info(model):
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, [1, 3, 4]))
    model.graph.value_info.append(helper.make_tensor_value_info("gone", TensorProto.INT8, [5]))


@untidy
def wrong_output_shape(model):
    del model.graph.output[0].type.tensor_type.shape.dim[0]


@untidy
def nodes_out_of_order(model):
    model.graph.node.append(model.graph.node.pop(0))


@untidy
def default_domain_by_name(model):
    model.opset_import[0].domain = model.graph.node[1].domain = "ai.onnx"


@untidy
def unused_imports(model):
    model.opset_import.extend(
        [helper.make_opsetid("com.acme", 9), helper.make_opsetid("ai.onnx.ml", 3)]
    )


@untidy
def default_domain_not_imported(model):
    model.opset_import[0].CopyFrom(helper.make_opsetid("ai.onnx.ml", 3))


@untidy
def a_tools_own_attribute(model):
    model.graph.node[0].attribute.append(helper.make_attribute("__origin", "line 3"))


@untidy
def a_name_in_a_windows_code_page(model):
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = model.graph.node[0].name = "@@@"
    model.ParseFromString(model.SerializeToString().replace(b"@@@", "été".encode("cp1252")))


@pytest.mark.parametrize("change", UNTIDY, ids=lambda change: change.__name__)
def test_matches_onnx_runtime(change):
    model = tidy()
    assert not any(node.name for node in model.graph.node)
    change(model)
    assert_same(run(model.SerializeToString(), FEEDS), onnx_runtime(model, FEEDS))


@pytest.mark.parametrize(
    "size", [{"dim_value": -1}, {"dim_param": "?"}, {"dim_param": ""}, {}, {"dim_param": "n"}]
)
def test_one_way_to_write_a_size_stands_for_different_sizes(size):
    model = tidy()
    for dimension in model.graph.input[0].type.tensor_type.shape.dim:
        dimension.CopyFrom(onnx.TensorShapeProto.Dimension(**size))
    assert_matches_onnx_runtime(model, FEEDS)


def test_a_producer_whose_name_spells_another_formats_mark():
    model = tidy()
    model.producer_name = "ORTModule"
    assert_same(run(model.SerializeToString(), FEEDS), run(tidy(), FEEDS))


def test_an_attribute_with_no_type_as_early_files_have_it():
    model = tidy()
    model.graph.node[1].attribute[0].ClearField("type")
    assert_same(run(model, FEEDS), run(tidy(), FEEDS))


def test_functions_with_references_defaults_and_skipped_values():
    model = with_functions(
        """g (float[2, 3, 4] x) => (float[2, 3, 4] y, float[2, 3, 4] z) {
            a = f.Outer<k=0.5>(x) y = f.Leak(a) top = Constant<value_float=0.25>()
            z = f.Limit(y, "", top)
        }""",
        "Leak<s: float = 0.2> (x) => (y) { y = LeakyRelu<alpha: float = @s>(x) }",
        "Outer<k, no> (y) => (x) { a = f.Leak<s: float = @k>(y) x = Elu<alpha: float = @no>(a) }",
        "Limit (x, low, high) => (y) { y = Clip(x, low, high) }",
    )
    assert_matches_onnx_runtime(model, FEEDS)


def test_a_function_has_its_own_opset_and_overloads():
    model = with_functions(
        "g (float[2, 3, 4] x) => (y, z) { y = f.F(x) z = f.F:other(x) }",
        "F (x) => (y) { y = Softmax<axis=1>(x) }",
        "F (x) => (y) { y = Neg(x) }",
    )
    model.functions[0].opset_import[0].version = 11
    model.functions[1].overload = "other"
    powers = np.exp(FEEDS["x"])
    assert_same(run(model, FEEDS), [powers / powers.sum((1, 2), keepdims=True), -FEEDS["x"]])


def test_a_graph_passed_to_a_function_reads_its_callers_values():
    model = with_functions(
        """g (float x, bool c) => (y) {
            n = Neg(x) y = f.Either<first = a () => (r) { r = Identity(x) }>(c, n)
        }""",
        """Either<first> (c, x) => (y) {
            y = If<then_branch: graph = @first, else_branch = b () => (r) { r = Identity(x) }>(c)
        }""",
    )
    loaded = onnx_jax.load(model)
    assert (loaded(2.0, True), loaded(2.0, False)) == (2, -2)
