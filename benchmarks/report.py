"""Rows of figures as a Markdown table."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.case import Row


@contextmanager
def noting_failure(row: Row) -> Iterator[None]:
    """Turns an error into a cell of `row`, so that the run goes on."""
    try:
        yield
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        print(printable(message), file=sys.stderr)
        row["failure"] = message.splitlines()[0][:120]


def printable(text: str) -> str:
    """Errors quote names from a model, which must not act on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return printable(str(value)).replace("|", "\\|")


def table(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    columns.sort(key=lambda column: column == "failure")
    lines = [columns, ["---"] * len(columns)]
    lines += [[cell(row.get(column, "")) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
