"""What the command writes. Nothing here is read as markup, and no control character gets out."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from onnx_jax.errors import DynamicShapeError, Error
from onnx_jax.explore.text import printable


def show(text: str, style: str = "", *, aside: bool = False) -> None:
    """Prints a result or, to standard error, an aside."""
    lines = "\n".join(map(printable, text.split("\n")))
    Console(stderr=aside).print(Text(lines, style), soft_wrap=True)


def show_json(data: Any) -> None:
    print(json.dumps(_strict(data), indent=2))


def _strict(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that `float` reads."""
    if isinstance(data, dict):
        return {key: _strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_strict(item) for item in data]
    if isinstance(data, float):
        return data if math.isfinite(data) else str(data)
    return data if isinstance(data, str | int | None) else str(data)


@contextmanager
def working(activity: str) -> Iterator[None]:
    """A spinner and a clock, on a terminal only."""
    console = Console(stderr=True)
    parts = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as bar:
        bar.add_task(activity)
        yield


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    """Turns a user's mistake into one message and exit status 1."""
    try:
        yield
    except (Error, OSError, MemoryError) as error:
        notes = [note for note in getattr(error, "__notes__", ()) if "JAX_TRACEBACK" not in note]
        if isinstance(error, DynamicShapeError):
            notes.append("In this command, bind is --bind and outputs= is --value.")
        show("\n".join([f"Error: {error}", *notes]), "red", aside=True)
        raise typer.Exit(1) from None
