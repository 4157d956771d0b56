"""DetectionOutput: decodes boxes, suppresses overlapping ones, and lists the best in fixed rows."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.openvino.domain import openvino_op
from onnx_jax.ops.values import widened


@openvino_op("DetectionOutput", also_default=True)
def detection_output(
    box_logits: Array,
    class_scores: Array,
    proposals: Array,
    first_scores: Array | None = None,
    first_logits: Array | None = None,
    *,
    nms_threshold: float,
    background_label_id: int = 0,
    top_k: int = -1,
    keep_top_k: int | tuple[int, ...] = 1,
    code_type: str = "CORNER",
    share_location: int = 1,
    variance_encoded_in_target: int = 0,
    confidence_threshold: float = 0.0,
    clip_before_nms: int = 0,
    clip_after_nms: int = 0,
    decrease_label_id: int = 0,
    normalized: int = 1,
    input_width: int = 1,
    input_height: int = 1,
    objectness_score: float = 0.0,
    # Caffe's attributes, which files still carry and OpenVINO ignores.
    eta: float = 1.0,
    num_classes: int = 0,
) -> Array:
    """Rows of (image, label, score, four corners). The last two inputs are from a first stage."""
    code_type = code_type.removeprefix("caffe.PriorBoxParameter.")
    check_choice("code_type", code_type, ("CORNER", "CENTER_SIZE"))
    if (first_scores is None) != (first_logits is None):
        raise ValueError("it takes 3 or 5 inputs")
    image_size = None if normalized else (input_width, input_height)
    boxes, variances = _priors(widened(proposals), image_size, variance_encoded_in_target)
    images, priors = box_logits.shape[0], boxes.shape[2]
    classes = class_scores.shape[1] // priors
    for logits in (each for each in (first_logits, box_logits) if each is not None):
        deltas = widened(logits).reshape(images, priors, 1 if share_location else classes, 4)
        boxes = _decoded(boxes, deltas.swapaxes(1, 2) * variances, code_type)
        boxes = boxes.clip(0, 1) if clip_before_nms else boxes

    scores = widened(class_scores).reshape(images, priors, classes).swapaxes(1, 2)
    if first_scores is not None:
        is_object = first_scores.reshape(images, 1, priors, 2)[..., 1] >= objectness_score
        scores = jnp.where(is_object, scores, 0)
    labels = jnp.arange(classes, dtype=jnp.int32)[:, None]
    scores = jnp.where(labels == background_label_id, -jnp.inf, scores)
    candidates = priors if top_k < 0 else min(top_k, priors)
    if decrease_label_id:
        scores = _best_class_only(jnp.where(labels == 0, -jnp.inf, scores), candidates)
    confident = (jnp.greater_equal if decrease_label_id else jnp.greater)(
        scores, confidence_threshold
    )
    scores, chosen = lax.top_k(jnp.where(confident, scores, -jnp.inf), candidates)
    boxes = jnp.take_along_axis(boxes, chosen[..., None], 2)

    most = keep_top_k[0] if isinstance(keep_top_k, tuple) else keep_top_k
    rows = most if most > 0 else classes * (top_k if most == -1 and top_k > 0 else priors)
    suppress = partial(_survivors, most_overlap=nms_threshold, most=rows if most < 0 else most)
    kept = jax.vmap(jax.vmap(suppress))(lax.stop_gradient(boxes), scores > -jnp.inf)
    kept = _best(kept, scores, chosen, rows)
    table = _table(
        kept,
        labels - bool(decrease_label_id),
        scores,
        boxes.clip(0, 1) if clip_after_nms else boxes,
        images * rows,
    )
    return table[None, None].astype(box_logits.dtype)


def _priors(
    proposals: Array, image_size: tuple[int, int] | None, encoded: int
) -> tuple[Array, Array | float]:
    """Corners and variances as [images or 1, 1, priors, 4]. Priors in pixels start with an id."""
    width, parts = 5 if image_size else 4, 1 if encoded else 2
    if proposals.ndim != 3 or proposals.shape[1] != parts or proposals.shape[2] % width:
        raise ValueError(f"the proposals must have the shape (1 or N, {parts}, {width} * priors)")
    shape = (proposals.shape[0], 1, proposals.shape[2] // width)
    corners = proposals[:, 0].reshape(*shape, width)[..., -4:]
    if image_size:
        corners /= jnp.array(image_size * 2, corners.dtype)
    return corners, 1.0 if encoded else proposals[:, 1, : 4 * shape[2]].reshape(*shape, 4)


def _decoded(priors: Array, deltas: Array, code_type: str) -> Array:
    if code_type == "CORNER":
        return priors + deltas
    (low, high), (move, growth) = jnp.split(priors, 2, -1), jnp.split(deltas, 2, -1)
    centre, reach = (low + high) / 2 + move * (high - low), jnp.exp(growth) * (high - low) / 2
    return jnp.concatenate([centre - reach, centre + reach], -1)


def _best_class_only(scores: Array, count: int) -> Array:
    """MXNet's way: a prior competes in its best class alone, and `top_k` spans all classes."""
    best = lax.argmax(scores, 1, jnp.int32)[:, None] == lax.broadcasted_iota(
        jnp.int32, scores.shape, 1
    )
    leading = _places(-scores.max(1)) < count
    return jnp.where(best & leading[:, None], scores, -jnp.inf)


def _survivors(boxes: Array, waiting: Array, most_overlap: float, most: int) -> Array:
    """Which boxes, given best first, overlap no better survivor."""
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low).prod(1)
    positions = jnp.arange(len(boxes), dtype=jnp.int32)

    def keep_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        kept, waiting = state
        best = lax.argmax(waiting, 0, jnp.int32)
        shared = (jnp.minimum(high, high[best]) - jnp.maximum(low, low[best])).clip(min=0).prod(1)
        overlap = jnp.where(shared > 0, shared / (areas + areas[best] - shared), 0)
        return kept | (positions == best), waiting & (positions != best) & ~(overlap > most_overlap)

    def unfinished(state: tuple[Array, Array]) -> Array:
        return state[1].any() & (state[0].sum(dtype=jnp.int32) < most)

    if waiting.size == 0:
        return waiting
    return lax.while_loop(unfinished, keep_next, (jnp.zeros_like(waiting), waiting))[0]


def _best(kept: Array, scores: Array, priors: Array, count: int) -> Array:
    """`kept`, less all but each image's `count` best. Of equal scores, the earlier prior wins."""
    keys = (lax.collapse(key, 1) for key in (jnp.where(kept, -scores, jnp.inf), priors))
    return kept & (_places(*keys) < count).reshape(kept.shape)


def _places(*keys: Array) -> Array:
    """Where each element would stand if its row were sorted by these keys."""
    positions = lax.broadcasted_iota(jnp.int32, keys[0].shape, 1)
    order = lax.sort((*lax.stop_gradient(keys), positions), num_keys=len(keys))[-1]
    return positions.at[lax.broadcasted_iota(jnp.int32, order.shape, 0), order].set(positions)


def _table(kept: Array, labels: Array, scores: Array, boxes: Array, rows: int) -> Array:
    """The kept boxes by image, class and score. The first unused row has the image id -1."""
    images = lax.broadcasted_iota(scores.dtype, scores.shape, 0)
    heads = jnp.stack(jnp.broadcast_arrays(images, labels.astype(scores.dtype), scores), -1)
    entries = jnp.concatenate([heads, boxes], -1).reshape(kept.size, 7)
    places = jnp.where(kept.ravel(), kept.cumsum(dtype=jnp.int32) - 1, rows)
    table = jnp.zeros((rows, 7), scores.dtype).at[places].set(entries, mode="drop")
    return table.at[kept.sum(dtype=jnp.int32), 0].set(-1, mode="drop")
