"""SmolLM2 generates the text that ONNX Runtime does, from each form of its file."""

import re
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

import onnx_jax
from benchmarks.tokens import PAST, PRESENT, in_jax, in_onnxruntime
from models.zoo import ZOO

pytestmark = pytest.mark.large

TOKENS = 32
# ONNX Runtime rounds the activations of smollm2_int4 to 8 bits. This has the same weights, but
# tells it not to.
EXACT = {"smollm2_int4": "smollm2_int4_exact"}


@pytest.fixture(scope="module", params=["smollm2", "smollm2_gqa", "smollm2_int4"])
def loaded(request):
    entry = ZOO[request.param]
    session = onnxruntime.InferenceSession(ZOO[EXACT.get(entry.name, entry.name)].fetch())
    yield entry, onnx_jax.load(entry.fetch()), session
    jax.clear_caches()


def test_a_prompt_and_a_step_with_a_growing_cache(loaded):
    entry, model, session = loaded
    inputs = entry.inputs(2, 7)
    names = ["logits", *PRESENT]
    for length in (8, 9):
        actual, expected = model(inputs), session.run(names, inputs)
        for name, theirs in zip(names, expected):
            tolerance = 1e-4 * np.abs(theirs).max()
            np.testing.assert_allclose(actual[name], theirs, 0, tolerance, strict=True)
        inputs |= dict(zip(PAST, expected[1:]))
        inputs["input_ids"] = expected[0][:, -1:].argmax(-1)
        inputs["attention_mask"] = np.ones((2, length), np.int64)
        if "position_ids" in inputs:
            inputs["position_ids"] = np.full((2, 1), length - 1)


def test_greedy_tokens_from_one_program(loaded):
    entry, model, session = loaded
    in_place = "position_ids" not in entry.inputs()
    expected = in_onnxruntime(session, TOKENS, in_place)()
    assert len(set(expected)) > TOKENS // 2
    np.testing.assert_array_equal(in_jax(model, TOKENS, in_place)(), expected)


def test_the_example_in_the_docs_gives_the_same_tokens():
    page = Path(__file__).parents[2] / "docs" / "language-models.md"
    [code] = re.findall(r"```python large\n(.*?)```", page.read_text(), re.DOTALL)
    example = {}
    exec(code, example)
    generated = example["tokens"][len(example["prompt"]) : example["length"]]
    session = onnxruntime.InferenceSession(ZOO["smollm2_int4_exact"].fetch())
    assert len(generated) > 20
    np.testing.assert_array_equal(generated, in_onnxruntime(session, len(generated), True)())


def test_weights_stay_quantised_in_memory():
    def held():
        return sum(array.nbytes for array in jax.live_arrays())

    entry, before = ZOO["smollm2_int4"], held()
    model = onnx_jax.load(entry.fetch())
    for length in (1, 20):
        model(entry.inputs(1, length))
    assert held() - before < 1.4 * 135e6  # Bytes for each weight, of which float32 takes 4.
