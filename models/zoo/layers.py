"""Models of one node, for operators that the real models spend too little time in to measure."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models.zoo.entry import Entry, Inputs, Sampler

HIDDEN, VOCABULARY_SIZE, CLASSES = 256, 32_000, 80
BOXES_A_TOKEN = 8


def one_node(
    op_type: str,
    sampler: Sampler,
    make_stored: Callable[[], Inputs] = dict,
    outputs: int = 1,
    **attributes: Any,
) -> Entry:
    """The node reads the sampler's inputs, then the stored ones."""

    def recipe(path: Path) -> None:
        given, stored = sampler(np.random.default_rng(0), 1, 1), make_stored()
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * value.ndim)
            for name, value in given.items()
        ]
        names = [f"y{index}" for index in range(outputs)]
        node = helper.make_node(op_type, [*given, *stored], names, **attributes)
        results = [onnx.ValueInfoProto(name=name) for name in names]
        weights = [numpy_helper.from_array(value, name) for name, value in stored.items()]
        graph = helper.make_graph([node], op_type, inputs, results, weights)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), path)

    return Entry(f"layer_{op_type.lower()}", recipe, sampler, has_length=True)


def steps(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    return {"x": rng.standard_normal((length, batch, HIDDEN), np.float32)}


def logits(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    return {"x": rng.standard_normal((batch, length, VOCABULARY_SIZE), np.float32)}


def detections(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    """Boxes scattered over a unit square, most of which score low for any one class."""
    count = BOXES_A_TOKEN * length
    corners, sizes = rng.random((2, batch, count, 2), np.float32)
    return {
        "boxes": np.concatenate([corners, corners + sizes / 3], -1),
        "scores": rng.random((batch, CLASSES, count), np.float32) ** 8,
    }


def recurrent_weights(gates: int) -> Inputs:
    rng, rows = np.random.default_rng(0), gates * HIDDEN
    shapes = {"w": (1, rows, HIDDEN), "r": (1, rows, HIDDEN), "b": (1, 2 * rows)}
    return {
        name: rng.standard_normal(shape, np.float32) * HIDDEN**-0.5
        for name, shape in shapes.items()
    }


SUPPRESSION = {
    "most": np.array([100]),
    "overlap": np.array([0.5], np.float32),
    "least_score": np.array([0.25], np.float32),
}

ENTRIES = [
    one_node("LSTM", steps, lambda: recurrent_weights(4), hidden_size=HIDDEN),
    one_node("GRU", steps, lambda: recurrent_weights(3), hidden_size=HIDDEN, linear_before_reset=1),
    one_node("Softmax", logits),
    one_node("LogSoftmax", logits),
    one_node("TopK", logits, lambda: {"k": np.array([50])}, outputs=2),
    one_node("CumSum", logits, lambda: {"axis": np.array(-1)}),
    one_node("NonMaxSuppression", detections, lambda: SUPPRESSION),
]
