"""A sliding window over the spatial axes of channels-last data."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax


class Window(NamedTuple):
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    @property
    def extents(self) -> tuple[int, ...]:
        """The kernel's sizes with its dilations."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations))

    def output_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(
            jax.core.max_dim((size + sum(pads) - extent) // stride + 1, 0)
            for size, pads, extent, stride in zip(sizes, self.padding, self.extents, self.strides)
        )

    def padded(self, x: Array, fill: Any = 0) -> Array:
        config = [(0, 0, 0), *((low, high, 0) for low, high in self.padding), (0, 0, 0)]
        unpadded = all(pads == (0, 0) for pads in self.padding)
        return x if unpadded else lax.pad(x, np.array(fill, x.dtype), config)

    def taps(self, x: Array, fill: Any = 0) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each position in the kernel, with what it sees of `x` at every output position."""
        sizes = self.output_sizes(x.shape[1:-1])
        padded = self.padded(x, fill)
        for tap in itertools.product(*map(range, self.kernel)):
            starts = [index * step for index, step in zip(tap, self.dilations)]
            ends = [
                at + (size - 1) * step + 1 for at, size, step in zip(starts, sizes, self.strides)
            ]
            limits = (x.shape[0], *ends, x.shape[-1])
            yield tap, lax.slice(padded, (0, *starts, 0), limits, (1, *self.strides, 1))
