import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_jax
from onnx_jax.files import saving
from tests.helpers import assert_same, normal, onnx_runtime, parse

FEEDS = {"x": normal(3, 40)}


def everywhere():
    """A model with tensors in each place that a file has for them."""
    model = parse(
        """g (float[n, 40] x) => (float[n, 40] y) {
            twin = Identity(bias)
            same = Identity(bias)
            a = Gemm(x, dense, bias)
            b = Gemm(a, node, twin)
            c = Gemm(b, sparse, same)
            d = If(yes) <
                then_branch = t () => (float[n, 40] r) { r = MatMul(c, inner) },
                else_branch = e () => (float[n, 40] s) { s = Neg(c) }>
            e = local.Shift(d)
            size = Shape(e)
            ones = ConstantOfShape<value = float[1] {1}>(size)
            y = Add(e, ones)
        }
        <domain: "local", opset_import: ["": 21]> Shift (p) => (q) { q = Add(p, k) }""",
        domains={"local": 1},
        dense=normal(40, 40) / 6,
        bias=normal(40),
        yes=True,
    )

    def tensor(name, *shape):
        return numpy_helper.from_array(normal(*shape, seed=len(name)) / 6, name)

    graph = model.graph
    graph.node[5].attribute[0].g.initializer.append(tensor("inner", 40, 40))
    graph.node[8].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32([1])))
    graph.node.insert(0, helper.make_node("Constant", [], ["node"], value=tensor("node", 40, 40)))
    model.functions[0].node.insert(
        0, helper.make_node("Constant", [], ["k"], value=tensor("k", 40))
    )
    positions = numpy_helper.from_array(np.arange(40) * 41)
    graph.sparse_initializer.append(
        helper.make_sparse_tensor(tensor("sparse", 40), positions, [40, 40])
    )
    model.doc_string, graph.initializer[0].doc_string = "A model.", "A weight."
    helper.set_model_props(model, {"licence": "Apache-2.0"})
    return model


def tuned(model):
    names = ["dense", "node", "inner", "sparse", "twin"]
    return model.with_params({name: 0.01 - model.params[name] for name in names})


def assert_holds(path, model):
    onnx.checker.check_model(path)
    assert_same(onnx_runtime(path, FEEDS), [model(FEEDS)], 1e-4, 1e-5)
    assert_same(jax.tree.leaves(onnx_jax.load(path).params), jax.tree.leaves(model.params), 0, 0)


@pytest.fixture(params=["inline", "external"])
def path(request, tmp_path, monkeypatch):
    """A saved model, in a process whose limit on a message is or isn't below its size."""
    if request.param == "external":
        monkeypatch.setattr(saving, "LARGEST_MESSAGE", 1000)
    onnx_jax.load(everywhere()).save(tmp_path / "model.onnx")
    assert len(os.listdir(tmp_path)) == 1 + (request.param == "external")
    return tmp_path / "model.onnx"


def test_an_unchanged_model_is_saved_as_it_was(tmp_path):
    onnx_jax.load(everywhere()).save(tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == everywhere()


def test_saving_over_the_loaded_file(path):
    path.chmod(0o640)
    count, model = len(os.listdir(path.parent)), tuned(onnx_jax.load(path))
    model.save(path)
    assert_holds(path, model)
    saved = onnx.load(path)
    assert [node.output[0] for node in saved.graph.node if node.op_type == "Identity"] == ["same"]
    assert saved.graph.initializer[0].doc_string and saved.metadata_props[0].key == "licence"
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o640] * count


def test_an_identity_keeps_its_value_when_its_source_changes(tmp_path):
    model = onnx_jax.load(everywhere()).with_params({"bias": np.ones(40)})
    model.save(tmp_path / "model.onnx")
    assert_holds(tmp_path / "model.onnx", model)


def test_external_tensors_of_every_kind_move_with_the_model(tmp_path):
    (source := tmp_path / "source").mkdir()
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(everywhere(), source / "model.onnx", **options)
    model = tuned(onnx_jax.load(source / "model.onnx"))
    for file in source.iterdir():
        file.unlink()
    pickle.loads(pickle.dumps(model)).save(tmp_path / "model.onnx")
    assert_holds(tmp_path / "model.onnx", model)


def test_a_renamed_model_keeps_its_data(path):
    model, kept = onnx_jax.load(path), path.rename(path.with_name("kept.onnx"))
    for _ in range(2):
        tuned(model).save(path)
    assert_holds(kept, model)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_save_leaves_the_folder_as_it_was(path, step, monkeypatch):
    def fail(*arguments):
        raise OSError("No space left on device")

    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match="No space"):
        tuned(onnx_jax.load(path)).save(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.large
def test_a_killed_save_leaves_the_old_model_whole(path):
    script = f"""if True:
        import os, jax, onnx_jax
        model = jax.tree.map(lambda w: -w, onnx_jax.load({str(path)!r}))
        onnx_jax.files.saving.LARGEST_MESSAGE = {saving.LARGEST_MESSAGE}
        os.replace = lambda *paths: os._exit(9)
        model.save({str(path)!r})"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert_holds(path, onnx_jax.load(everywhere()))


def test_a_cut_and_bound_model_saves_the_whole_graph_with_its_defaults(tmp_path):
    graph = "g (float[2] x, float[2] b) => (float[2] y) { h = Mul(x, w) s = Add(h, b) y = Neg(s) }"
    model = onnx_jax.load(parse(graph, w=normal(2), b=normal(2)), outputs=["s"])
    model.bind(b=[1, 2]).with_params({"w": [3, 4]}).save(tmp_path / "model.json")
    assert onnx_jax.load(onnx.load(tmp_path / "model.json"))([1, 1]).tolist() == [-4, -6]


def test_traced_weights_cannot_be_saved(tmp_path):
    with pytest.raises(onnx_jax.InputError, match="traced"):
        jax.jit(lambda model: model.save(tmp_path / "model.onnx"))(onnx_jax.load(everywhere()))


@pytest.mark.large
def test_past_two_gigabytes(tmp_path):
    rows, columns, path = 2**19 + 1, 1024, tmp_path / "model.onnx"
    proto = parse("g (int64[1] i) => (float[1, 1024] y) { y = Gather(table, i) }")
    table = proto.graph.initializer.add(name="table", data_type=1, dims=[rows, columns])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    with (tmp_path / "table").open("wb") as file:
        file.seek(4 * (rows - 1) * columns)
        file.write(normal(1, columns).tobytes())
    onnx.save(proto, path)
    onnx_jax.load(path).save(path)
    (tmp_path / "table").unlink()
    onnx.checker.check_model(path)
    assert_same(onnx_runtime(path, {"i": np.array([-1])}), [normal(1, columns)])
