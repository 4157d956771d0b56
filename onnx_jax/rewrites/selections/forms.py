"""What a value with a data-dependent shape is, in terms of a mask."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

COUNT = 2**62 + 1
"""Among sizes, it stands for the number of selected rows."""

Form = Literal["positions", "coordinates", "sizes", "rows", "numbers", "indices", "opaque"]


class Mask(NamedTuple):
    """The elements of a value, flattened and each repeated."""

    name: str
    repeats: int = 1


@dataclass(frozen=True, eq=False)
class Selection:
    form: Form
    mask: Mask


@dataclass(frozen=True, eq=False)
class Places(Selection):
    """NonZero's "positions" in a value of this shape, or their transpose, "coordinates"."""

    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Sizes(Selection):
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows(Selection):
    """`dense` has a row for every element of the mask, selected or not.

    Selected "rows" hold the same there. The other forms come from a Range over the rows, as in
    `y[:, 0] = 1`, and so they don't: "numbers" hold each row's number, "indices" hold it first
    along their last axis, and of "opaque" ones only the shape may be read.
    """

    dense: str


Found = list[Selection | None]
"""For each input of a node."""
