"""SmolLM2-135M-Instruct with a key-value cache. Each folder also holds the tokenizer."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from models.zoo.entry import Entry, Inputs
from models.zoo.exporting import BATCH_AND_SEQUENCE, export, pretrained

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, KEY_HEADS, HEAD_SIZE = 30, 3, 64
CACHES = [f"{layer}.{part}" for part in ("key", "value") for layer in range(LAYERS)]
# "Tell me a long story about a lighthouse.", in the model's chat template.
PROMPT = [1, 4093, 198, 31530, 549, 253, 986, 1977, 563, 253, 33059, 30, 2, 198, 1, 520, 9531, 198]


def prompt(
    rng: np.random.Generator, batch: int, length: int, *, positions: bool, past: int = 0
) -> Inputs:
    """The prompt, cut or repeated to `length`. Rows after the first hold random words."""
    ids = rng.integers(200, 8000, (batch, length))
    ids[0] = np.resize(PROMPT, length)
    inputs = {"input_ids": ids, "attention_mask": np.ones((batch, past + length), np.int64)}
    if positions:
        inputs["position_ids"] = np.tile(past + np.arange(length), (batch, 1))
    cache = np.zeros((batch, KEY_HEADS, past, HEAD_SIZE), np.float32)
    return inputs | {f"past_key_values.{name}": cache for name in CACHES}


def in_plain_operators(path: Path) -> None:
    import torch
    from transformers import AutoTokenizer, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = pretrained("LlamaForCausalLM", REPOSITORY)().float()

        def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            ids, mask, positions, *past = tensors
            cache = DynamicCache(zip(past[:LAYERS], past[LAYERS:]))
            logits = self.model(ids, mask, positions, cache).logits
            keys, values = zip(*((layer.keys, layer.values) for layer in cache.layers))
            return logits, *keys, *values

    inputs = {
        "input_ids": BATCH_AND_SEQUENCE,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": BATCH_AND_SEQUENCE,
    } | {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in CACHES}
    outputs = {"logits": BATCH_AND_SEQUENCE} | {
        f"present.{name}": {0: "batch", 2: "total"} for name in CACHES
    }
    export(Step().eval(), partial(prompt, positions=True, past=5), inputs, outputs, path)
    AutoTokenizer.from_pretrained(REPOSITORY).save_pretrained(path.parent)


def built(name: str, precision: str, *options: str) -> Entry:
    """The GroupQueryAttention form, from the model builder of onnxruntime-genai."""

    def recipe(path: Path) -> None:
        from huggingface_hub import snapshot_download

        source = snapshot_download(REPOSITORY, allow_patterns=["*.json", "model.safetensors"])
        with tempfile.TemporaryDirectory() as scratch:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
            folders = ["-i", source, "-o", str(path.parent), "-c", scratch]
            target = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false", *options]
            subprocess.run([*builder, *folders, *target], check=True)

    return Entry(
        name, recipe, partial(prompt, positions=False), has_length=True, original="smollm2"
    )


ENTRIES = [
    Entry("smollm2", in_plain_operators, partial(prompt, positions=True), has_length=True),
    built("smollm2_gqa", "fp32"),
    # By default the builder lets a runtime round the activations of MatMulNBits to 8 bits.
    built("smollm2_int4", "int4"),
    built("smollm2_int4_exact", "int4", "accuracy_level=1"),
]
