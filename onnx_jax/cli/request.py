"""The arguments that the commands share."""

from typing import Literal, NamedTuple


class Request(NamedTuple):
    source: str
    inputs: list[str] | None = None
    dims: list[str] | None = None
    shapes: list[str] | None = None
    seed: int = 0
    values: list[str] | None = None
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"
    optimize: bool = True
    json: bool = False
