"""LinearRegressor and LinearClassifier."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels.products import matmul
from onnx_jax.ops.ml.domain import as_rows, ml_op
from onnx_jax.ops.ml.scores import best, both_classes, classified, transformed, with_numeric_labels

Floats = Sequence[float]


@ml_op("LinearRegressor")
def linear_regressor(
    x: Array,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Array:
    scores = affine(as_rows(x), coefficients, intercepts, targets)
    return transformed(scores, post_transform).astype(jnp.float32)


@ml_op("LinearClassifier", at_load=with_numeric_labels)
def linear_classifier(
    x: Array,
    *,
    labels: Sequence[int],
    coefficients: Floats,
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    """`multi_class` records how the model was trained. `post_transform` carries its effect."""
    rows = as_rows(x)
    if len(labels) == 2 and len(intercepts) < 2 and len(coefficients) == rows.shape[1]:
        score = affine(rows, coefficients, intercepts, 1)
        scores = both_classes(score, post_transform, is_probability=True)
        return classified(score[:, 0] > 0, labels, scores, post_transform)
    scores = affine(rows, coefficients, intercepts, len(labels))
    if len(labels) == 1:  # A detector of one class says whether it fires.
        return classified(scores[:, 0] > 0, (0, 1), scores, post_transform)
    return classified(best(scores), labels, scores, post_transform)


def affine(rows: Array, coefficients: Floats, intercepts: Floats, count: int) -> Array:
    if len(intercepts) not in (0, count):
        raise ValueError(f"there are {len(intercepts)} intercepts for {count} scores")
    weights = vectors("coefficients", coefficients, count, rows)
    return matmul(rows, jnp.asarray(weights.T)) + np.array(intercepts or 0, rows.dtype)


def vectors(name: str, values: Floats, count: int, rows: Array) -> np.ndarray:
    """A flat attribute as `count` vectors like the rows."""
    if len(values) != count * rows.shape[1]:
        raise ValueError(f"{name} has {len(values)} values, not {count} x {rows.shape[1]} features")
    return np.array(values, rows.dtype).reshape(count, rows.shape[1])
