"""NonMaxSuppression. How many boxes it keeps depends on the data, so it runs on the host."""

import numpy as np

from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Tensor, concrete, single

_BLOCK = 128
"""Boxes that are compared at once. NumPy takes as long to start as to compare thousands."""

_MOST_PAIRS = 2**22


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
    rows = [np.zeros((0, 3), np.int64)]
    for image, category in np.argwhere(passes.any(-1)):
        candidates = np.flatnonzero(passes[image, category])
        ranked = candidates[np.argsort(-scores[image, category, candidates], kind="stable")]
        kept = ranked[_survivors(edges[image, ranked].T, most_overlap, limit)]
        rows.append(np.stack(np.broadcast_arrays(image, category, kept), -1))
    return np.concatenate(rows)


def _survivors(edges: np.ndarray, most_overlap: float, limit: int) -> np.ndarray:
    """The ranks of the first boxes that no better survivor overlaps too much."""
    kept, start, reach = np.zeros(0, np.int64), 0, _BLOCK
    while start < edges.shape[1] and len(kept) < limit:
        is_hidden = _overlap(edges[:, kept], edges[:, start : start + reach]) > most_overlap
        free = start + np.flatnonzero(~is_hidden.any(0))[:_BLOCK]
        start = free[-1] + 1 if len(free) == _BLOCK else start + reach
        # Where boxes cluster, few are free, so it pays to look further ahead.
        farthest = np.clip(_MOST_PAIRS // (len(kept) + 1), _BLOCK, 16 * _BLOCK)
        reach = _BLOCK if 2 * len(free) > _BLOCK else min(2 * reach, farthest)
        hides = np.triu(_overlap(edges[:, free], edges[:, free]) > most_overlap, 1)
        hidden = np.zeros(len(free), bool)
        for at in np.flatnonzero(hides.any(1)):
            if not hidden[at]:
                hidden |= hides[at]
        kept = np.append(kept, free[~hidden])
    return kept[:limit]


def _overlap(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union of each pair, which is NaN for boxes with no area."""
    some, others = np.ascontiguousarray(some)[..., None], np.ascontiguousarray(others)[:, None]
    with np.errstate(all="ignore"):
        shared = _area(np.maximum(some[:2], others[:2]), np.minimum(some[2:], others[2:]))
        return shared / (_area(some[:2], some[2:]) + _area(others[:2], others[2:]) - shared)


def _area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    height, width = np.maximum(high - low, 0)
    return height * width


def _scalar(given: Tensor | None, default: float) -> float:
    return default if given is None or given.size == 0 else single(concrete(given))
