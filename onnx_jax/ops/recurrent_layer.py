"""What RNN, GRU and LSTM share: their attributes, directions, lengths and scan."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.hoisting import hoisted
from onnx_jax.kernels.products import is_product
from onnx_jax.kernels.target import target
from onnx_jax.ops import faults
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.gate_activations import gate_activations
from onnx_jax.ops.values import Tensor, widened

RUNS_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

Product = Callable[[Array], Array]
State = tuple[Array, ...]


class Cell(NamedTuple):
    """One direction of a layer."""

    project: Product
    """The product with the inputs, which needs no state. It gets every step at once."""
    bias: Tensor
    """Added to the projection in each step, which spares a pass over all of it."""
    step: Callable[..., State]
    """From one step's projection and the state's parts to the next state, the output first."""


class Layer:
    """The attributes that all recurrent operators share."""

    def __init__(
        self,
        default_activations: Sequence[str],
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        output_sequence: int = 0,  # Before opset 7 it only says whether Y may be left out.
    ) -> None:
        direction = "forward" if direction == "foward" else direction  # GRU-1's default.
        check_choice("direction", direction, RUNS_BACKWARD)
        self.backward = RUNS_BACKWARD[direction]
        self.count = len(self.backward)
        self.clip, self.hidden_size, self.batch_first = clip, hidden_size, bool(layout)
        each = len(default_activations)
        names = activations or [*default_activations] * self.count
        if len(names) not in (each * self.count, each * 2):
            raise ValueError(f"a {direction} layer takes {each * self.count} activations")
        functions = gate_activations(names, activation_alpha, activation_beta)
        self.activations = [functions[at * each : (at + 1) * each] for at in range(self.count)]

    def clipped(self, x: Array) -> Array:
        return x if self.clip is None else jnp.clip(x, -self.clip, self.clip)

    def size(self, x: Array, w: Array, r: Array, gates: int) -> int:
        """The hidden size, once the weights are seen to fit it."""
        size = self.hidden_size or r.shape[-1]
        _check_shape("W", w, self.count, gates * size, x.shape[-1])
        _check_shape("R", r, self.count, gates * size, size)
        return size

    def vectors(self, name: str, given: Array | None, parts: int, size: int) -> Tensor:
        """Biases or peepholes by direction and part. Absent ones are zero."""
        if given is None:
            return np.zeros((self.count, parts, size), np.float32)
        _check_shape(name, given, self.count, parts * size)
        return widened(given).reshape(self.count, parts, size)

    def run(
        self,
        cells: Sequence[Cell],
        size: int,
        x: Array,
        lengths: Array | None,
        *initial: Array | None,
    ) -> tuple[Array, ...]:
        """The outputs of all steps, then each part of the final state."""
        if x.ndim != 3:
            raise ValueError(f"X must have rank 3, not {x.ndim}")
        steps = self._relaid(widened(x))
        blank = self._relaid(jnp.zeros((self.count, steps.shape[1], size), steps.dtype))
        for part in initial:
            _check_shape("the initial state", part, *blank.shape)
        state = [self._relaid(blank if part is None else widened(part)) for part in initial]
        live = None if lengths is None else _live_steps(lengths, *steps.shape[:2])
        finals, outputs = zip(
            *(
                _scan(cell, steps, live, tuple(part[at] for part in state), backward)
                for at, (cell, backward) in enumerate(zip(cells, self.backward))
            )
        )
        y = jnp.stack([self._relaid(output) for output in outputs], 2 if self.batch_first else 1)
        last = (self._relaid(jnp.stack(parts)) for parts in zip(*finals))
        return tuple(result.astype(x.dtype) for result in (y, *last))

    def _relaid(self, x: Array) -> Array:
        """Goes between the node's layout and the one with the batch second."""
        return x.swapaxes(0, 1) if self.batch_first else x


def _scan(
    cell: Cell, steps: Array, live: Array | None, state: State, backward: bool
) -> tuple[State, Array]:
    """Steps that aren't `live` keep the state, so a backward pass starts at each row's own end."""

    def advance(old: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
        projected, is_live = inputs
        if target().platform == "cpu":  # A loop that slices its input isn't vectorised.
            projected = lax.optimization_barrier(projected)
        new = cell.step(projected + cell.bias, *old)
        if is_live is None:
            return new, new[0]
        kept = tuple(jnp.where(is_live, *pair) for pair in zip(new, old))
        return kept, jnp.where(is_live, new[0], 0)

    if live is not None:
        steps = jnp.where(live, steps, 0)  # A NaN in the padding must not reach a gradient.
    step = hoisted(advance)
    if target().derivatives:  # Computing the gates again is cheaper than memory to keep them in.
        step = jax.checkpoint(step, prevent_cse=False, policy=is_product)
    state, outputs = lax.scan(step, state, (cell.project(steps), live), reverse=backward)
    if live is not None:  # A row with no steps has no last output: zero, as in ONNX Runtime.
        state = tuple(jnp.where(live.any(0), part, 0) for part in state)
    return state, outputs


def _live_steps(lengths: Array, steps: int, batch: int) -> Array:
    _check_shape("sequence_lens", lengths, batch)
    live = lax.iota(lengths.dtype, steps)[:, None] < lengths
    faults.require(live.sum(0) == lengths, lengths, f"sequence_lens must be in [0, {steps}]")
    return live[..., None]


def _check_shape(name: str, given: Array | None, *shape: int) -> None:
    if given is not None and given.shape != shape:
        raise ValueError(f"{name} has shape {given.shape}, but the layer needs {shape}")
