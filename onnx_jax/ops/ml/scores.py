"""What the models share at their end: from raw scores to probabilities and labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.graph import Node
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.ml.domain import DOMAIN
from onnx_jax.ops.ml.encoders import label_encoder_by_position
from onnx_jax.ops.registry import Operator

TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": jax.nn.softmax,
    "LOGISTIC": jax.nn.sigmoid,
    "SOFTMAX_ZERO": lambda scores: jax.nn.softmax(scores, where=jnp.abs(scores) > 1e-7),
    "PROBIT": jax.scipy.special.ndtri,
}
"""In the order of TreeEnsemble's numbers for them."""

_NAME_LABELS = Operator(label_encoder_by_position)


def transformed(scores: Array, post_transform: str) -> Array:
    check_choice("post_transform", post_transform, TRANSFORMS)
    return TRANSFORMS[post_transform](scores)


def both_classes(score: Array, post_transform: str, *, is_probability: bool) -> Array:
    """Two columns from the one that a binary classifier computes, which is the second class's."""
    complement = post_transform == "PROBIT" or (is_probability and post_transform == "NONE")
    return jnp.concatenate([1 - score if complement else -score, score], 1)


def best(scores: Array) -> Array:
    return lax.argmax(scores, 1, jnp.int32)


def classified(
    winners: Array, labels: Sequence[int], scores: Array, post_transform: str
) -> tuple[Array, Array]:
    """A classifier's two outputs."""
    chosen = jnp.asarray(np.array(labels, np.int64))[winners.astype(jnp.int32)]
    return chosen, transformed(scores, post_transform).astype(jnp.float32)


def with_numeric_labels(node: Node) -> Iterator[Node]:
    """A classifier with integer `labels` and, if the file's are strings, a node that names them.

    So the classifier is always compiled, and the host is needed only if the strings are read.
    """
    attributes = dict(node.attributes)
    names = attributes.pop("classlabels_strings", ())
    numbers = attributes.pop("classlabels_ints", ()) + attributes.pop("classlabels_int64s", ())
    if bool(names) == bool(numbers):
        raise ValueError("it needs exactly one of the classlabels_* attributes")
    node = replace(node, attributes=attributes | {"labels": numbers or range(len(names))})
    label, scores = node.outputs
    if not (names and label):
        yield node
        return
    position = f"{label}#position"
    yield replace(node, outputs=(position, scores))
    table = {"classes_strings": names}
    yield Node("LabelEncoder", (position,), (label,), table, node.name, DOMAIN, linked=_NAME_LABELS)
