"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.ops import faults
from onnx_jax.ops.activations import log_softmax
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import widened


@op("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    log_probabilities: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    batch, classes, *rest = log_probabilities.shape
    if target.shape != (batch, *rest):
        raise ValueError(f"the target has shape {target.shape}, but must have {(batch, *rest)}")
    if weight is not None and weight.shape != (classes,):
        raise ValueError(f"the weight has shape {weight.shape}, but there are {classes} classes")
    target = target.astype(np.int64)
    counts = jnp.full(target.shape, True) if ignore_index is None else target != ignore_index
    target = jnp.where(counts, target, 0)
    faults.require((target >= 0) & (target < classes), target, f"labels must be in [0, {classes})")
    labels = target.astype(np.int32)
    chosen = widened(jnp.take_along_axis(log_probabilities, labels[:, None], 1)[:, 0])
    weights = jnp.where(counts, 1 if weight is None else weight[labels], 0).astype(chosen.dtype)
    loss = jnp.where(counts, -chosen, 0) * weights
    if reduction != "none":
        loss = loss.sum() / (weights.sum() if reduction == "mean" else 1)
    return loss.astype(log_probabilities.dtype)


@op("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    log_probabilities = log_softmax(widened(scores), axis=1)
    loss = negative_log_likelihood_loss(
        log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss.astype(scores.dtype), log_probabilities.astype(scores.dtype)
