"""One XLA program: a static graph, traced once and compiled on first use."""

import operator
from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Var, jaxprs_in_params

from onnx_jax import limits
from onnx_jax.files.model_file import to_device
from onnx_jax.kernels.target import target, tracing_for
from onnx_jax.ops import faults
from onnx_jax.ops.scope import within
from onnx_jax.specs import StaticGraph, placeholder
from onnx_jax.tracing.budget import Budget
from onnx_jax.tracing.compiler import compiler_options, is_outermost
from onnx_jax.tracing.doubles import call_in_x64, holds_doubles
from onnx_jax.tracing.embedding import embed_smallest
from onnx_jax.tracing.interpreter import Interpreter
from onnx_jax.tracing.meshes import in_shard_map, no_mesh, on_any_mesh
from onnx_jax.tracing.split import Recipes, Trace
from onnx_jax.tracing.weights import Weights

Randomness = tuple[jax.Array | None, tuple[Any, ...]]
"""The caller's key, and the counters of the loops that run on the host around a program."""

_SURELY_FITS = 2**26
"""Bytes of a value."""


class Program:
    def __init__(
        self,
        graph: StaticGraph,
        interpreter: Interpreter,
        weights: Collection[str],
        constants: Mapping[str, jax.Array],
        randomness: Any,
        recipes: Recipes,
    ) -> None:
        arguments = graph.arguments
        stored = [name for name in arguments if name in weights or name in constants]
        self.inputs = [name for name in arguments if name not in weights and name not in constants]
        self.outputs = graph.outputs
        self.messages: list[str] = []

        def run(stored_values: list[Any], inputs: list[Any], randomness: Randomness) -> Any:
            values = dict(zip(stored, stored_values)) | dict(zip(self.inputs, inputs))
            rng, iterations = randomness
            with faults.collecting() as found, within(rng=rng, iterations=iterations):
                values = interpreter.run(graph, values)
            self.messages = found.messages
            report = found.report() if found.reports else None
            return [values[name] for name in graph.outputs], report

        # In `shard_map`, types tell which values differ between devices, so it traces anew.
        self._per_shard = jax.jit(tracing_for(target())(run))
        self._names = stored

        specs = (
            [placeholder(graph.specs[name]) for name in part] for part in (stored, self.inputs)
        )
        closed, results = jax.make_jaxpr(run, return_shape=True)(*specs, randomness)
        self._trace = trace = Trace(closed)
        self._results = jax.tree.structure(results)
        self._recipes = recipes
        self._options = compiler_options(target().platform)
        self._may_embed = target().platform == "gpu"
        self._compiled: dict[Hashable, Callable[..., list[Any]]] = {}
        variables = trace.jaxpr.invars[len(trace.jaxpr.invars) - len(closed.in_avals) :]
        self._stored: dict[Var, str] = dict(zip(variables, stored))
        self._input_vars = variables[len(stored) :]
        self._constants = {name: constants[name] for name in stored if name in constants}
        # Tables that operators build become arguments too: embedded, they cost several copies.
        for var in [var for var, x in trace.constants.items() if np.size(x) > limits.KNOWN_SIZE]:
            self._stored[var] = name = f"#{recipes.number(object())}"
            self._constants[name] = to_device(trace.constants.pop(var))
        largest = Budget(closed.in_avals).largest_in(trace.jaxpr)
        # The CPU allocates after the call has returned, so its failure has to be waited for.
        self.waits = largest > _SURELY_FITS and target().platform == "cpu"
        self.wide = _has_64_bits(trace.jaxpr)
        names = (name for node in graph.nodes for name in (*node.inputs, *node.outputs) if name)
        self._has_doubles = any(holds_doubles(graph.specs.get(name)) for name in names)

    def __call__(
        self, weights: Weights, values: Mapping[str, Any], randomness: Randomness
    ) -> tuple[list[Any], jax.Array | None]:
        """The outputs, and the report of faults if the program checks for any."""
        arguments = [values[name] for name in self.inputs], randomness
        inputs = jax.tree.leaves(arguments)
        outermost = is_outermost()
        shielded = self._has_doubles and not outermost and not jax.enable_x64.value
        call = call_in_x64 if shielded else operator.call
        with jax.enable_x64(True) if self.wide else nullcontext():
            if self.wide and not outermost:  # vmap would narrow a NumPy array that isn't batched.
                inputs = [jax.numpy.asarray(x, x.dtype) for x in inputs]
            if not outermost and in_shard_map():
                arrays = ChainMap(self._constants, weights.arrays)  # type: ignore[arg-type]
                given = jax.tree.unflatten(jax.tree.structure(arguments), inputs)
                return self._per_shard([arrays[name] for name in self._names], *given)
            if not weights.preparable:
                stored = self._stored_arrays(weights, self._stored)
                results = call(self._compile(prepared=False, outermost=outermost), *stored, *inputs)
            elif outermost:
                results = self.forward(weights)(*inputs)
            else:
                forward = self._compile(prepared=True, outermost=False)
                results = call(forward, *self.prepared(weights), *inputs)
        return jax.tree.unflatten(self._results, results)

    def forward(self, weights: Weights) -> Callable[..., list[Any]]:
        """The fastest function of the flat inputs, for calls outside any transformation."""
        if (forward := weights.forwards.get(self)) is None:
            prepared = self.prepared(weights)
            if self._may_embed:
                # Only the first weights: later ones come from training, and mustn't each compile.
                self._may_embed = False
                function, prepared = embed_smallest(self._function(self._preparable), prepared)
                compiled: Callable[..., Any] = jax.jit(function, compiler_options=self._options)
            else:
                compiled = self._compile(prepared=True, outermost=True)
            forward = weights.forwards[self] = partial(compiled, *prepared)
        return forward

    def _compile(self, *, prepared: bool, outermost: bool) -> Callable[..., list[Any]]:
        """With `prepare` left out, or else whole, which suits weights that are traced or change."""
        options = self._options if outermost else {}
        key = prepared, bool(options)
        if key not in self._compiled:
            function = self._function(self._preparable if prepared else self._stored)
            self._compiled[key] = jax.jit(function, compiler_options=options)
        return self._compiled[key]

    def _function(self, stored: Collection[Var]) -> Callable[..., list[Any]]:
        outputs = self._trace.jaxpr.outvars
        return on_any_mesh(self._trace.function([*stored, *self._input_vars], outputs), outputs)

    def prepared(self, weights: Weights) -> list[jax.Array]:
        """The first argument of `forward`, computed once for each set of weights."""
        if (prepared := weights.by_program.get(self)) is None:
            ready = {var: weights.by_recipe.get(number) for var, number in self._preparable.items()}
            plain = [var for var in ready if var in self._stored]
            ready.update(zip(plain, self._stored_arrays(weights, plain)))
            if missing := [var for var, array in ready.items() if array is None]:
                for var, array in zip(missing, self._prepare(weights, missing)):
                    ready[var] = weights.by_recipe[self._preparable[var]] = array
            prepared = weights.by_program[self] = list(ready.values())  # type: ignore[arg-type]
        return prepared

    def _prepare(self, weights: Weights, wanted: Sequence[Var]) -> list[jax.Array]:
        key = tuple(wanted)
        if key not in self._compiled:
            self._compiled[key] = jax.jit(
                on_any_mesh(self._trace.function(list(self._stored), wanted), wanted)
            )
        # Outside any transformation that is running, so that no tracer is cached.
        with no_mesh(), jax.core.eval_context(), jax.enable_x64(True):
            return self._compiled[key](*self._stored_arrays(weights, self._stored))

    @cached_property
    def _preparable(self) -> dict[Var, int]:
        return self._trace.preparable(self._stored, self._recipes)

    def _stored_arrays(self, weights: Weights, variables: Collection[Var]) -> list[Any]:
        names = (self._stored[var] for var in variables)
        return [self._constants[n] if n in self._constants else weights.arrays[n] for n in names]


def _has_64_bits(jaxpr: Any) -> bool:
    """Whether to run with x64 on. Leaving it alone saves a microsecond or two on each call."""
    variables = [*jaxpr.invars, *jaxpr.outvars, *(v for eqn in jaxpr.eqns for v in eqn.outvars)]
    inner = (each for eqn in jaxpr.eqns for each in jaxprs_in_params(eqn.params))
    wide = ("int64", "uint64", "float64", "complex128")
    found = any(getattr(var.aval, "dtype", None) in wide for var in variables)
    return found or any(map(_has_64_bits, inner))
