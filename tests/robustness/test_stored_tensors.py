"""Every element type, in every way that a file can hold it."""

import jax
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_jax
from onnx_jax.files.model_file import read
from tests.helpers import assert_matches_onnx_runtime, assert_same, normal, parse, run
from tests.robustness.files import W, externalized, layer, returning, sparse

NUMERIC = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


@pytest.mark.parametrize("element_type", NUMERIC, ids=TensorProto.DataType.Name)
def test_every_element_type(tmp_path, element_type):
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    for shape in [(), (0, 2), (3,), (3, 6001)]:  # Odd counts leave half a byte of the packed types.
        whole = np.random.default_rng(0).integers(-(2**40), 2**40, shape)
        small = whole % 2 + (dtype.kind != "b")  # Every float type holds 1 and 2.
        values = np.asarray(whole if "int" in dtype.name else small).astype(dtype)
        raw, external = numpy_helper.from_array(values, "t"), numpy_helper.from_array(values, "t")
        typed = helper.make_tensor("t", element_type, shape, values.ravel())
        (tmp_path / "data").write_bytes(externalized(external, location="data"))
        for tensor in (raw, typed, external):
            (tmp_path / "m").write_bytes(returning(tensor).SerializeToString())
            [stored] = read(tmp_path / "m")[1].values()
            assert (stored.dtype, stored.shape) == (dtype, shape)
            np.testing.assert_array_equal(
                np.asarray(stored).astype(complex), values.astype(complex)
            )


def test_strings_keep_every_character():
    words = np.array([["", "é\0"], ["模型", " a "]], object)
    tensor = TensorProto(name="t", data_type=TensorProto.STRING, dims=words.shape)
    tensor.string_data.extend(word.encode() for word in words.flat)
    assert_same(run(returning(tensor), {}), [words])


def test_any_byte_but_zero_is_true():
    model = parse("g (bool[3] x) => (y) { y = Xor(x, t) }")
    model.graph.initializer.add(
        name="t", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\0\2\xff"
    )
    assert onnx_jax.load(model)(np.ones(3, bool)).tolist() == [True, False, False]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, t) }")
    model.graph.sparse_initializer.append(sparse(np.float32([5, 7]), indices, (2, 3)))
    assert_matches_onnx_runtime(model, {"x": normal(2, 3)})


def test_sparse_constants_of_strings_and_of_nothing():
    words, nothing = (
        sparse(np.array(["a"], object), [1], (2,)),
        sparse(W[0, :0], np.int64([]), (2,)),
    )
    model = parse("g () => (y, z) { y = Constant() z = Constant() }")
    for node, tensor in zip(model.graph.node, (words, nothing)):
        node.attribute.append(helper.make_attribute("sparse_value", tensor))
    assert_same(run(model, {}), [np.array(["", "a"], object), np.zeros(2, "f4")])


def test_a_large_initializer_goes_to_the_cpu_with_no_copy(tmp_path, monkeypatch):
    onnx.save(layer(), tmp_path / "m.onnx")
    shared, put = [], jax.device_put

    def watched_put(array):
        placed = put(array, jax.devices("cpu")[0])
        if isinstance(array, np.ndarray):
            shared.append(placed.unsafe_buffer_pointer() == array.ctypes.data)
        return placed

    monkeypatch.setattr(jax, "device_put", watched_put)
    onnx_jax.load(tmp_path / "m.onnx")
    assert shared == [True]
