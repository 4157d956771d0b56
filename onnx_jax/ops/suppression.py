"""NonMaxSuppression. How many boxes it keeps depends on the data, so it runs on the host."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Tensor, concrete, single


@op("NonMaxSuppression", since=10, host=True)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> np.ndarray:
    boxes, scores = concrete(boxes), concrete(scores)
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError("boxes must be (batch, count, 4), and scores (batch, classes, count)")
    limit = max(int(_scalar(max_output_boxes_per_class, 0)), 0)
    most_overlap = _scalar(iou_threshold, 0)
    if not 0 <= most_overlap <= 1:
        raise ValueError(f"iou_threshold must be in [0, 1], not {most_overlap}")
    passes = np.ones(scores.shape, bool)
    if score_threshold is not None:
        passes = scores > _scalar(score_threshold, -np.inf)

    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        edges = np.concatenate([first - second / 2, first + second / 2], -1)
    else:
        edges = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
    rows = []
    for image, category in np.argwhere(passes.any(-1)):
        candidates = np.flatnonzero(passes[image, category])
        ranked = candidates[np.argsort(-scores[image, category, candidates], kind="stable")]
        kept = islice(_survivors(edges[image, ranked], most_overlap), limit)
        rows += [(image, category, ranked[rank]) for rank in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def _survivors(boxes: np.ndarray, most_overlap: float) -> Iterator[int]:
    """The ranks of the boxes that no better survivor overlaps too much."""
    ranks, edges = np.arange(len(boxes)), np.ascontiguousarray(boxes.T)
    while ranks.size:
        yield ranks[0]
        apart = ~(_overlap(edges[:, :1], edges[:, 1:]) > most_overlap)
        ranks, edges = ranks[1:][apart], edges[:, 1:].compress(apart, 1)


def _overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union, which is NaN for boxes with no area."""
    with np.errstate(all="ignore"):
        shared = _area(np.maximum(box[:2], others[:2]), np.minimum(box[2:], others[2:]))
        return shared / (_area(box[:2], box[2:]) + _area(others[:2], others[2:]) - shared)


def _area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    height, width = np.maximum(high - low, 0)
    return height * width


def _scalar(given: Tensor | None, default: float) -> float:
    return default if given is None or given.size == 0 else single(concrete(given))
