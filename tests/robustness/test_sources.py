"""Every form of source loads, and is left as it was."""

import gzip
import io
import os
import pickle
import threading
import zipfile

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_jax
from tests.helpers import assert_same, normal, parse, run
from tests.robustness.files import W, X, assert_is_layer, external_layer, layer

TEXT_FORMS = {"textproto": ".prototxt", "json": ".json", "onnxtxt": ".onnxtxt"}


def as_text(form):
    return onnx.serialization.registry.get(form).serialize_proto(layer()).decode()


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "model", "m.json", "my modèle 模型.onnx"])
def test_a_path_with_any_name(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(layer().SerializeToString())
    assert_is_layer(onnx_jax.load(path))
    assert_is_layer(onnx_jax.load(str(path)))
    assert path.read_bytes() == layer().SerializeToString()


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_as_windows_saves_it_under_any_name(tmp_path, form):
    comment = "" if form == "json" else "# modèle\n"
    content = (comment + as_text(form)).replace("\n", "\r\n").encode("utf-8-sig")
    for name in (f"m{TEXT_FORMS[form]}", f"M{TEXT_FORMS[form].upper()}", "model"):
        (tmp_path / name).write_bytes(content)
        np.testing.assert_allclose(onnx_jax.load(tmp_path / name).params["w"], W, 1e-5)
    assert_is_layer(onnx_jax.load(io.StringIO(as_text(form))))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, io.BytesIO])
def test_bytes(kind):
    assert_is_layer(onnx_jax.load(kind(layer().SerializeToString())))


def test_the_model_outlives_its_source(tmp_path):
    data = bytearray(layer().SerializeToString())
    (tmp_path / "m").write_bytes(data)
    models = onnx_jax.load(data), onnx_jax.load(tmp_path / "m")
    data[:] = bytes(len(data))
    with (tmp_path / "m").open("r+b") as file:
        file.write(data)
    for model in models:
        assert_is_layer(model)


def test_an_open_file_stays_open_and_finds_its_data(tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with external_layer(tmp_path).open("rb") as file:
        assert_is_layer(onnx_jax.load(file))
        assert not file.closed


def test_an_open_file_is_read_from_its_position():
    file = io.BytesIO(b"header" + layer().SerializeToString())
    file.seek(len("header"))
    assert_is_layer(onnx_jax.load(file))


def test_a_pipe_and_a_compressed_stream(tmp_path):
    data = layer().SerializeToString()
    assert_is_layer(onnx_jax.load(gzip.open(io.BytesIO(gzip.compress(data)))))  # noqa: SIM115
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[data], daemon=True).start()
    assert_is_layer(onnx_jax.load(tmp_path / "pipe"))


def test_an_archive_member_is_not_taken_for_the_file_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        archive.write(external_layer(tmp_path), "model.onnx")
        with pytest.raises(onnx_jax.ModelError, match="by its path"):
            onnx_jax.load(archive.open("model.onnx"))


def test_a_message_in_pieces_is_merged_as_protobuf_does():
    model = layer()
    [weight] = model.graph.initializer
    stale = onnx.TensorProto(raw_data=bytes(W.nbytes)).SerializeToString()
    tensor = stale + weight.SerializeToString()
    model.graph.ClearField("initializer")

    def field(number, content):  # With a length padded to three bytes.
        size = len(content)
        return (
            bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + content
        )

    data = model.SerializeToString() + field(7, field(5, tensor))
    assert onnx.load_model_from_string(data) == layer()
    assert_is_layer(onnx_jax.load(data))


def test_a_message_is_not_modified():
    model = layer()
    assert_is_layer(onnx_jax.load(model))
    assert model == layer()


def test_ir_with_external_tensors_from_two_folders(tmp_path):
    for folder, weight in (("a", W), ("b", 2 * W)):
        external_layer(tmp_path / folder)
        (tmp_path / folder / "w.bin").write_bytes(weight.tobytes())
    model = ir.from_proto(
        parse("g (float[2, 80] x) => (y) { d = Sub(b, a) y = MatMul(x, d) }", a=W, b=W)
    )
    for name, value in model.graph.initializers.items():
        value.const_value = (
            ir.load(tmp_path / name / "model.onnx").graph.initializers["w"].const_value
        )
    assert_is_layer(pickle.loads(pickle.dumps(onnx_jax.load(model))))
    tensors = [value.const_value for value in model.graph.initializers.values()]
    assert [(type(each), each.name) for each in tensors] == [(ir.ExternalTensor, "w")] * 2


def test_ir_keeps_the_empty_outputs_that_select_training_mode():
    graph = "g (float[4, 3] x) => (float[4, 3] y) { y = BatchNormalization(x, v, v, v, v) }"
    model, x = parse(graph, 9, v=np.ones(3, "f4")), normal(4, 3)
    model.graph.node[0].output.extend([""] * 4)
    by_batch = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) + 1
    assert_same(run(ir.from_proto(model), {"x": x}), [by_batch], 1e-4, 1e-5)


@pytest.mark.parametrize("source", [None, 3, X, onnx.GraphProto()])
def test_anything_else_is_refused(source):
    with pytest.raises(onnx_jax.InputError, match="Pass a path, bytes"):
        onnx_jax.load(source)
