"""Attributes that name one of a few variants."""

from collections.abc import Collection


def check_choice(attribute: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        allowed = ", ".join(map(str, choices))
        raise ValueError(f"{attribute} is {value!r}; it must be one of {allowed}")
