"""One XLA program: a static graph, traced once and compiled on first use."""

import operator
from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Var, jaxprs_in_params

from onnx_jax import limits
from onnx_jax.files.model_file import to_device
from onnx_jax.kernels.target import target, tracing_for
from onnx_jax.ops import faults
from onnx_jax.ops.scope import within
from onnx_jax.specs import StaticGraph, placeholder
from onnx_jax.tracing import rederiving
from onnx_jax.tracing.budget import Budget
from onnx_jax.tracing.compiler import compiler_options, is_outermost
from onnx_jax.tracing.doubles import call_in_x64, holds_doubles
from onnx_jax.tracing.early_reports import early_check, with_early_report
from onnx_jax.tracing.embedding import embed_smallest
from onnx_jax.tracing.interpreter import Interpreter
from onnx_jax.tracing.meshes import in_shard_map, no_mesh, on_any_mesh
from onnx_jax.tracing.split import Recipes, Trace
from onnx_jax.tracing.twins import call_with_twin
from onnx_jax.tracing.vmap_slices import mapped_in_slices
from onnx_jax.tracing.weights import Weights

Randomness = tuple[jax.Array | None, tuple[Any, ...]]
"""The caller's key, and the counters of the loops that run on the host around a program."""

_SURELY_FITS = 2**26
"""Bytes of a value."""


class Surroundings(NamedTuple):
    """What a program shares with its twin."""

    weights: Collection[str]
    constants: Mapping[str, jax.Array]
    randomness: Any
    recipes: Recipes
    messages: faults.Messages


class Program:
    def __init__(
        self,
        graph: StaticGraph,
        interpreter: Interpreter,
        surroundings: Surroundings,
        twin: Callable[[], "Program"] | None,
        slice_size: int | None,
    ) -> None:
        """Derivatives go through `twin()`, and `vmap` runs `slice_size` samples at a time."""
        weights, constants, randomness, recipes, messages = surroundings
        arguments = graph.arguments
        stored = [name for name in arguments if name in weights or name in constants]
        self.inputs = [name for name in arguments if name not in weights and name not in constants]
        self.outputs = graph.outputs
        self.messages = messages
        self._twin, self._slice_size = twin, slice_size

        def run(stored_values: list[Any], inputs: list[Any], randomness: Randomness) -> Any:
            values = dict(zip(stored, stored_values)) | dict(zip(self.inputs, inputs))
            rng, iterations = randomness
            with faults.collecting(messages) as found, within(rng=rng, iterations=iterations):
                values = interpreter.run(graph, values)
            report = found.report() if messages else None
            return [values[name] for name in graph.outputs], report

        # In `shard_map`, types tell which values differ between devices, so it traces anew.
        self._per_shard = jax.jit(tracing_for(target())(run))
        self._names = stored

        specs = (
            [placeholder(graph.specs[name]) for name in part] for part in (stored, self.inputs)
        )
        closed, results = jax.make_jaxpr(run, return_shape=True)(*specs, randomness)
        self._trace = trace = Trace(closed)
        self.structure = jax.tree.structure(results)
        self._recipes = recipes
        self._options = compiler_options(target().platform)
        self._rederives = rederiving.IS_NEEDED and twin is None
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
        checks_early = messages and stored and target().platform == "gpu"
        self._early_check = early_check(trace, self._input_vars) if checks_early else None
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
        outermost = is_outermost()
        given = {name: values[name] for name in self.inputs}
        shielded = self._has_doubles and not outermost and not jax.enable_x64.value
        with jax.enable_x64(True) if self.wide else nullcontext():
            if not outermost:
                results = self._transformed(weights, given, randomness, shielded)
            else:
                inputs = jax.tree.leaves((list(given.values()), randomness))
                results = self.forward(weights)(*inputs)
        return jax.tree.unflatten(self.structure, results)

    def _transformed(
        self, weights: Weights, given: dict[str, Any], randomness: Randomness, shielded: bool
    ) -> list[Any]:
        def run(program: Program, traced: dict[str, Any], given: Any, randomness: Any) -> list[Any]:
            chosen = Weights(traced, lasting=False) if traced else weights
            return program._traced(chosen, given, randomness, shielded)

        if self.wide:  # vmap would narrow a NumPy array that isn't batched.
            given = jax.tree.map(lambda x: jax.numpy.asarray(x, x.dtype), given)
        if not (twin := self._twin):
            return self._traced(weights, given, randomness, shielded)
        traced = {} if weights.preparable else dict(weights.arrays)
        return call_with_twin(
            partial(run, self), lambda *rest: run(twin(), *rest), traced, given, randomness
        )

    def _traced(
        self, weights: Weights, given: dict[str, Any], randomness: Randomness, shielded: bool
    ) -> list[Any]:
        arguments = [given[name] for name in self.inputs], randomness
        if in_shard_map():
            arrays = ChainMap(self._constants, weights.arrays)  # type: ignore[arg-type]
            return jax.tree.leaves(self._per_shard([arrays[n] for n in self._names], *arguments))
        function = self._compile(prepared=weights.preparable, outermost=False)
        call = call_in_x64 if shielded else operator.call
        return call(function, *self._leading(weights), *jax.tree.leaves(arguments))

    def _leading(self, weights: Weights) -> list[Any]:
        if weights.preparable:
            return self.prepared(weights)
        return self._stored_arrays(weights, self._stored)

    def forward(self, weights: Weights) -> Callable[..., list[Any]]:
        """The fastest function of the flat inputs, for calls outside any transformation."""
        jitted = self.jitted(weights)
        if self._early_check and weights.preparable:
            return partial(with_early_report, self._early_check, jitted)
        return jitted

    def jitted(self, weights: Weights) -> partial[list[Any]]:
        """The program itself, with the weights as its first arguments."""
        if not weights.preparable:
            return partial(self._compile(prepared=False, outermost=True), *self._leading(weights))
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
        key = prepared, outermost
        if key not in self._compiled:
            function = self._function(self._preparable if prepared else self._stored, outermost)
            if self._slice_size and not (outermost or self._has_doubles):
                function = mapped_in_slices(jax.jit(function), self._slice_size)
            self._compiled[key] = jax.jit(function, compiler_options=options)
        return self._compiled[key]

    def _function(
        self, stored: Collection[Var], outermost: bool = True
    ) -> Callable[..., list[Any]]:
        outputs = self._trace.jaxpr.outvars
        rederives = self._rederives and not outermost
        trace = rederiving.with_checkpoints(self._trace, stored) if rederives else self._trace
        return on_any_mesh(trace.function([*stored, *self._input_vars], outputs), outputs)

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
            function = self._trace.function(list(self._stored), wanted)
            self._compiled[key] = jax.jit(on_any_mesh(partial(_row_major, function), wanted))
        # Outside any transformation that is running, so that no tracer is cached.
        with no_mesh(), jax.core.eval_context(), jax.enable_x64(True):
            return self._compiled[key](*self._stored_arrays(weights, self._stored))

    @cached_property
    def _preparable(self) -> dict[Var, int]:
        return self._trace.preparable(self._stored, self._recipes)

    def _stored_arrays(self, weights: Weights, variables: Collection[Var]) -> list[Any]:
        names = (self._stored[var] for var in variables)
        return [self._constants[n] if n in self._constants else weights.arrays[n] for n in names]


def _row_major(function: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    """Left alone, XLA makes each transposed result twice, and keeps all the first copies."""
    return [jax.lax.optimization_barrier(x.ravel()).reshape(x.shape) for x in function(*arguments)]


def _has_64_bits(jaxpr: Any) -> bool:
    """Whether to run with x64 on. Leaving it alone saves a microsecond or two on each call."""
    variables = [*jaxpr.invars, *jaxpr.outvars, *(v for eqn in jaxpr.eqns for v in eqn.outvars)]
    inner = (each for eqn in jaxpr.eqns for each in jaxprs_in_params(eqn.params))
    wide = ("int64", "uint64", "float64", "complex128")
    found = any(getattr(var.aval, "dtype", None) in wide for var in variables)
    return found or any(map(_has_64_bits, inner))
