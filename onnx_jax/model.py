"""The public object: an ONNX model as a pure JAX function."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from onnx_jax.blueprint import Blueprint
from onnx_jax.boundary import GIVEN
from onnx_jax.errors import InputError, suggestion
from onnx_jax.files.model_file import placed
from onnx_jax.graph import Graph, ValueInfo
from onnx_jax.inputs import by_name, checked, complete
from onnx_jax.ops.values import NeedsHost, concrete
from onnx_jax.outputs import Outputs
from onnx_jax.tracing.weights import Weights

Params = Mapping[str, Any]


@jax.tree_util.register_pytree_with_keys_class
class Model:
    """An immutable, pure function. As a pytree, its leaves are `params` and `state`.

    Make one with `onnx_jax.load`.
    """

    def __init__(self, blueprint: Blueprint, weights: Params) -> None:
        self._blueprint = blueprint
        self._weights = Weights(weights)

    @property
    def inputs(self) -> tuple[ValueInfo, ...]:
        """The required inputs, each with `name`, `dtype` and `shape`."""
        return self._blueprint.inputs

    @property
    def outputs(self) -> tuple[ValueInfo, ...]:
        """The outputs, each with `name`, `dtype` and `shape`."""
        return self._blueprint.outputs

    @property
    def params(self) -> dict[str, jax.Array]:
        """The trainable weights, under the file's names and in the file's layout."""
        return {name: self._weights.arrays[name] for name in self._blueprint.roles.params}

    @property
    def state(self) -> dict[str, jax.Array]:
        """BatchNormalization's running means and variances."""
        return {name: self._weights.arrays[name] for name in self._blueprint.roles.state}

    def __call__(self, /, *inputs: Any, rng: jax.Array | None = None, **named: Any) -> Any:
        """Inference, on inputs given by position, by name or as one mapping."""
        return self._packed(self._run(self._weights, inputs, named, rng))

    def apply(
        self, params: Params, /, *inputs: Any, rng: jax.Array | None = None, **named: Any
    ) -> Any:
        """The same function with other weights: any subset of `params` and `state`."""
        weights = Weights(self._updated(params), lasting=False)
        return self._packed(self._run(weights, inputs, named, rng))

    def bind(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> "Model":
        """A model with these inputs fixed as constants, so that they stay known under `jit`."""
        blueprint = self._blueprint
        constants = {}
        for name, value in checked({**(inputs or {}), **named}, blueprint.accepted).items():
            try:
                array = concrete(value)
            except NeedsHost:
                raise InputError(f"input {name!r} is traced; bind it outside jit.") from None
            exact = checked({name: array}, blueprint.accepted)[name]
            constants[name] = placed(exact.copy())
        kept = {name: x for name, x in self._weights.arrays.items() if name not in constants}
        bound = replace(
            blueprint,
            inputs=tuple(info for info in blueprint.inputs if info.name not in constants),
            roles=blueprint.roles.without(constants),
            weights={name: blueprint.weights[name] for name in kept},
            constants={**blueprint.constants, **constants},
            bound=blueprint.bound.union(constants),
        )
        return Model(bound, kept)

    def _run(
        self,
        weights: Weights,
        positional: tuple[Any, ...],
        named: Mapping[str, Any],
        rng: jax.Array | None,
        graph: Graph | None = None,
    ) -> list[Any]:
        blueprint = self._blueprint
        given = checked(by_name(blueprint.inputs, positional, named), blueprint.accepted)
        given = complete(given, blueprint.inputs)
        plan = blueprint.plan(frozenset(given), not jax.enable_x64.value, graph)
        values = {name + GIVEN: value for name, value in given.items()}
        return blueprint.runner.run(plan, values, weights, (_as_key(rng), ()))

    def _packed(self, results: list[Any]) -> Any:
        return results[0] if len(results) == 1 else Outputs(self._blueprint.graph.outputs, results)

    def _updated(self, params: Params) -> dict[str, Any]:
        specs = self._blueprint.weights
        if not isinstance(params, Mapping):
            raise InputError(f"params must be a mapping by name, not a {type(params).__name__}.")
        arrays = dict(self._weights.arrays)
        for name, array in params.items():
            if name not in specs:
                raise InputError(f"the model has no weight {name!r}.{suggestion(name, specs)}")
            shape, dtype = specs[name]
            if jnp.shape(array) != shape:
                raise InputError(
                    f"weight {name!r} has shape {jnp.shape(array)}; it must be {shape}."
                )
            with jax.enable_x64(True):
                arrays[name] = jnp.asarray(array, dtype)
        return arrays

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Blueprint]:
        arrays = self._weights.arrays
        return [
            (jax.tree_util.DictKey(n), arrays[n]) for n in self._blueprint.weights
        ], self._blueprint

    @classmethod
    def tree_unflatten(cls, blueprint: Blueprint, leaves: Iterable[Any]) -> "Model":
        return cls(blueprint, dict(zip(blueprint.weights, leaves)))


def _as_key(rng: Any) -> jax.Array | None:
    if rng is None or jnp.issubdtype(getattr(rng, "dtype", int), jax.dtypes.prng_key):
        return rng
    if jnp.shape(rng) != (2,):
        raise InputError(f"rng must be a key, such as jax.random.key(0), not {rng!r}.")
    return jax.random.wrap_key_data(rng)
