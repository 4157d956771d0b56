"""Threads, many calls, many loads, and models that are large beside the machine's memory."""

import gc
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import onnx
import pytest

import onnx_jax
from onnx_jax.tracing.weights import Weights
from tests.helpers import normal, parse
from tests.robustness import capped
from tests.robustness.files import externalized

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="measures memory")
TABLE, WEIGHT = normal(7, 512), normal(512, 512)
MB = 2**20


def embedding():
    """It has 64-bit values, shape arithmetic, a prepared weight and a checked index."""
    graph = """g (int64[N] ids) => (y) {
        rows = Gather(table, ids) a = Gemm<transB=1>(rows, w)
        n = Size(ids) scale = Cast<to=1>(n) y = Mul(a, scale)
    }"""
    return parse(graph, table=TABLE, w=WEIGHT)


@pytest.fixture
def path(tmp_path):
    onnx.save(embedding(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def in_a_service(task, path):
    with capped.start("tests.robustness.service", task, path) as process:
        return json.load(process.stdout)


def test_eight_threads_with_mixed_shapes_on_a_fresh_model():
    model, together = onnx_jax.load(embedding()), threading.Barrier(8)

    def serve(seed):
        rng, call = np.random.default_rng(seed), jax.jit(model) if seed % 4 == 0 else model
        together.wait()
        for _ in range(40):
            ids = rng.integers(0, 7, rng.integers(1, 5))
            with jax.enable_x64(seed % 4 == 1):
                np.testing.assert_allclose(call(ids), TABLE[ids] @ WEIGHT.T * len(ids), 1e-4, 1e-3)
            if seed == 7:  # One caller's fault must reach no other.
                with pytest.raises(onnx_jax.InputError, match="got 99"):
                    model(np.full_like(ids, 99))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))


@on_linux
def test_memory_is_flat_over_10_000_calls(path):
    assert in_a_service("calls", path) < 4 * MB  # The results alone would be 40 MB.


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_dropped_model_leaves_no_array_or_program(monkeypatch, platform):
    monkeypatch.setattr(Weights, "platform", platform)  # A GPU's program has weights built in.

    def census():
        gc.collect()
        return len(jax.live_arrays()), len(jax.devices()[0].client.live_executables())

    onnx_jax.load(embedding())(np.arange(3))
    before = census()
    model = onnx_jax.load(embedding())
    model(np.arange(3))
    assert np.greater(census(), before).all()
    del model
    assert np.less_equal(census(), before).all()


@on_linux
@pytest.mark.large
def test_memory_is_flat_over_200_loads(path):
    assert in_a_service("reloads", path) < 20 * MB  # The weights alone would be 200 MB.


def test_no_global_setting_changes(path):
    assert in_a_service("settings", path) == []


def test_a_second_process_compiles_nothing(path):
    assert in_a_service("compiled", path) > 0
    assert in_a_service("compiled", path) == 0


def deep_model(folder, layers, width, *, external):
    """Layers that each take the mean of their input. Returns the path and the weights' bytes."""
    steps = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(layers))
    model = parse(f"g (float[1, {width}] x0) => (x{layers}) {{ {steps} }}")
    weight = np.full((width, width), 1 / width, "f4")
    with (folder / "data").open("wb") as file:
        for n in range(layers):
            tensor = onnx.numpy_helper.from_array(weight, f"w{n}")
            if external:
                file.write(externalized(tensor, location="data", offset=file.tell()))
            model.graph.initializer.append(tensor)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx", layers * weight.nbytes


@on_linux
def test_inline_weights_are_held_once(tmp_path):
    path, size = deep_model(tmp_path, 12, 2048, external=False)
    mean, memory = in_a_service("peak", path)
    assert mean == pytest.approx(1)
    assert memory < 1.3 * size


@on_linux
@pytest.mark.large
def test_a_model_above_2_gb_runs_in_less_than_one_and_a_half_times_its_weights(tmp_path):
    path, size = deep_model(tmp_path, 36, 4096, external=True)
    mean, memory = in_a_service("peak", path)
    (tmp_path / "data").unlink()
    assert mean == pytest.approx(1)
    assert 2**31 < size < memory < 1.5 * size
