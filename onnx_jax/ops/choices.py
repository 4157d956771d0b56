"""Attributes that name one of a few variants."""

from collections.abc import Collection


def check_choice(attribute: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{attribute} is {value!r}; it must be one of {', '.join(choices)}")
