"""A small file that asks for too much is refused at once; a large input is not."""

import json
import sys

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax import ModelError, limits
from tests.helpers import parse
from tests.robustness import capped, greedy
from tests.robustness.files import with_functions

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="caps and measures memory")


@pytest.fixture(scope="module")
def attempts():
    """For each greedy model: the error, the seconds of CPU, and the rise in peak memory."""
    with capped.start("tests.robustness.greedy") as process:
        return {name: rest for name, *rest in map(json.loads, process.stdout)}


@on_linux
@pytest.mark.parametrize("name", greedy.SOURCES)
def test_is_refused_by_a_limit_before_memory_runs_out(attempts, name):
    message, seconds, memory = attempts[name]
    assert "limits." in message
    assert seconds < 10
    assert memory < 2**30


@on_linux
@pytest.mark.parametrize("name", greedy.UNPARSABLE)
def test_deeply_nested_text_overflows_no_stack(attempts, name):
    assert "not an ONNX model" in attempts[name][0]


@on_linux
def test_running_out_of_memory_is_an_error_of_the_call(attempts):
    assert "not enough memory" in attempts["out of memory"][0]


def test_a_failure_in_xla_is_an_error():
    def no_such_kernel(x):
        return jax.ffi.ffi_call("no_such_kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    model = onnx_jax.load(parse("g (float x) => (y) { y = Neg(x) }"), ops={"Neg": no_such_kernel})
    with pytest.raises(onnx_jax.Error, match=r"XLA can't compile or run .*no_such_kernel"):
        model(1.0)


def test_a_negative_size_never_reaches_xla():
    model = onnx_jax.load(parse("g (float[2] x) => (y) { y = Tile(x, times) }", times=[-2]))
    with pytest.raises(ModelError, match=r"node 'y' .*negative"):
        model(np.ones(2))


def nested(depth, node):
    body = "y0 = Neg(x)"
    for n in range(depth):
        body = f"y{n + 1} = " + node.replace("BODY", f"{{ {body} }}").replace("#", str(n))
    return parse(f"g (float x, bool c) => (y{depth}) {{ {body} }}", one=1)


@pytest.mark.parametrize(
    ("node", "deepest", "limit"),
    [
        ("If<then_branch = a () => (y#) BODY, else_branch = b () => (x) {}>(c)", 31, "NESTING"),
        ("Loop<body = a (i#, c#, x#) => (c, y#) BODY>(one, c, x)", limits.LOOP_DEPTH, "LOOP"),
    ],
)
def test_nested_graphs(node, deepest, limit):
    assert onnx_jax.load(nested(deepest, node))(2.0, True) == -2
    with pytest.raises(ModelError, match=f"limits.{limit}_DEPTH"):
        onnx_jax.load(nested(deepest + 1, node))


def test_nested_functions():
    def chain(length):
        steps = (f"F{n + 1} (x) => (y) {{ y = f.F{n}(x) }}" for n in range(length - 1))
        graph = f"g (float x) => (y) {{ y = f.F{length - 1}(x) }}"
        return with_functions(graph, "F0 (x) => (y) { y = Neg(x) }", *steps)

    assert onnx_jax.load(chain(limits.NESTING_DEPTH - 1))(2.0) == -2
    for length in (limits.NESTING_DEPTH, 3000):
        with pytest.raises(ModelError, match="NESTING_DEPTH"):
            onnx_jax.load(chain(length))


def test_a_large_input_may_make_a_large_mask():
    graph = """g (float[N] x) => (y) {
        n = Shape(x) square = Concat<axis=0>(n, n) mask = ConstantOfShape(square) y = Add(mask, x)
    }"""
    x = jax.ShapeDtypeStruct((100_000,), np.float32)
    assert jax.eval_shape(onnx_jax.load(parse(graph)), x).shape == (100_000, 100_000)  # 40 GB.


def test_a_long_signal_is_resized():
    graph = 'g (float[N] x) => (y) { y = Resize<mode="linear">(x, "", scales) }'
    model = onnx_jax.load(parse(graph, scales=np.float32([3])))
    assert jax.eval_shape(model, jax.ShapeDtypeStruct((10**8,), np.float32)).shape == (3 * 10**8,)


def test_a_limit_can_be_changed(monkeypatch):
    model = greedy.doubling_calls(3, "y = Neg(x)")
    assert onnx_jax.load(model)(np.ones((1, 1, 2, 2))).min() == 1
    monkeypatch.setattr(limits, "INLINED_NODES", 10)
    with pytest.raises(ModelError, match="INLINED_NODES is 10"):
        onnx_jax.load(model)


def test_the_docs_state_every_limit(pytestconfig):
    page = (pytestconfig.rootpath / "docs/limits.md").read_text()
    for name in filter(str.isupper, vars(limits)):
        assert f"| `{name}` | {getattr(limits, name):,} |" in page
