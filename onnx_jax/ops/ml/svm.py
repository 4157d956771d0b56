"""Support vector machines, in the form that LIBSVM trains them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.ml.domain import as_rows, ml_op
from onnx_jax.ops.ml.linear import Floats, affine, vectors
from onnx_jax.ops.ml.scores import best, both_classes, classified, transformed, with_numeric_labels


@ml_op("SVMRegressor")
def svm_regressor(
    x: Array,
    *,
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Array:
    rows = as_rows(x)
    if n_supports:
        rows = _kernel(rows, support_vectors, n_supports, kernel_type, kernel_params)
    score = affine(rows, coefficients, rho, 1)
    score = jnp.where(score > 0, 1.0, -1.0) if one_class else score
    return transformed(score, post_transform).astype(jnp.float32)


@ml_op("SVMClassifier", at_load=with_numeric_labels)
def svm_classifier(
    x: Array,
    *,
    labels: Sequence[int],
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Array, Array]:
    """Each pair of classes has a decision, and the class that wins most of its own is the label."""
    rows, classes = as_rows(x), len(labels)
    if not any(vectors_per_class):
        scores = affine(rows, coefficients, list(rho[:1]) * classes, classes)
        return classified(best(scores), labels, scores, post_transform)
    pairs = math.comb(classes, 2)
    if len(vectors_per_class) != classes or len(rho) != pairs:
        raise ValueError(f"{classes} classes need as many vector counts, and a rho for each pair")

    kernel = _kernel(rows, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    weights = vectors("coefficients", coefficients, classes - 1, kernel)
    scores = _decisions(kernel, weights, vectors_per_class) + np.array(rho, rows.dtype)
    wins = _by_class((scores > 0).astype(rows.dtype), classes).sum(2)
    if prob_a or prob_b:
        if len(prob_a) != pairs or len(prob_b) != pairs:
            raise ValueError("prob_a and prob_b need a value for each pair of classes")
        logits = scores * np.array(prob_a, rows.dtype) + np.array(prob_b, rows.dtype)
        scores = _coupled(_by_class(jax.nn.sigmoid(-logits).clip(1e-7, 1 - 1e-7), classes))
    elif classes == 2:
        scores = both_classes(scores, post_transform, is_probability=False)
    return classified(best(wins), labels, scores, post_transform)


def _kernel(rows: Array, flat: Floats, count: int, kind: str, parameters: Floats) -> Array:
    check_choice("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    supports, (gamma, offset, degree) = vectors("support_vectors", flat, count, rows), parameters
    if kind == "RBF":
        # Distances from a product cancel badly far from the origin, so it moves to the vectors.
        centre = supports.mean(0)
        rows, supports = rows - centre, supports - centre
        squares = jnp.square(rows).sum(1, keepdims=True) + np.square(supports).sum(1)
        return jnp.exp(-gamma * (squares - 2 * (rows @ supports.T)).clip(min=0))
    products = rows @ supports.T
    if kind == "POLY":
        return (gamma * products + offset) ** (int(degree) if degree == int(degree) else degree)
    return jnp.tanh(gamma * products + offset) if kind == "SIGMOID" else products


def _decisions(kernel: Array, weights: np.ndarray, counts: Sequence[int]) -> Array:
    """Each pair's decision, less its rho, summed in float64 as its two halves nearly cancel."""
    first, second = np.triu_indices(len(counts), 1)
    spans = list(pairwise(np.cumsum([0, *counts])))

    def decide(kernel: Array) -> Array:
        # What the vectors of each class say against each of the other classes.
        shares = jnp.stack([kernel[:, a:b] @ weights[:, a:b].T for a, b in spans], 1)
        return shares[:, first, second - 1] + shares[:, second, first]

    precise = jax.custom_jvp(lambda kernel: decide(kernel.astype(jnp.float64)).astype(kernel.dtype))
    # Gradients stay narrow: JAX before 0.12 can't take them through float64 while x64 is off.
    precise.defjvps(lambda tangent, *_: decide(tangent))
    return precise(kernel)


def _by_class(chances: Array, classes: int) -> Array:
    """[rows, i, j], the chance that class i beats class j, from that of each pair's first."""
    first, second = np.triu_indices(classes, 1)
    pairs = np.zeros((classes, classes), np.int32)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    return jnp.triu(chances[:, pairs], 1) + jnp.tril(1 - chances[:, pairs], -1)


def _coupled(beats: Array) -> Array:
    """Class probabilities p that minimise pQp, by the second method of Wu, Lin and Weng (2004).

    LIBSVM stops well before convergence. To give its results, each row stops where it would.
    """
    classes, loses = beats.shape[1], beats.swapaxes(1, 2)
    identity = jnp.eye(classes, dtype=beats.dtype)
    q = identity * jnp.square(loses).sum(2, keepdims=True) - beats * loses

    def residuals(p: Array) -> Array:
        qp = (q * p[:, None]).sum(2)
        return (p * qp).sum(1, keepdims=True) - qp

    def improve_class(p: Array, unit: Array) -> tuple[Array, None]:
        p = p + unit * residuals(p) / q.diagonal(0, 1, 2)
        return p / p.sum(1, keepdims=True), None

    def sweep(p: Array, _: None) -> tuple[Array, None]:
        unsettled = jnp.abs(residuals(p)).max(1, keepdims=True) >= 0.005 / classes

        def improved() -> Array:
            return jnp.where(unsettled, lax.scan(improve_class, p, identity)[0], p)

        return lax.cond(unsettled.any(), improved, lambda: p), None

    uniform = jnp.full(beats.shape[:2], 1 / classes, beats.dtype)
    start = jnp.where(jnp.isnan(beats).any((1, 2))[:, None], jnp.nan, uniform)
    return lax.scan(jax.checkpoint(sweep), start, length=100)[0]
