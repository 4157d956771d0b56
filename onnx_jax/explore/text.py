"""Names and numbers as people read them. A model's own text goes through `printable` first."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from onnx_jax.graph import Node, ValueInfo


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that it can't steer a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3)
    return f"{seconds * scale:.3g} {unit}" if 1e-5 < seconds < 999 else f"{seconds:.0f} s"


def operator_name(node: Node) -> str:
    """As `ops=` spells it."""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def type_name(dtype: np.dtype | None) -> str:
    return "?" if dtype is None else "string" if dtype.kind == "O" else dtype.name


def declared_type(info: ValueInfo) -> str:
    """Such as `float32 (batch, 10)`."""
    text = f"{type_name(info.dtype)} {info.describe_shape()}"
    if info.kind != "tensor":
        text = "map" if info.kind == "map" else f"sequence of {text}"
    return "optional " * info.optional + text.removesuffix(" of ? (...)")


def actual_type(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "no value" if value is None else f"{type_name(value.dtype)} {value.shape}"


def columns(rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> str:
    """A plain table. The columns at the positions in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if at in right else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in cells
    )
