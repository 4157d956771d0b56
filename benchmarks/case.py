"""One thing to measure."""

from dataclasses import dataclass
from typing import Any, Literal

from models.zoo import ZOO
from models.zoo.entry import Entry, Inputs

Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    length: int
    precision: Literal["float32", "tensorfloat32", "bfloat16"]
    device: str
    peers: tuple[str, ...]
    seconds: float  # To spend on timing, over all runtimes.
    fresh: bool  # Whether to take the figures that need a new process.

    @property
    def entry(self) -> Entry:
        return ZOO[self.name]

    def inputs(self) -> Inputs:
        return self.entry.inputs(self.batch, self.length)

    def inputs_of_another_shape(self) -> Inputs | None:
        if self.entry.has_length:
            return self.entry.inputs(self.batch, self.length + 8)
        return self.entry.inputs(self.batch + 1) if self.entry.batched else None
