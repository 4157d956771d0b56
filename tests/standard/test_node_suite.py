"""The tests that ship in the onnx package, at their own tolerances and with x64 off."""

from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import onnx_jax
from onnx_jax import backend
from tests.helpers import assert_same
from tests.standard.cases import (
    CASES,
    MISSES,
    NUMPY_STREAM,
    assert_passes,
    first_data_set,
    unpacked,
    with_initializers,
)

RANDOM = [name for name, reason in MISSES.items() if reason == NUMPY_STREAM]
DRAWS = 4000


def expected_to_miss(name):
    return pytest.mark.xfail(
        name in MISSES, reason=MISSES.get(name, ""), raises=AssertionError, strict=True
    )


@pytest.mark.parametrize("name", [pytest.param(n, marks=expected_to_miss(n)) for n in CASES])
def test_node(name):
    case = CASES[name]
    prepared = backend.prepare(case.model)
    # With a fresh key, a random node would now and then match by chance.
    options = {"rng": jax.random.key(0)} if name in RANDOM else {}
    for inputs, outputs in unpacked(case.data_sets):
        assert_passes(case, prepared.run(inputs, **options), outputs)


def test_the_suite_is_whole_and_few_cases_are_excused():
    assert not jax.config.jax_enable_x64
    assert MISSES.keys() <= CASES.keys()
    assert len(MISSES) <= 28
    assert len(CASES) - len(MISSES) >= 2200


@pytest.mark.parametrize("name", RANDOM)
def test_random_node_by_its_distribution(name):
    feeds, expected = first_data_set(CASES[name])
    model = onnx_jax.load(with_initializers(CASES[name].model, feeds))
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), DRAWS)
        y, *masks = map(np.asarray, jax.tree.leaves(jax.vmap(lambda key: model(rng=key))(keys)))
    assert [(z.dtype, z.shape[1:]) for z in (y, *masks)] == [(z.dtype, z.shape) for z in expected]

    x, *settings = feeds.values()
    if "dropout" in name:
        chance, kept_value = 1 - settings[0], x / (1 - settings[0])
    else:  # The standard's expansion of Bernoulli is `uniform > x`, the wrong way round.
        chance, kept_value = 1 - x if name.endswith("_expanded") else x, 1
    assert_same(y, np.where(y != 0, kept_value, 0).astype(y.dtype))
    assert all(np.array_equal(mask, y != 0) for mask in masks)
    standard_error = np.sqrt(chance * (1 - chance) / DRAWS)
    assert (np.abs((y != 0).mean(0) - chance) < 5 * standard_error).all()


@pytest.mark.parametrize(
    "case",
    sorted(load_model_tests(kind="simple"), key=lambda c: c.name),
    ids=lambda case: case.name,
)
def test_simple_model(case):
    folder = Path(case.model_dir)
    inputs, outputs = (
        [unpacked(onnx.load_tensor(path)) for path in sorted(folder.glob(f"*/{kind}_*.pb"))]
        for kind in ("input", "output")
    )
    actual = backend.run_model(onnx.load(folder / "model.onnx"), inputs)
    assert_passes(case, actual, outputs)
