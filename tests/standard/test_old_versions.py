"""Random nodes at random opsets, beside ONNX Runtime. The node suite barely touches old ones."""

import zlib

import pytest

from tests.helpers import assert_matches_onnx_runtime, node_model
from tests.standard.draws import DRAWS, Dice


def check(family, seed):
    draw, oldest = DRAWS[family]
    dice = Dice([zlib.crc32(family.encode()), seed], oldest)
    name, inputs, attributes = draw(dice)
    # An initializer is known while tracing, which takes other paths than an input does.
    stored = [position for position in range(len(inputs)) if dice.flag()]
    model, feeds = node_model(name, inputs, opset=dice.opset, stored=stored, **attributes)
    try:
        assert_matches_onnx_runtime(model, feeds)
    except Exception as error:
        error.add_note(f"Seed {seed}: {name}-{dice.opset} {attributes}, {stored=}, {inputs=}")
        raise


@pytest.mark.parametrize("family", DRAWS)
def test_a_few_draws(family):
    for seed in range(24 if family in ("Slice", "Pad", "Reduce", "Arithmetic") else 8):
        check(family, seed)


@pytest.mark.large
@pytest.mark.parametrize("family", DRAWS)
def test_many_draws(family):
    for seed in range(100, 250):
        check(family, seed)
