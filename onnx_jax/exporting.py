"""A model as a `jax.export` artifact, which runs without ONNX and without this package."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from onnx_jax.blueprint import Blueprint
from onnx_jax.errors import Error, InputError
from onnx_jax.inputs import by_name
from onnx_jax.leaves import check_names
from onnx_jax.signatures import Signature, read_signature
from onnx_jax.tracing.weights import Weights

_KERNELS = {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}
"""Our name for each of `jax.export`'s platforms."""

_REFINEMENTS = 64
"""How often the symbols may be narrowed. Each time costs one more trace."""


def export(
    blueprint: Blueprint,
    weights: Weights,
    specs: tuple[Any, ...],
    platforms: Sequence[str] | None,
    constraints: Sequence[str],
) -> jax.export.Exported:
    platforms = [platforms] if isinstance(platforms, str) else platforms
    platforms = platforms or [jax.export.default_export_platform()]
    for name in set(platforms) - _KERNELS.keys():
        raise InputError(f"there is no platform {name!r}; the choices are {', '.join(_KERNELS)}.")
    kinds = {_KERNELS[name] for name in platforms}
    weights = Weights(weights.arrays)
    weights.platform = kinds.pop() if len(kinds) == 1 else "any"

    given = by_name(blueprint.inputs, specs, {})
    check_names(given, blueprint.accepted, "input")
    names = dict.fromkeys([*(info.name for info in blueprint.inputs), *given])

    callers_x64 = jax.enable_x64.value

    def onnx_model(*inputs: Any, rng: jax.Array | None = None) -> Any:
        with jax.enable_x64(callers_x64):
            results = blueprint.run(weights, (), dict(zip(names, inputs)), rng)
        return results[0] if len(results) == 1 else tuple(results)

    key = {"rng": jax.eval_shape(jax.random.key, 0)} if blueprint.needs_rng else {}
    exporter = jax.export.export(jax.jit(onnx_model), platforms=platforms)
    signature = read_signature([blueprint.accepted[name] for name in names], given, constraints)

    def attempt(specs: dict[str, Any]) -> jax.export.Exported:
        # Programs read a symbolic size as int64. Lowering a scan over it must do so too.
        with jax.enable_x64(True):
            return exporter(*specs.values(), **key)

    return _narrowing(attempt, signature)


def _narrowing(attempt: Callable[[dict[str, Any]], Any], signature: Signature) -> Any:
    """Tries again with what each failure tells of the symbols."""
    for remaining in reversed(range(_REFINEMENTS)):
        specs = signature.specs()
        try:
            return attempt(specs)
        except Error as error:
            if remaining and (refined := signature.refined(error)):
                signature = refined
                continue
            shapes = (spec.shape for spec in jax.tree.leaves(specs))
            if any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape):
                error.add_note(
                    "This export has symbolic sizes. Fixed ones in its specs may help, or "
                    "constraints=['seq <= 512'] and the like."
                )
            raise
