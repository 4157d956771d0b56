"""Operators by domain, name and since-version."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Operator:
    """A plain function, and what the tracer must know about it.

    Inputs are positional and attributes are keywords. A tuple is several outputs, a list is a
    sequence, and a NumPy result is known while tracing. Two keywords are not attributes: a
    function that has `num_outputs` is told the node's output count, and one that has
    `channel_axis` can take its first input and give its first output channels-last (-1).
    """

    function: Callable[..., Any]
    static: tuple[str, ...] = ()
    """Inputs that must be known while tracing. They come as NumPy arrays."""
    peek: tuple[str, ...] = ()
    """Inputs that come as NumPy arrays if they happen to be known."""
    folds: bool = False
    """Also works on NumPy arrays, which shape arithmetic and strings need."""
    host: bool = False
    """Runs between compiled stages, because it must see its data."""
    random: bool = False
    """May call `random_key`, so its result is no constant."""
    elementwise: bool = False
    """Broadcasts its inputs and maps each position alone, so it works in any layout."""
    channels_last: bool = False
    """Is so much faster channels-last that a transpose is worth it."""
    at_load: Callable[[Any], Iterable[Any]] | None = None
    """Turns the file's node into those that run: to check it, read tables or split off text."""

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters
        except ValueError:  # A user's operator may be a builtin with no signature.
            return {}

    @cached_property
    def _input_names(self) -> list[str]:
        keywords = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD)
        return [name for name, each in self.parameters.items() if each.kind not in keywords]

    def input_name(self, position: int) -> str:
        """The parameter that takes an input. A variadic one takes all from its own on."""
        names = self._input_names
        return names[min(position, len(names) - 1)] if names else ""

    def takes_numpy(self, position: int) -> bool:
        return self.input_name(position) in self.static + self.peek


REGISTRY: defaultdict[tuple[str, str], dict[int, Operator]] = defaultdict(dict)


def op(
    name: str, *, since: int = 1, domain: str = "", **traits: Any
) -> Callable[[Function], Function]:
    """Registers a function as an operator, from version `since` up to its next entry."""

    def register(function: Function) -> Function:
        operator = Operator(function, **traits)
        assert since not in REGISTRY[domain, name], f"{name}-{since} is registered twice"
        assert {*operator.static, *operator.peek} <= set(operator.parameters), name
        REGISTRY[domain, name][since] = operator
        return function

    return register


def find(domain: str, name: str, version: int) -> Operator | None:
    """The newest entry at or below `version`."""
    entries = REGISTRY.get((domain, name), {})
    return entries.get(max((since for since in entries if since <= version), default=0))
