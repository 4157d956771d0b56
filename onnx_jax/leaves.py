"""A model's weights as a pytree holds them, as programs take them, and as callers get them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from onnx_jax.boundary import as_held
from onnx_jax.errors import InputError, suggestion
from onnx_jax.specs import TensorSpec
from onnx_jax.tracing.meshes import no_mesh
from onnx_jax.tracing.weights import Weights

Params = Mapping[str, Any]


class Leaves:
    """JAX may put anything in a pytree, so `values` are only checked when the model runs."""

    def __init__(self, specs: Mapping[str, TensorSpec], values: Params) -> None:
        self.values = values
        self._specs = specs
        self._weights: Weights | None = None
        self._copies: dict[tuple[str, bool], jax.Array] = {}

    @property
    def weights(self) -> Weights:
        """The values in the file's types, which `jit` and `device_put` may have narrowed."""
        weights = self._weights or Weights(self.replaced())
        if weights.preparable:  # A converted tracer belongs to the trace that is running now.
            self._weights = weights
        return weights

    def replaced(self, *groups: Params) -> dict[str, jax.Array]:
        """All the weights, with those of the groups in place of their own."""
        values = dict(self.values)
        for group in groups:
            check_names(group, self._specs, "weight")
            values.update(group)
        return {name: _conformed(name, values[name], spec) for name, spec in self._specs.items()}

    def lend(self, names: Iterable[str]) -> dict[str, Any]:
        """Copies in JAX's current types, which a training step may donate. Each is made once."""
        return {name: self._lend(name) for name in names}

    def _lend(self, name: str) -> Any:
        value, key = self.values[name], (name, jax.enable_x64.value)
        if not is_concrete(value):
            return value
        copy = self._copies.get(key)
        if copy is None or copy.is_deleted():
            copy = self._copies[key] = copied(value, jax.dtypes.canonicalize_dtype(value.dtype))
        return copy


def check_names(given: Params, names: Collection[str], kind: str) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{kind}s must be a mapping by name, not a {type(given).__name__}.")
    for name in given.keys() - names:
        raise InputError(f"the model has no {kind} {name!r}.{suggestion(name, names)}")


def is_concrete(value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def copied(array: jax.Array, dtype: Any = None) -> jax.Array:
    """A buffer of its own, even inside a transformation. A tracer is left as it is."""
    if not is_concrete(array):
        return array
    with no_mesh(), jax.core.eval_context(), jax.enable_x64(True):
        return jnp.array(array, dtype, copy=True)


def _conformed(name: str, value: Any, spec: TensorSpec) -> jax.Array:
    array: Any = as_held(value) if isinstance(value, jax.Array) else np.asarray(value)
    if array.shape != spec.shape:
        raise InputError(f"weight {name!r} has shape {array.shape}; it must be {spec.shape}.")
    if isinstance(array, jax.Array) and array.dtype == spec.dtype:
        return array
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise InputError(f"weight {name!r} has type {array.dtype}; it must be {spec.dtype}.")
    with jax.enable_x64(True):
        if isinstance(array, jax.core.Tracer):
            return array.astype(spec.dtype)
        with jax.core.eval_context():
            return jax.device_put(array.astype(spec.dtype))
