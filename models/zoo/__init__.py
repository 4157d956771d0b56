"""Every real model by name: `ZOO["resnet50"].path`, `.inputs(batch=8)`, `.fetch()`."""

from fnmatch import fnmatchcase

from models.zoo import (
    derived,
    language,
    layers,
    light,
    listening,
    simulation,
    speaking,
    tabular,
    text,
    vision,
)
from models.zoo.entry import Entry

FAMILIES = (
    vision,
    text,
    light,
    speaking,
    listening,
    derived,
    language,
    tabular,
    simulation,
    layers,
)
ZOO = {entry.name: entry for family in FAMILIES for entry in family.ENTRIES}


def select(patterns: list[str]) -> list[Entry]:
    """The entries with these names. A name may have wildcards, as in `light_*`."""
    selected: dict[str, Entry] = {}
    for pattern in patterns:
        matches = {name: entry for name, entry in ZOO.items() if fnmatchcase(name, pattern)}
        if not matches:
            raise ValueError(f"no model is named {pattern!r}; the zoo has {', '.join(ZOO)}")
        selected |= matches
    return list(selected.values())
