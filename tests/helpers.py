"""Builds small models, and runs them in ONNX Runtime for expected values."""

from contextlib import contextmanager

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import onnx_jax


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def seeds(quick, thorough):
    """Those past the first few run only with `-m large`."""
    return [s if s < quick else pytest.param(s, marks=pytest.mark.large) for s in range(thorough)]


def parse(graph, opset=21, domains=None, **initializers):
    """A model from a graph (and functions) in ONNX's text syntax, and arrays as initializers."""
    imports = ", ".join(f'"{k}": {v}' for k, v in ({"": opset} | (domains or {})).items())
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {graph}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()
    )
    return model


def node_model(op_type, inputs, *, opset=21, domain="", outputs=1, stored=(), **attributes):
    """A one-node model and its feeds. None skips an input; `stored` positions are initializers."""
    arrays = {f"x{at}": np.asarray(x) for at, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    results = [f"y{at}" for at in range(outputs)]
    constants = {name: arrays.pop(name) for name in (f"x{at}" for at in stored) if name in arrays}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    imports = [helper.make_opsetid(*pair) for pair in {"": 21, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), arrays


def onnx_runtime(model, feeds):
    """The outputs of a model, or of a path, with ONNX Runtime's own rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def run(model, feeds, **options):
    """Our outputs as a list, in the declared types."""
    with jax.enable_x64(True):
        result = onnx_jax.load(model, **options)(feeds)
    return list(result) if isinstance(result, tuple) else [result]


@contextmanager
def compilations():
    seen = []

    def listen(event, seconds, **_):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    """Equal in structure, shape and type. Floats are close and all else is exact."""
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected):
            assert_same(got, wanted, rtol, atol)
    elif expected is None or isinstance(expected, dict):
        assert actual == expected
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if jax.numpy.issubdtype(expected.dtype, jax.numpy.inexact):
            wide = complex if expected.dtype.kind == "c" else float
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def assert_matches_onnx_runtime(model, feeds, rtol=1e-4, atol=1e-5, **options):
    assert_same(run(model, feeds, **options), onnx_runtime(model, feeds), rtol, atol)
