"""A sliding window over the spatial axes of channels-last data."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.target import target

MOST_TAPS = 81
"""Each tap of a kernel that is spelled out adds to compile time."""


class Window(NamedTuple):
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    @classmethod
    def dense(cls, kernel: tuple[int, ...]) -> "Window":
        """With no stride, dilation or padding."""
        return cls(kernel, (1,) * len(kernel), (1,) * len(kernel), ((0, 0),) * len(kernel))

    @property
    def extents(self) -> tuple[int, ...]:
        """The kernel's sizes with its dilations."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations))

    @property
    def unpadded(self) -> "Window":
        return self._replace(padding=((0, 0),) * len(self.kernel))

    def output_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(
            jax.core.max_dim((size + sum(pads) - extent) // stride + 1, 0)
            for size, pads, extent, stride in zip(sizes, self.padding, self.extents, self.strides)
        )

    def edges(self) -> dict[tuple[int, ...], tuple[tuple[int, int], ...]]:
        """With no stride, a tap sees the data with this padding. A negative one cuts."""
        axes = list(zip(self.kernel, self.dilations, self.padding))
        return {
            tap: tuple(
                (low - at * step, high - (size - 1 - at) * step)
                for at, (size, step, (low, high)) in zip(tap, axes)
            )
            for tap in itertools.product(*map(range, self.kernel))
        }

    def padded(self, x: Array, fill: Any = 0) -> Array:
        config = [(0, 0, 0), *((low, high, 0) for low, high in self.padding), (0, 0, 0)]
        unpadded = all(pads == (0, 0) for pads in self.padding)
        return x if unpadded else lax.pad(x, np.array(fill, x.dtype), config)

    def cropped(self, x: Array) -> tuple[Array, "Window"]:
        """`x` without what a negative padding cuts, and the window with the rest of it."""
        crops = tuple((min(low, 0), min(high, 0)) for low, high in self.padding)
        pads = tuple((max(low, 0), max(high, 0)) for low, high in self.padding)
        return self._replace(padding=crops).padded(x), self._replace(padding=pads)

    def taps(self, x: Array, fill: Any = 0) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each position in the kernel, with what it sees of `x` at every output position."""
        if target().derivatives and max(self.strides) > 1:
            yield from self._taps_by_phase(x, fill)
            return
        sizes = self.output_sizes(x.shape[1:-1])
        padded = self.padded(x, fill)
        for tap in itertools.product(*map(range, self.kernel)):
            starts = [index * step for index, step in zip(tap, self.dilations)]
            ends = [
                at + (size - 1) * step + 1 for at, size, step in zip(starts, sizes, self.strides)
            ]
            limits = (x.shape[0], *ends, x.shape[-1])
            yield tap, lax.slice(padded, (0, *starts, 0), limits, (1, *self.strides, 1))

    def _taps_by_phase(self, x: Array, fill: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
        """The gradient of a strided slice is a padding between elements, which XLA is slow at."""
        sizes, rank = self.output_sizes(x.shape[1:-1]), len(self.kernel)
        blocks = self.in_blocks(x, sizes, fill)
        by_phase = blocks.transpose(*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), -1)
        phases = jnp.unstack(lax.collapse(by_phase, 0, rank))
        phases = lax.optimization_barrier(phases) if x.dtype.kind != "i" else phases
        for tap in itertools.product(*map(range, self.kernel)):
            starts, phase = np.divmod(np.multiply(tap, self.dilations), self.strides)
            part = (slice(start, start + size) for start, size in zip(starts.tolist(), sizes))
            yield tap, phases[np.ravel_multi_index(phase, self.strides)][:, *part]

    def in_blocks(self, x: Array, sizes: Sequence[int], fill: Any = 0) -> Array:
        """What outputs of these sizes read, with each axis split in two: blocks and a stride."""
        counts = [n + (extent - 1) // s for n, extent, s in zip(sizes, self.extents, self.strides)]
        axes = zip(counts, self.strides, x.shape[1:-1], self.padding)
        pads = [(low, count * stride - size - low, 0) for count, stride, size, (low, _) in axes]
        padded = lax.pad(x, np.array(fill, x.dtype), [(0, 0, 0), *pads, (0, 0, 0)])
        return padded.reshape(x.shape[0], *itertools.chain(*zip(counts, self.strides)), x.shape[-1])
