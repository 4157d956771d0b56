"""Models of a row of numbers: tree ensembles from scikit-learn, and a small perceptron."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models.zoo.entry import Entry, Inputs

FEATURES = 20
MLP_WIDTHS = (FEATURES, 128, 128, 128, 10)


def rows(rng: np.random.Generator, batch: int, length: int = 0) -> Inputs:
    return {"x": rng.standard_normal((batch, FEATURES), np.float32)}


def mlp_layers() -> list[tuple[np.ndarray, np.ndarray]]:
    """Seeded (weight, bias) pairs. A ReLU follows every layer but the last."""
    rng = np.random.default_rng(0)
    return [
        (
            rng.standard_normal((fan_in, fan_out), np.float32) * (2 / fan_in) ** 0.5,
            rng.standard_normal(fan_out, np.float32) * 0.1,
        )
        for fan_in, fan_out in pairwise(MLP_WIDTHS)
    ]


def mlp(path: Path) -> None:
    weights: list[onnx.TensorProto] = []
    nodes, value = [], "x"
    for index, (weight, bias) in enumerate(mlp_layers()):
        names = [f"weight{index}", f"bias{index}"]
        weights += map(numpy_helper.from_array, (weight, bias), names)
        nodes.append(helper.make_node("Gemm", [value, *names], [f"linear{index}"]))
        nodes.append(helper.make_node("Relu", [f"linear{index}"], [value := f"hidden{index}"]))
    nodes.pop()
    nodes[-1].output[0] = "y"
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", FEATURES])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", MLP_WIDTHS[-1]])
    graph = helper.make_graph(nodes, "mlp", [x], [y], weights)
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )


def training_set(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and a noisy function of all their features."""
    rng = np.random.default_rng(1)
    x = rows(rng, count)["x"]
    return x, (np.sin(2 * x) + x * np.roll(x, 1, axis=1) / 2).sum(axis=1) + rng.normal(size=count)


def convert(estimator: Any, path: Path, **options: bool) -> None:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType

    inputs = [("x", FloatTensorType([None, FEATURES]))]
    onnx.save(to_onnx(estimator, initial_types=inputs, options=options or None), path)


def boosted_trees(path: Path, **limits: int | None) -> None:
    from sklearn.ensemble import GradientBoostingRegressor

    trees = GradientBoostingRegressor(n_estimators=200, max_features=5, random_state=0, **limits)
    convert(trees.fit(*training_set(10_000)), path)


def random_forest(path: Path, depth: int | None = None) -> None:
    """A hundred trees for three classes. With no `depth`, they grow until their leaves are pure."""
    from sklearn.ensemble import RandomForestClassifier

    x, y = training_set(10_000)
    forest = RandomForestClassifier(n_estimators=100, max_depth=depth, random_state=0)
    convert(forest.fit(x, np.digitize(y, [-2, 2])), path, zipmap=False)


ENTRIES = [
    Entry("mlp", mlp, rows),
    Entry("trees", partial(boosted_trees, max_depth=6), rows, usual_batch=10_000),
    Entry(
        "leafwise_trees",
        partial(boosted_trees, max_depth=None, max_leaf_nodes=31),
        rows,
        usual_batch=10_000,
    ),
    Entry("forest", partial(random_forest, depth=6), rows, usual_batch=10_000),
    Entry("deep_forest", random_forest, rows, usual_batch=10_000),
]
