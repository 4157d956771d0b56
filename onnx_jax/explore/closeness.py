"""How far one of our values is from ONNX Runtime's."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnx_jax.explore.text import actual_type

_OUTLIER = 1000
"""An element this many times the median, such as a mask's -1e9, excuses no error in others."""


class Tolerance(NamedTuple):
    rtol: float
    atol: float


@dataclass(frozen=True)
class Gap:
    mismatches: int = 0
    """How many elements are outside the tolerance."""
    max_error: float = 0.0
    relative_error: float = 0.0
    """`max_error` over the largest finite magnitude that ONNX Runtime gives."""
    detail: str = ""


def gap(ours: Any, theirs: Any, tolerance: Tolerance) -> Gap:
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        gaps = (gap(*pair, tolerance) for pair in zip(ours, theirs))
        return max(gaps, key=lambda x: (x.mismatches > 0, x.relative_error), default=Gap())
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        ours, theirs = (np.array([each[key] for key in theirs], float) for each in (ours, theirs))
    if actual_type(ours) != actual_type(theirs) or isinstance(ours, dict):
        detail = f"It is {actual_type(ours)} here and {actual_type(theirs)} in ONNX Runtime."
        return Gap(1, math.inf, math.inf, detail)
    return Gap() if ours is None else _between_arrays(np.asarray(ours), theirs, tolerance)


@np.errstate(all="ignore")
def _between_arrays(ours: np.ndarray, theirs: np.ndarray, tolerance: Tolerance) -> Gap:
    shape, ours, theirs = ours.shape, ours.ravel(), theirs.ravel()
    wrong = (ours != theirs) & ((ours == ours) | (theirs == theirs))  # Two NaNs agree.
    if not wrong.any():
        return Gap()
    errors, largest = wrong.astype(float), 1.0
    if ours.dtype != object:
        wide = np.result_type(ours, float)
        errors = np.where(wrong, abs(ours.astype(wide) - theirs), 0)
        errors[np.isnan(errors)] = np.inf
        sizes = np.nan_to_num(abs(theirs.astype(wide)), posinf=0)
        largest = sizes.max()
        if ours.dtype.kind in "fc":
            # Rounding in a sum goes by its terms, not by its result, so the tensor sets the scale.
            ceiling = _OUTLIER * np.median(sizes[sizes > 0]) if largest else 0
            scale = np.maximum(sizes, sizes[sizes <= ceiling].max())
            wrong = errors > tolerance.atol + tolerance.rtol * scale
    at = np.where(wrong, errors, -1).argmax()
    detail = (
        f"{wrong.sum():,} of {wrong.size:,} elements differ, by up to {errors[at]:.3g}: "
        f"at {list(map(int, np.unravel_index(at, shape)))} it is {_shown(ours[at])} here "
        f"and {_shown(theirs[at])} in ONNX Runtime."
    )
    relative = errors.max() / max(largest, tolerance.atol)
    return Gap(int(wrong.sum()), float(errors.max()), float(relative), detail)


def _shown(element: Any) -> str:
    return repr(element) if isinstance(element, str) else str(element)
