"""External data: where it may be, and where it may not."""

import os
import pickle

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_jax
from onnx_jax import InputError, ModelError
from tests.robustness.files import W, assert_is_layer, external_layer, with_functions


@pytest.fixture
def outside(tmp_path):
    """A file that would do as the data, were it in the model's folder."""
    (tmp_path / "private.bin").write_bytes(W.tobytes())
    return tmp_path / "private.bin"


@pytest.mark.parametrize("length", [{}, {"length": W.nbytes}])
def test_at_an_odd_offset_in_a_subfolder(tmp_path, length):
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data/é.bin").write_bytes(b"odd" + W.tobytes() + b"more")
    assert_is_layer(onnx_jax.load(external_layer(tmp_path, "./my data/é.bin", offset=3, **length)))


def test_in_attributes_subgraphs_and_functions_and_then_no_longer_needed(tmp_path):
    model = with_functions(
        """g (bool c) => (y) {
            y = If(c) <
                then_branch = a () => (p) <float[2] w = {1, 2}> { p = f.Plus(w) },
                else_branch = b () => (q) <int64[1] n = {2}> {
                    q = ConstantOfShape<value = float[1] {7}>(n)
                }>
        }""",
        "Plus (x) => (y) { k = Constant<value = float[2] {10, 20}>() y = Add(x, k) }",
    )
    for tensor in onnx.external_data_helper._get_all_tensors(model):
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    options = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert (tmp_path / "data").stat().st_size >= 28
    loaded = onnx_jax.load(tmp_path / "m.onnx")
    (tmp_path / "data").unlink()
    loaded.save(tmp_path / "saved.onnx")
    for each in (
        loaded,
        pickle.loads(pickle.dumps(loaded)),
        onnx_jax.load(tmp_path / "saved.onnx"),
    ):
        np.testing.assert_array_equal([each(True), each(False)], [[11, 22], [7, 7]])


@pytest.mark.parametrize(
    ("entries", "size", "cause"),
    [
        ({}, None, "'w.bin' is missing"),
        ({}, 100, "'w.bin' is too short: it has 100 bytes"),
        ({"offset": 1}, W.nbytes, "too short"),
        ({"offset": -4}, W.nbytes, "from byte -4"),
        ({"offset": "many"}, W.nbytes, "'many'"),
        ({"length": 8}, W.nbytes, "doesn't match its shape"),
        ({"length": 2**50}, W.nbytes, "too short"),
        ({"location": ""}, W.nbytes, "no location"),
        ({"location": "w\0.bin"}, W.nbytes, "null"),
    ],
)
def test_missing_or_short(tmp_path, entries, size, cause):
    if size:
        (tmp_path / "w.bin").write_bytes(bytes(size))
    with pytest.raises(ModelError, match=f"tensor 'w' .*{cause}"):
        onnx_jax.load(external_layer(tmp_path, **entries))


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "w.bin")
    with pytest.raises(ModelError, match="missing"):
        onnx_jax.load(external_layer(tmp_path))


@pytest.mark.parametrize(
    "location", ["../private.bin", "a/../../private.bin", "..\\private.bin", None]
)
def test_a_path_out_of_the_folder(tmp_path, outside, location):
    path = external_layer(tmp_path / "model", location or outside)
    for source in (path, ir.load(path)):
        with pytest.raises(ModelError, match="outside the model's folder"):
            onnx_jax.load(source)


def test_a_link_out_of_the_folder(tmp_path, outside):
    folder = tmp_path / "priv"  # The start of the outside file's name.
    folder.mkdir()
    (folder / "file").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("file", "up/private.bin"):
        with pytest.raises(ModelError, match="links outside the model's folder"):
            onnx_jax.load(external_layer(folder, location))


def test_links_that_stay_inside_and_a_linked_folder(tmp_path):
    external_layer(tmp_path / "real")
    (tmp_path / "real/v2.bin").write_bytes(W.tobytes())
    (tmp_path / "real/w.bin").symlink_to("v2.bin")
    (tmp_path / "latest").symlink_to("real")
    assert_is_layer(onnx_jax.load(tmp_path / "latest/model.onnx"))


def test_a_model_with_no_path_reads_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    data = external_layer(tmp_path).read_bytes()
    for source in (data, onnx.load_model_from_string(data)):
        with pytest.raises(ModelError, match="Load the model by its path"):
            onnx_jax.load(source)


def cached(cache, location="w.bin", blob="models--me--net/blobs/data"):
    """A Hugging Face cache whose model has its data in `blob`. Returns the snapshot's folder."""
    repository = cache / "models--me--net"
    external_layer(repository / "blobs", location)
    (cache / blob).parent.mkdir(parents=True, exist_ok=True)
    (cache / blob).write_bytes(W.tobytes())
    if not (repository / "blobs/data").exists():
        (repository / "blobs/data").symlink_to(f"../../{blob}")
    folder = repository / "snapshots/abc123/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/model.onnx")
    (folder / "w.bin").symlink_to("../../../blobs/data")
    return folder


@pytest.mark.parametrize("blob", ["models--me--net/blobs/data", "blobs/9f/shared"])
def test_a_hugging_face_cache(tmp_path, blob):
    assert_is_layer(onnx_jax.load(cached(tmp_path, blob=blob) / "model.onnx"))


@pytest.mark.parametrize("blob", ["token", "models--other--net/blobs/data"])
def test_a_look_alike_cache_that_links_elsewhere(tmp_path, blob):
    with pytest.raises(ModelError, match="links outside"):
        onnx_jax.load(cached(tmp_path, blob=blob) / "model.onnx")


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Stands in for the Hub, and lists what is asked of it."""
    asked = []

    def download(repository, file, revision):
        asked.append((repository, file, revision))
        return str(tmp_path / "models--me--net/snapshots/abc123" / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return asked


def test_a_hub_name_fetches_data_of_the_same_revision(tmp_path, requests):
    cached(tmp_path)
    assert_is_layer(onnx_jax.load("hf://me/net/onnx/model.onnx"))
    assert requests == [("me/net", "onnx/model.onnx", None), ("me/net", "onnx/w.bin", "abc123")]


@pytest.mark.parametrize("location", ["../../../../other/net/resolve/main/w", "/w.bin", "..\\w"])
def test_a_hub_model_fetches_nothing_outside_its_repository(tmp_path, requests, location):
    cached(tmp_path, location)
    with pytest.raises(ModelError, match="outside"):
        onnx_jax.load("hf://me/net/onnx/model.onnx")
    assert len(requests) == 1


@pytest.mark.parametrize("name", ["hf://me/net", "hf://me//m.onnx", "hf://me/net/../m.onnx"])
def test_a_malformed_hub_name(requests, name):
    with pytest.raises(InputError, match="hf://owner/repo/path"):
        onnx_jax.load(name)
    assert not requests
