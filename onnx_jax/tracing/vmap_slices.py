"""Does for a batch that `jax.vmap` adds what `batch_slices` does for a model's own."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.custom_batching import custom_vmap

Flat = Callable[..., list[Any]]


def mapped_in_slices(function: Flat, count: int) -> Flat:
    """The same function, which `vmap` gives at most `count` samples at a time."""
    mapped = custom_vmap(function)

    @mapped.def_vmap
    def rule(size: int, is_batched: list[bool], *arguments: Any) -> Any:
        batched = {at: x for at, x in enumerate(arguments) if is_batched[at]}
        varying: set[int] = set()

        def one(samples: dict[int, Any]) -> tuple[list[Any], list[Any]]:
            """The results that differ between samples, and the others."""
            results = function(*(samples.get(at, x) for at, x in enumerate(arguments)))
            varying.update(_batched_positions(results))
            own = [x if at in varying else None for at, x in enumerate(results)]
            return own, [None if at in varying else x for at, x in enumerate(results)]

        with jax.enable_x64(True):
            if jax.export.is_symbolic_dim(size) or size <= count:
                own, shared = jax.vmap(one, out_axes=(0, None))(batched)
            else:
                even = max(n for n in range(1, count + 1) if size % n == 0)
                own, copies = lax.map(one, batched, batch_size=even if 2 * even > count else count)
                shared = jax.tree.map(lambda x: x[0], copies)
        results = [y if x is None else x for x, y in zip(own, shared)]
        return results, [x is not None for x in own]

    return mapped


def _batched_positions(values: list[Any]) -> list[int]:
    """A result that no mapped input reaches must stay unmapped, since a shape may depend on it."""
    positions: list[int] = []
    watch = custom_vmap(lambda *values: values)

    @watch.def_vmap
    def note(size: int, is_batched: list[bool], *values: Any) -> Any:
        positions.extend(at for at, flag in enumerate(is_batched) if flag)
        return values, tuple(is_batched)

    watch(*values)
    return positions
