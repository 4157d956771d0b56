"""Repeats a plain call with no checking or planning, which for a tiny model cost more than XLA."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from onnx_jax import limits
from onnx_jax.blueprint import Blueprint
from onnx_jax.boundary import GIVEN
from onnx_jax.tracing.compiler import is_outermost
from onnx_jax.tracing.weights import Weights

Shortcut = Callable[..., list[Any]]


class Shortcuts(dict[tuple[Any, ...] | None, Shortcut | None]):
    """By the signature of the inputs: a shortcut, or None for a call that can't have one."""

    def learn(self, blueprint: Blueprint, weights: Weights, inputs: tuple[Any, ...]) -> None:
        """Called after the long way has succeeded on these inputs."""
        if (key := signature(inputs)) and key not in self and weights.preparable:
            if len(self) >= limits.CACHED_STAGES:
                self.clear()
            self[key] = _shortcut(blueprint, weights, inputs)


def signature(inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if not is_outermost():
        return None
    key = [jax.enable_x64.value]
    for x in inputs:
        if type(x) is not np.ndarray and type(x).__name__ != "ArrayImpl":
            return None
        key += x.shape, x.dtype
    return tuple(key)


def _shortcut(blueprint: Blueprint, weights: Weights, inputs: tuple[Any, ...]) -> Shortcut | None:
    infos = blueprint.inputs
    if [x.dtype for x in inputs] != [info.dtype for info in infos]:
        return None
    plan = blueprint.plan(frozenset(info.name for info in infos), not jax.enable_x64.value)
    values = {info.name + GIVEN: x for info, x in zip(infos, inputs)}
    stage = blueprint.runner.stage(plan, values, weights, (None, ()))
    program = stage.program
    if not program or stage.rest or stage.on_host or program.wide or program.messages:
        return None
    if program.waits or program.outputs != plan.graph.outputs:
        return None
    forward = program.forward(weights)
    if program.inputs == list(values):
        return forward
    order = [list(values).index(name) for name in program.inputs]
    return lambda *inputs: forward(*[inputs[at] for at in order])
