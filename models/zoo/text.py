"""Text encoders."""

from typing import Any

from models.zoo.entry import Entry, published
from models.zoo.exporting import (
    BATCH,
    BATCH_AND_SEQUENCE,
    Network,
    exported,
    positional,
    pretrained,
    untrained,
)
from models.zoo.samples import wordpieces

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], BATCH_AND_SEQUENCE)


def minilm_network() -> Any:
    """The PyTorch original of the published file."""
    network = pretrained("BertModel", "sentence-transformers/all-MiniLM-L6-v2")()
    return positional(network, list(TOKENS), ["last_hidden_state"])


def encoder(name: str, network: Network, **options: bool) -> Entry:
    outputs = {"last_hidden_state": BATCH_AND_SEQUENCE, "pooler_output": BATCH}
    return exported(name, network, wordpieces, TOKENS, outputs, **options)


BERT = pretrained("BertModel", "google-bert/bert-base-uncased")

ENTRIES = [
    Entry(
        "minilm",
        published(MINILM_REPOSITORY, "onnx/model.onnx"),
        wordpieces,
        has_length=True,
        network=minilm_network,
    ),
    Entry(
        "minilm_int8",
        published(MINILM_REPOSITORY, "onnx/model_quantized.onnx"),
        wordpieces,
        has_length=True,
        original="minilm",
    ),
    encoder("bert", BERT),
    encoder("bert_dynamo", BERT, dynamo=True),
    encoder("bert_random", untrained("BertModel")),
]
