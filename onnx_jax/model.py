"""The public object: an ONNX model as a pure JAX function."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from onnx_jax import exporting
from onnx_jax.blueprint import Blueprint
from onnx_jax.errors import InputError
from onnx_jax.files import saving
from onnx_jax.files.model_file import to_device
from onnx_jax.graph import ValueInfo
from onnx_jax.leaves import Leaves, Params, check_names, copied, is_concrete
from onnx_jax.outputs import Outputs
from onnx_jax.shortcuts import Shortcuts
from onnx_jax.tracing.meshes import sharded_like
from onnx_jax.tracing.weights import Weights

if TYPE_CHECKING:
    from onnx_jax.explore.profiling import Profile


@jax.tree_util.register_pytree_with_keys_class
class Model:
    """An immutable, pure function. As a pytree, its leaves are `params` and `state`.

    Make one with `onnx_jax.load`.
    """

    def __init__(self, blueprint: Blueprint, weights: Params) -> None:
        self._blueprint = blueprint
        self._leaves = Leaves(blueprint.weights, weights)
        self._shortcuts = Shortcuts(blueprint, self._leaves)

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
        """The trainable weights, under the file's names and in its layout. They may be donated."""
        return self._leaves.lend(self._blueprint.roles.params)

    @property
    def state(self) -> dict[str, jax.Array]:
        """BatchNormalization's running means and variances. They may be donated."""
        return self._leaves.lend(self._blueprint.roles.state)

    def __call__(self, /, *inputs: Any, rng: jax.Array | None = None, **named: Any) -> Any:
        """Inference, on inputs given by position, by name or as one mapping."""
        if rng is None:
            return self._packed(self._shortcuts.call(inputs, named))
        return self._packed(self._blueprint.run(self._weights, inputs, named, rng))

    def apply(
        self, params: Params, /, *inputs: Any, rng: jax.Array | None = None, **named: Any
    ) -> Any:
        """The same function with other weights: any subset of `params` and `state`."""
        weights = Weights(self._leaves.replaced(params), lasting=False)
        return self._packed(self._blueprint.run(weights, inputs, named, rng))

    def train(
        self,
        params: Params,
        state: Params,
        /,
        *inputs: Any,
        rng: jax.Array | None = None,
        **named: Any,
    ) -> tuple[Any, dict[str, jax.Array]]:
        """The training pass: the outputs, and the new value of everything in `state`.

        A BatchNormalization whose statistics are in `state` uses the batch's and updates them.
        The others stay frozen. Dropout nodes drop, for which they need `rng`.
        """
        blueprint, count = self._blueprint, len(self.outputs)
        check_names(state, blueprint.roles.state, "running statistic")
        names = tuple(name for name in blueprint.roles.state if name in state)
        weights = Weights(self._leaves.replaced(params, state), lasting=False)
        results = blueprint.run(weights, inputs, named, rng, blueprint.for_training(names))
        new_state = {n: sharded_like(x, weights.arrays[n]) for n, x in zip(names, results[count:])}
        return self._packed(results[:count]), new_state

    def bind(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> "Model":
        """A model with these inputs fixed as constants, so that they stay known under `jit`."""
        bound = self._blueprint.bind({**(inputs or {}), **named})
        return Model(bound, {name: self._leaves.values[name] for name in bound.weights})

    def with_params(self, params: Params) -> "Model":
        """A model with copies of these weights: any subset of `params` and `state`."""
        weights = self._leaves.replaced(params)
        return Model(self._blueprint, weights | {name: copied(weights[name]) for name in params})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the original graph with this model's weights, as a standard ONNX file.

        Past 2 GB, the weights go to a file beside it. A failed save leaves the old model whole.
        """
        blueprint = self._blueprint
        tensors = {**blueprint.constants, **self._concrete_weights("saved").arrays}
        path = Path(path).expanduser()
        saving.save(blueprint.file.skeleton, tensors, blueprint.untied, path, blueprint.options.ops)

    def export(
        self, *specs: Any, platforms: Sequence[str] | None = None, constraints: Sequence[str] = ()
    ) -> jax.export.Exported:
        """The model ahead of time, with its weights inside and plain tuples as outputs.

        Args:
            specs: By position or in one mapping, a `jax.ShapeDtypeStruct`, an array or a shape
                such as `"batch, 3, 224, 224"`. An input with none keeps the file's shape.
            platforms: Any of `"cpu"`, `"cuda"`, `"rocm"` and `"tpu"`. By default, this machine's.
            constraints: Bounds on symbolic sizes, such as `"seq <= 512"`, beyond those derived.
        """
        weights = self._concrete_weights("exported")
        return exporting.export(self._blueprint, weights, specs, platforms, constraints)

    def trace(self, /, *inputs: Any, rng: jax.Array | None = None, **named: Any) -> dict[str, Any]:
        """Every value of the main graph, under the file's name and in its declared type."""
        from onnx_jax.explore.values import trace

        return trace(self._blueprint, self._weights, inputs, named, rng)

    def profile(self, /, *inputs: Any, rng: jax.Array | None = None, **named: Any) -> "Profile":
        """Where the time and the arithmetic of a call go, by ONNX node."""
        from onnx_jax.explore.profiling import profile

        return profile(self._blueprint, self._weights, inputs, named, rng)

    def __repr__(self) -> str:
        from onnx_jax.explore.summary import Summary

        return Summary(self._blueprint).brief()

    def _repr_html_(self) -> str:
        from onnx_jax.explore.page import notebook_view
        from onnx_jax.explore.summary import Summary

        return notebook_view(Summary(self._blueprint))

    @property
    def _weights(self) -> Weights:
        return self._leaves.weights

    def _concrete_weights(self, purpose: str) -> Weights:
        if not self._weights.preparable:
            raise InputError(f"the model's weights are traced, so it can't be {purpose} here.")
        return self._weights

    def _packed(self, results: list[Any]) -> Any:
        return results[0] if len(results) == 1 else Outputs(self._blueprint.graph.outputs, results)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Blueprint]:
        values, key = self._leaves.values, jax.tree_util.DictKey
        return [(key(name), values[name]) for name in self._blueprint.weights], self._blueprint

    def tree_flatten(self) -> tuple[list[Any], Blueprint]:
        return [self._leaves.values[name] for name in self._blueprint.weights], self._blueprint

    @classmethod
    def tree_unflatten(cls, blueprint: Blueprint, leaves: Iterable[Any]) -> "Model":
        return cls(blueprint, dict(zip(blueprint.weights, leaves)))

    def __reduce__(self) -> tuple[Any, ...]:
        leaves, blueprint = self.tree_flatten()
        return _restored, (blueprint, [np.asarray(x) if is_concrete(x) else x for x in leaves])


def _restored(blueprint: Blueprint, leaves: list[Any]) -> Model:
    placed = (to_device(x) if isinstance(x, np.ndarray) else x for x in leaves)
    return Model.tree_unflatten(blueprint, placed)
