"""A bad file gets an error that names the cause."""

import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnx_jax
from onnx_jax import ModelError, UnsupportedError
from tests.helpers import parse
from tests.robustness.files import layer, returning, sparse, with_functions

GOOD = layer().SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (GOOD[:1], "truncated"),
        (GOOD[:1000], "truncated"),
        (GOOD[:-1], "truncated"),
        (GOOD[:2], "no graph"),
        (bytes(5000), "no protobuf field"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "HTML page"),
        (b'\x02\0\0\0\0\0\0\0{"', "safetensors"),
        (gzip.compress(GOOD), "gzip"),
        ("ir_version: 10".encode("utf-16"), "UTF-16"),
        (b"Entry not found", "not an ONNX model"),
        (b'{"error": "Unauthorized"}', "not an ONNX model"),
        (b"<ir_version: 10> g (float x) => (", "not an ONNX model"),
    ],
    ids=lambda each: each if isinstance(each, str) else len(each),
)
def test_not_a_model(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    for source in (tmp_path / "model.onnx", content):
        with pytest.raises(ModelError, match=cause):
            onnx_jax.load(source)


def test_a_file_cut_at_any_byte():
    data = parse("g (float x) => (y) { y = Add(x, w) }", w=np.float32(1)).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ModelError):
            onnx_jax.load(data[:length])


def test_no_file(tmp_path):
    for path, cause in ((tmp_path / "no.onnx", "No such file"), (tmp_path, "directory")):
        with pytest.raises(ModelError, match=cause):
            onnx_jax.load(path)


def test_a_checkpoint_is_named_and_never_unpickled(tmp_path):
    class LeavesATrace:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    old, new = pickle.dumps(LeavesATrace(), protocol=2), io.BytesIO()
    with zipfile.ZipFile(new, "w") as archive:
        archive.writestr("archive/data.pkl", old)
    for content in (old, new.getvalue()):
        with pytest.raises(ModelError, match="PyTorch checkpoint"):
            onnx_jax.load(content)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Neg(y) y = Neg(a)", "cycle through node"),
        ("y = Add(x, y)", "cycle through node 'y'"),
        ("y = If<then_branch = a () => (y) {}, else_branch = b () => (x) {}>(x)", "cycle"),
        ("y, z = If<then_branch = a () => (x) {}, else_branch = b () => (x) {}>(x)", "1 of 2 out"),
        ("y = Add(x, ghost)", "'ghost', an input of node 'Add', is not defined"),
        ("z = Neg(x)", "'y', the graph's output, is not defined"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("x = Neg(y) y = Abs(x)", "'x' is defined twice"),
        ("y = Softmax<axis=1.5>(x)", "'axis' must be of type INT, not FLOAT"),
        ("y = Softmax<axes=1>(x)", "has the attribute 'axes'"),
        ("y = Softmax<axis=0, axis=1>(x)", "'axis' .* is given twice"),
        ("y = Softmax<axis: int = @a>(x)", "in no function"),
        ("y = Cast(x)", "lacks its required attribute 'to'"),
        ("y = Add(x)", "has 1 inputs; it takes 2"),
        ('y = Add(x, "")', "skips its required input 'B'"),
        ('y = SequenceConstruct(x, "")', "skips its required input 'inputs'"),
        ("y = Constant()", "exactly one attribute"),
    ],
)
def test_a_broken_graph(body, cause):
    with pytest.raises(ModelError, match=cause):
        onnx_jax.load(parse(f"g (float[2] x) => (y) {{ {body} }}"))


def test_strings_for_an_operator_of_numbers():
    model = onnx_jax.load(parse("g (string[1] x) => (y) { y = Add(x, x) }"))
    with pytest.raises(ModelError, match="input A has type"):
        model(["a"])


def test_a_sequence_for_a_shape():
    model = parse("g (int64[1] x) => (y) { sizes = SequenceConstruct(x) y = Reshape(x, sizes) }")
    with pytest.raises(ModelError, match="'sizes' must be a tensor"):
        onnx_jax.load(model)([1])


def test_an_initializer_given_twice():
    model = layer()
    model.graph.initializer.append(model.graph.initializer[0])
    with pytest.raises(ModelError, match="'w' is defined twice"):
        onnx_jax.load(model.SerializeToString())


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (["F (a) => (b) { b = f.F(a) }"], "'F' is recursive"),
        (["F (a) => (b) { b = f.G(a) }", "G (a) => (b) { b = f.F(a) }"], "'F' is recursive"),
        (["F (a) => (b) { b = Add(a, x) }"], "'x', .* is not defined"),
        (["F () => (b) { b = Constant<value_int=1>() }"], "too many inputs"),
    ],
)
def test_a_broken_function(functions, cause):
    with pytest.raises(ModelError, match=cause):
        onnx_jax.load(with_functions("g (float x) => (y) { y = f.F(x) }", *functions))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "doesn't match its shape: 8 bytes, not 12"),
        ({"dims": [3], "raw_data": bytes(8000)}, "8,000 bytes, not 12"),
        ({"dims": [3], "float_data": [1, 2, 3, 4]}, "4 entries, not 3"),
        ({"dims": [2], "int64_data": [1, 2]}, "0 entries, not 2"),
        ({"dims": [2**20, 2**20]}, "0 entries, not 1,099,511,627,776"),
        ({"dims": [-1], "float_data": [1, 2]}, "negative"),
        ({"dims": [1] * 100, "float_data": [1]}, "100 axes"),
        ({"dims": [2], "raw_data": bytes(9), "data_type": TensorProto.INT4}, "9 bytes, not 1"),
        ({"float_data": [1], "data_type": 99}, "99 is not an element type"),
    ],
)
def test_data_that_doesnt_fit(fields, cause):
    tensor = TensorProto(**{"name": "t", "data_type": TensorProto.FLOAT} | fields)
    with pytest.raises(ModelError, match=f"tensor 't' .*{cause}"):
        onnx_jax.load(returning(tensor).SerializeToString())


@pytest.mark.parametrize(
    ("indices", "cause"),
    [([0, 6], "range"), ([-1, 0], "range"), ([[0, 0], [0, 3]], "range"), ([0], "indices of shape")],
)
def test_sparse_indices_that_dont_fit(indices, cause):
    with pytest.raises(ModelError, match=cause):
        onnx_jax.load(returning(sparse([1.0, 2.0], indices, (2, 3))))


def test_an_opset_newer_than_onnx_knows():
    newer = onnx.defs.onnx_opset_version() + 1
    in_function = with_functions("g (float x) => (y) { y = f.F(x) }", "F (a) => (b) { b = Neg(a) }")
    in_function.functions[0].opset_import[0].version = newer
    for model in (parse("g (float x) => (y) { y = Neg(x) }", newer), in_function):
        with pytest.raises(UnsupportedError, match=f"opset {newer} of ai.onnx"):
            onnx_jax.load(model)
    with pytest.raises(UnsupportedError, match=r"opset 99 of ai\.onnx\.ml"):
        onnx_jax.load(parse("g (x) => (y) { y = ai.onnx.ml.Binarizer(x) }", 21, {"ai.onnx.ml": 99}))


def test_all_unsupported_operators_are_listed_at_once():
    model = with_functions(
        """g (float x, bool c) => (y) {
            a = Frobnicate(x) b = Frobnicate(a) d = acme.Relu(b) e = f.F(d)
            y = If<then_branch = p () => (r) { r = acme.Inner(e) }, else_branch = q () => (e) {}>(c)
        }""",
        "F (a) => (b) { b = acme.Called(a) }",
    )
    model.opset_import.append(helper.make_opsetid("acme", 2))
    with pytest.raises(UnsupportedError) as caught:
        onnx_jax.load(model)
    assert "Frobnicate, version 21 (2 nodes)" in str(caught.value)
    for name in ("Relu", "Inner", "Called"):
        assert f"acme::{name}, version 2 (1 node)" in str(caught.value)
