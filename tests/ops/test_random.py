"""Random operators can't match another runtime's stream, so their distributions are tested."""

import jax
import numpy as np
import pytest
from scipy import stats

import onnx_jax
from tests.helpers import node_model, normal, parse, run

KEY = jax.random.key(0)
COUNT = 20_000
FLOATS = {1: np.float32, 10: np.float16, 11: np.float64}


def drawn(op_type, inputs=(), **options):
    """Under an outer jit with x64 off, where some of JAX's samplers can't be lowered."""
    model, feeds = node_model(op_type, inputs, **options)
    return jax.jit(onnx_jax.load(model))(feeds, rng=None if "seed" in options else KEY)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "attributes", "law"),
    [
        ("RandomNormal", {"mean": 2.0, "scale": 3.0}, stats.norm(2, 3)),
        ("RandomUniform", {"low": -1.0, "high": 3.0, "seed": 7.0}, stats.uniform(-1, 4)),
    ],
)
def test_distribution(name, attributes, law, dtype):
    samples = drawn(name, shape=[COUNT], dtype=dtype, **attributes)
    assert stats.kstest(np.asarray(samples, float), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", ["RandomNormalLike", "RandomUniformLike"])
def test_like_takes_shape_and_type(name):
    [same] = run(*node_model(name, [np.zeros((2, 0, 3), np.float16)], seed=1.0))
    [other] = run(*node_model(name, [np.array(5)], dtype=11, seed=1.0))
    assert (same.shape, same.dtype, other.shape, other.dtype) == ((2, 0, 3), "float16", (), "f8")
    with pytest.raises(onnx_jax.ModelError, match="draws floats, not int64"):
        run(*node_model(name, [np.array(5)], seed=1.0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bernoulli(dtype):
    p = np.array([0, 0.2, 0.9, 1], dtype)
    samples = np.asarray(drawn("Bernoulli", [np.tile(p, (COUNT, 1))], dtype=9))
    assert samples.dtype == bool and not samples[:, 0].any() and samples[:, 3].all()
    np.testing.assert_allclose(samples.mean(0), p, atol=0.01)


def test_multinomial():
    p = np.array([[0, 0.1, 0.9, 0], [0.25, 0, 0.25, 0.5]])
    logits = np.where(p > 0, np.log(p + 1e-30) + 500, -np.inf).astype(np.float32)
    samples = drawn("Multinomial", [logits], sample_size=COUNT, dtype=7)
    shares = np.array([np.bincount(row, minlength=4) for row in np.asarray(samples)]) / COUNT
    np.testing.assert_allclose(shares, p, atol=0.01)
    assert not shares[p == 0].any()


@pytest.mark.parametrize(
    ("opset", "extra", "attributes", "mask_type"),
    [
        (22, [np.float32(0.25), np.array(True)], {}, bool),
        (6, [], {"ratio": 0.25, "is_test": 0}, np.float32),
    ],
)
def test_active_dropout(opset, extra, attributes, mask_type):
    x = normal(COUNT)
    y, mask = drawn("Dropout", [x, *extra], opset=opset, outputs=2, **attributes)
    assert mask.dtype == mask_type and abs(np.mean(mask) - 0.75) < 0.01
    np.testing.assert_allclose(y, x * np.asarray(mask) / 0.75, rtol=1e-6)


@pytest.mark.parametrize(
    ("opset", "extra", "attributes"),
    [
        (6, [], {"is_test": 1}),
        (7, [], {}),
        (10, [], {}),
        (13, [np.float32(0.5), np.array(False)], {}),
    ],
)
def test_inactive_dropout_needs_no_key(opset, extra, attributes):
    y, mask = run(*node_model("Dropout", [normal(5), *extra], opset=opset, outputs=2, **attributes))
    np.testing.assert_array_equal(y, normal(5))
    assert mask.all()


def test_dropout_whose_mode_is_traced():
    y = drawn("Dropout", [normal(50), np.float32(0.5), np.array(False)])
    np.testing.assert_array_equal(y, normal(50))


def test_rng_comes_before_seed_and_one_of_them_is_needed():
    seeded = onnx_jax.load(node_model("RandomNormal", [], shape=[4], seed=3.0)[0])
    np.testing.assert_array_equal(seeded(), seeded())
    np.testing.assert_array_equal(seeded(rng=KEY), seeded(rng=jax.random.PRNGKey(0)))
    assert len({float(seeded(rng=key)[0]) for key in (None, KEY, jax.random.key(1))}) == 3
    with pytest.raises(onnx_jax.InputError, match=r"RandomNormal.*rng=jax.random.key\(0\)"):
        onnx_jax.load(node_model("RandomNormal", [], shape=[4])[0])()


def test_each_node_iteration_and_mapped_key_draws_anew():
    model = parse("""g () => (float[3, 2] a, float[3, 2] b) {
        n = Constant<value_int = 3>()
        a, b = Loop(n, "") <body = body (int64 i, bool c) => (bool c, float[2] u, float[2] v) {
            u = RandomUniform<shape = [2]>()
            v = RandomUniform<shape = [2]>()
        }>
    }""")
    results = jax.vmap(onnx_jax.load(model))(rng=jax.random.split(KEY, 2))
    assert len(np.unique(np.array(tuple(results)))) == 24
