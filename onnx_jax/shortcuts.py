"""Repeats a plain call with no checking or planning, which for a small model cost more than XLA."""

from collections.abc import Callable, Hashable, Mapping
from operator import is_
from typing import Any

import jax
import numpy as np

from onnx_jax import limits
from onnx_jax.blueprint import Blueprint
from onnx_jax.boundary import GIVEN
from onnx_jax.inputs import by_name
from onnx_jax.leaves import Leaves
from onnx_jax.ops import faults
from onnx_jax.tracing.compiler import is_outermost
from onnx_jax.tracing.program import Program
from onnx_jax.tracing.weights import Weights

Shortcut = Callable[..., list[Any]]
Settings = tuple[int, ...] | None
"""The arguments whose values select the program, or None for a call that has no shortcut."""


class Shortcuts:
    def __init__(self, blueprint: Blueprint, leaves: Leaves) -> None:
        self._blueprint, self._leaves = blueprint, leaves
        self._settings: dict[Hashable, Settings] = {}
        self._by_setting: dict[Hashable, Shortcut] = {}
        self._seen: set[Hashable] = set()

    def call(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        keywords, values = _spread(inputs, named)
        signature = _signature(keywords, values)
        settings = self._settings.get(signature, ())
        key = _key(signature, settings, values)
        if run := self._by_setting.get(key):
            return run(*values)
        weights = self._leaves.weights
        results = self._blueprint.run(weights, inputs, named, None)
        if signature and weights.preparable and settings is not None:
            if len(self._seen) + len(self._by_setting) >= 2 * limits.CACHED_STAGES:
                self._settings, self._by_setting, self._seen = {}, {}, set()
            if key in self._seen:  # Not before, since the runner has to see that a call repeats.
                self._learn(signature, by_name(self._blueprint.inputs, inputs, named))
            self._seen.add(key)
        return results

    def _learn(self, signature: Hashable, given: dict[str, Any]) -> None:
        """A call has a shortcut if it is one program, on its arguments just as they came."""
        blueprint, weights = self._blueprint, self._leaves.weights
        plan, values = blueprint.begin(weights, (given,), {})
        names, arguments = [name + GIVEN for name in given], tuple(given.values())
        outputs, needed = plan.graph.outputs, [need.name for need in plan.needs]
        stage = blueprint.runner.stage(plan, values, weights, (None, ()))
        while stage.rest and not (stage.program or stage.on_host or stage.padded):
            needed += [need.name for need in stage.rest.needs]
            stage = blueprint.runner.stage(stage.rest, values, weights, (None, ()))
        program = stage.program if isinstance(stage.program, Program) else None
        is_whole = not (stage.rest or stage.on_host)
        as_given = len(values) == len(names) and all(map(is_, map(values.get, names), arguments))
        if program and is_whole and as_given and program.outputs == outputs and not program.waits:
            settings = tuple(map(names.index, needed))
            run = _shortcut(program, weights, names)
            self._by_setting[_key(signature, settings, arguments)] = run
            self._settings[signature] = settings
        else:
            self._settings[signature] = None


def _spread(inputs: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """The names that a call gives, and all its arguments in the order of `by_name`."""
    if len(inputs) == 1 and type(inputs[0]) is dict:
        return (*inputs[0], *named), (*inputs[0].values(), *named.values())
    return (tuple(named), (*inputs, *named.values())) if named else ((), inputs)


def _signature(keywords: tuple[str, ...], values: tuple[Any, ...]) -> Hashable:
    if not is_outermost():
        return None
    key = [jax.enable_x64.value, keywords]
    for x in values:
        if type(x) is not np.ndarray and type(x).__name__ != "ArrayImpl":
            return None
        key += x.shape, x.dtype
    return tuple(key)


def _key(signature: Hashable, settings: Settings, values: tuple[Any, ...]) -> Hashable:
    return (signature, *(values[at].tobytes() for at in settings)) if settings else signature


def _shortcut(program: Program, weights: Weights, names: list[str]) -> Shortcut:
    forward, order = program.forward(weights), [names.index(name) for name in program.inputs]

    def reordered(*values: Any) -> list[Any]:
        return forward(*[values[at] for at in order])

    run = forward if names == program.inputs else reordered

    def run_with_care(*values: Any) -> list[Any]:
        with jax.enable_x64(True):
            results, report = jax.tree.unflatten(program.structure, run(*values))
        if report is not None:
            faults.raise_from(np.asarray(report), program.messages)
        return results

    plain: Any = jax.tree.structure(([0] * len(program.outputs), None))
    return run if plain == program.structure and not program.wide else run_with_care
