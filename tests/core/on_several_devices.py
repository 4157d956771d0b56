"""Run by test_sharding.py, in a process with four devices or in two that have two each."""

import os
from contextlib import nullcontext

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import onnx_jax
from tests.helpers import assert_same, normal, parse

if rank := os.environ.get("RANK"):
    jax.distributed.initialize(
        os.environ["COORDINATOR"], 2, int(rank), coordinator_bind_address=os.environ["COORDINATOR"]
    )

NETWORK = parse(
    """g (float[n, 4, 6, 6] x, int64[n] ids) => (float[n, 4] y) {
        each = Conv<pads = [1, 0, 1, 0], group = 4>(x, own)
        c = Conv<pads = [1, 1, 1, 1]>(each, filters)
        b = BatchNormalization(c, scale, bias, mean, var)
        d = Dropout(b)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
        f = Flatten(p)
        e = Gather(table, ids)
        h = Gemm<transB = 1>(f, dense, e)
        y = Softmax(h)
    }""",
    own=normal(4, 1, 3, 1) / 2,
    filters=normal(8, 4, 3, 3) / 6,
    dense=normal(4, 72) / 9,
    table=normal(12, 4),
    scale=normal(8),
    bias=normal(8, seed=1),
    mean=normal(8, seed=2),
    var=np.ones(8, np.float32),
)
# Each shard has statistics of its own, which differ from those of the whole batch.
INPUTS = normal(8, 4, 6, 6) + np.arange(8, dtype=np.float32).reshape(8, 1, 1, 1) / 4, np.arange(8)


def step(model, params, state, inputs):
    def loss(params):
        y, new_state = model.train(params, state, *inputs, rng=jax.random.key(0))
        return (y**2).sum(), new_state

    return jax.grad(loss, has_aux=True)(params)


@pytest.fixture(scope="module")
def expected():
    model = onnx_jax.load(NETWORK)
    return model(*INPUTS), jax.jit(step)(model, model.params, model.state, INPUTS)


def spread(tree, mesh, *axes):
    def place(x):
        x, sharding = np.asarray(x), NamedSharding(mesh, PartitionSpec(*axes))
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(place, tree)


def assert_shards(actual, expected):
    for got, wanted in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        for shard in got.addressable_shards:
            assert_same(shard.data, np.asarray(wanted)[shard.index], 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("kind", "entered"),
    [(AxisType.Auto, False), (AxisType.Explicit, False), (AxisType.Explicit, True)],
)
def test_sharded_batch_and_weights(expected, kind, entered):
    model, mesh = onnx_jax.load(NETWORK), jax.make_mesh((4,), ("data",), axis_types=(kind,))
    inputs, params = spread((INPUTS, model.params), mesh, "data")
    state = spread(model.state, mesh)
    with jax.set_mesh(mesh) if entered else nullcontext():
        y = model(*inputs)
        assert y.addressable_shards[0].data.shape == (2, 4)
        assert_shards([y, model.with_params(params)(*inputs)], [expected[0]] * 2)
        gradients, new_state = jax.jit(step)(model, params, state, inputs)
        assert_shards((gradients, new_state), expected[1])
        assert jax.tree.map(jax.typeof, new_state) == jax.tree.map(jax.typeof, state)
        assert_shards(model.train(params, state, *inputs, rng=jax.random.key(0))[1], expected[1][1])
    assert_same(model(*INPUTS), expected[0])


def test_shard_map(expected):
    model, mesh, rows = (
        onnx_jax.load(NETWORK),
        jax.make_mesh((4,), ("data",)),
        PartitionSpec("data"),
    )
    mapped = jax.shard_map(model, mesh=mesh, in_specs=rows, out_specs=rows)
    assert_shards(jax.jit(mapped)(*spread(INPUTS, mesh, "data")), expected[0])

    def gradient(apply, inputs):
        return jax.jit(jax.grad(lambda params: (apply(params, *inputs) ** 2).sum()))(model.params)

    specs = {"in_specs": (PartitionSpec(), rows, rows), "out_specs": rows}
    with jax.set_mesh(mesh):
        actual = gradient(jax.shard_map(model.apply, **specs), spread(INPUTS, mesh, "data"))
    assert_shards(actual, gradient(model.apply, INPUTS))
