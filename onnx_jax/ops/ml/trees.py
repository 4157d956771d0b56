"""The three tree ensembles. Their tables are read once, as the model is loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.kernels.division import divide
from onnx_jax.kernels.trees import NEUTRAL, Reduction, evaluate
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.ml.domain import as_rows, ml_op
from onnx_jax.ops.ml.scores import (
    TRANSFORMS,
    best,
    both_classes,
    classified,
    transformed,
    with_numeric_labels,
)
from onnx_jax.ops.ml.tree_lowering import Trees
from onnx_jax.ops.ml.tree_tables import column, read_by_ids, read_by_positions

_AGGREGATES: dict[str, Reduction] = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
"""In the order of TreeEnsemble's numbers for them."""


def _with_tables_read(node: Node) -> Iterator[Node]:
    tables = node.attributes
    attributes = {
        name: tables[name]
        for name in ("labels", "aggregate_function", "post_transform")
        if name in tables
    }
    if node.op_type == "TreeEnsemble":
        attributes["trees"] = read_by_positions(tables, tables.get("n_targets"))
    else:
        attributes["base_values"] = column(tables, "base_values")
        attributes["trees"] = (
            read_by_ids(tables, "class", len(tables["labels"]))
            if "labels" in tables
            else read_by_ids(tables, "target", tables.get("n_targets"))
        )
    yield replace(node, attributes=attributes)


def _classifier_with_tables_read(node: Node) -> Iterator[Node]:
    classifier, *naming = with_numeric_labels(node)
    yield from (*_with_tables_read(classifier), *naming)


@ml_op("TreeEnsemble", since=5, at_load=_with_tables_read)
def tree_ensemble(x: Array, *, trees: Trees, aggregate_function: int, post_transform: int) -> Array:
    check_choice("aggregate_function", aggregate_function, range(len(_AGGREGATES)))
    check_choice("post_transform", post_transform, range(len(TRANSFORMS)))
    scores = _scores(x, trees, list(_AGGREGATES)[aggregate_function])
    return transformed(scores, list(TRANSFORMS)[post_transform]).astype(x.dtype)


@ml_op("TreeEnsembleRegressor", at_load=_with_tables_read)
def tree_ensemble_regressor(
    x: Array, *, trees: Trees, base_values: np.ndarray, aggregate_function: str, post_transform: str
) -> Array:
    scores = _based(_scores(x, trees, aggregate_function), base_values)
    return transformed(scores, post_transform).astype(jnp.float32)


@ml_op("TreeEnsembleClassifier", at_load=_classifier_with_tables_read)
def tree_ensemble_classifier(
    x: Array, *, trees: Trees, labels: Sequence[int], base_values: np.ndarray, post_transform: str
) -> tuple[Array, Array]:
    scores = _based(_scores(x, trees, "SUM"), base_values)
    if len(labels) != 2 or len(voted := np.unique(trees.voted)) != 1:
        return classified(best(scores), labels, scores, post_transform)
    # Converters write one score for two classes: a forest's probability, or a booster's margin.
    score = scores[:, voted[0], None]
    is_probability = bool((trees.weights >= 0).all()) and post_transform in ("NONE", "PROBIT")
    if voted[0] == 0 and len(base_values) < 2:
        scores = both_classes(score, post_transform, is_probability=is_probability)
    return classified(score[:, 0] > (0.5 if is_probability else 0), labels, scores, post_transform)


def _scores(x: Array, trees: Trees, aggregate: str) -> Array:
    check_choice("aggregate_function", aggregate, _AGGREGATES)
    rows, reduction = as_rows(x), _AGGREGATES[aggregate]
    if (last := trees.features.max(initial=0)) >= rows.shape[1]:
        raise ValueError(f"a node tests feature {last}, but the data has only {rows.shape[1]}")
    dtype = np.result_type(rows.dtype, trees.splits.dtype)
    scores = evaluate(trees.forest(dtype, reduction), rows.astype(dtype), reduction)
    if reduction != "add":
        return jnp.where(scores == NEUTRAL[reduction], 0, scores)
    return divide(scores, len(trees.roots)) if aggregate == "AVERAGE" else scores


def _based(scores: Array, base_values: np.ndarray) -> Array:
    if len(base_values) not in (0, 1, scores.shape[1]):
        raise ValueError(f"there are {len(base_values)} base values for {scores.shape[1]} targets")
    return scores + base_values.astype(scores.dtype) if base_values.size else scores
