"""PriorBox and PriorBoxClustered: the anchors of a detector, which depend only on shapes."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.ops.bounds import check_pieces
from onnx_jax.ops.openvino.domain import openvino_op

Floats = Sequence[float]


class Anchor(NamedTuple):
    """A box that every cell has, in pixels from the cell's centre."""

    width: float
    height: float
    x: float = 0.0
    y: float = 0.0
    cropped: bool = False


@openvino_op("PriorBox", also_default=True)
def prior_box(
    features: Array,
    image: Array,
    *,
    min_size: Floats = (),
    max_size: Floats = (),
    aspect_ratio: Floats = (),
    variance: Floats = (),
    fixed_ratio: Floats = (),
    fixed_size: Floats = (),
    density: Floats = (),
    flip: int = 0,
    clip: int = 0,
    step: float = 0.0,
    offset: float = 0.0,
    scale_all_sizes: int = 1,
    min_max_aspect_ratios_order: int = 1,
    # Caffe's attributes, which files still carry and OpenVINO ignores.
    img_h: int = 0,
    img_w: int = 0,
    img_size: int = 0,
    step_h: float = 0.0,
    step_w: float = 0.0,
) -> Array:
    _check_ranks(features, image)
    if len(density) != len(fixed_size):
        raise ValueError(f"there are {len(fixed_size)} fixed sizes but {len(density)} densities")
    if not scale_all_sizes:  # MXNet's form, which measures in image heights and has no max_size.
        height = image.shape[2]
        step = height / features.shape[2] if step == -1 else step * height
        min_size, max_size = [size * height for size in min_size], ()
    ratios = _distinct_ratios(aspect_ratio, flip)
    anchors = list(_dense_anchors(fixed_size, density, fixed_ratio or ratios))
    for at, size in enumerate(min_size):
        larger = [_anchor(math.sqrt(size * most)) for most in max_size[at : at + 1]]
        stretched = []
        if scale_all_sizes or at == len(min_size) - 1:
            base = size if scale_all_sizes else min_size[0]
            stretched = [_anchor(base, ratio) for ratio in ratios[1:]]
        others = larger + stretched if min_max_aspect_ratios_order else stretched + larger
        anchors += [_anchor(size), *others]
    return _tiled(anchors, features, image, (step, step), offset if step else 0.5, clip, variance)


@openvino_op("PriorBoxClustered")
def prior_box_clustered(
    features: Array,
    image: Array,
    *,
    width: Floats,
    height: Floats,
    clip: int = 0,
    variance: Floats = (),
    step: float = 0.0,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.0,
    # Ignored, as in PriorBox.
    flip: int = 0,
    img_h: int = 0,
    img_w: int = 0,
    img_size: int = 0,
) -> Array:
    _check_ranks(features, image)
    if len(width) != len(height):
        raise ValueError(f"there are {len(width)} widths but {len(height)} heights")
    anchors = [Anchor(*size) for size in zip(width, height)]
    return _tiled(
        anchors, features, image, (step_w or step, step_h or step), offset, clip, variance
    )


def _anchor(size: float, ratio: float = 1.0) -> Anchor:
    return Anchor(size * math.sqrt(ratio), size / math.sqrt(ratio))


def _distinct_ratios(given: Floats, flip: int) -> list[float]:
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


def _dense_anchors(sizes: Floats, densities: Floats, ratios: Floats) -> Iterator[Anchor]:
    """Each size on a grid of its own inside the cell, at whole pixels apart."""
    check_pieces(len(ratios) * sum(int(density) ** 2 for density in densities))
    for size, density in zip(sizes, map(int, densities)):
        gap = int(size / density)
        places = [gap * (at + 0.5) - int(size) // 2 for at in range(density)]
        for ratio, y, x in product(ratios, places, places):
            yield _anchor(size, ratio)._replace(x=x, y=y, cropped=True)


def _tiled(
    anchors: list[Anchor],
    features: Array,
    image: Array,
    steps: tuple[float, float],
    offset: float,
    clip: int,
    variance: Floats,
) -> Array:
    """Each anchor's corners in each cell, as fractions of the image, and then their variances."""
    if len(variance) not in (0, 1, 4):
        raise ValueError(f"variance has {len(variance)} values; it must have 1 or 4")
    rows, columns = features.shape[2:]
    cells, pixels = (jnp.array(each.shape[:1:-1], jnp.float32) for each in (features, image))
    stride = np.array(steps, np.float32) if any(steps) else pixels / cells
    grid = jnp.stack(jnp.meshgrid(*(jnp.arange(n, dtype=jnp.float32) for n in (columns, rows))), -1)
    sizes, shifts, cropped = np.split(np.array(anchors, np.float32).reshape(-1, 5), [2, 4], 1)
    centres = ((grid + offset) * stride)[:, :, None] + shifts
    low, high = (centres - sizes / 2) / pixels, (centres + sizes / 2) / pixels
    low, high = jnp.where(cropped, low.clip(min=0), low), jnp.where(cropped, high.clip(max=1), high)
    corners = jnp.concatenate([low, high], -1)
    variances = jnp.broadcast_to(np.array(variance or 0.1, np.float32), corners.shape)
    return jnp.stack([corners.clip(0, 1) if clip else corners, variances]).reshape(
        1, 2, corners.size
    )


def _check_ranks(features: Array, image: Array) -> None:
    if (features.ndim, image.ndim) != (4, 4):
        raise ValueError("the feature map and the image must have rank 4")
