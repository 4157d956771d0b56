"""Sequences, which are Python lists, and optionals, which are a value or None."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from onnx_jax.ops import faults
from onnx_jax.ops.bounds import check_pieces
from onnx_jax.ops.registry import op
from onnx_jax.ops.shapes import concat, split, squeeze, unsqueeze
from onnx_jax.ops.values import (
    Tensor,
    ints,
    is_known,
    is_text,
    normalize_axis,
    static,
    stays_on_host,
)

_MANY_ITEMS = 16


@op("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@op("SequenceConstruct", since=11)
def sequence_construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@op("SequenceLength", since=11)
def sequence_length(sequence: list[Tensor]) -> np.ndarray:
    return np.array(len(sequence), np.int64)


@op("SequenceAt", since=11, peek=("position",))
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    """Among items of one shape the position may be data, such as the counter of a loop."""
    uniform = len({item.shape for item in sequence}) == 1 and not is_text(sequence[0])
    if is_known(position) or not uniform:
        return sequence[_index(static(position), sequence)]
    _require_position(position, sequence, len(sequence))
    return lax.dynamic_index_in_dim(jnp.stack(sequence), position.reshape(()), keepdims=False)


@op("SequenceInsert", since=11, static=("position",))
def sequence_insert(
    sequence: list[Tensor], item: Tensor, position: np.ndarray | None = None
) -> list[Tensor]:
    if sequence and sequence[0].dtype != item.dtype:
        raise ValueError(f"a sequence of {sequence[0].dtype} can't hold {item.dtype}")
    at = len(sequence) if position is None else _index(position, sequence, past_end=True)
    return [*sequence[:at], item, *sequence[at:]]


@op("SequenceErase", since=11, static=("position",))
def sequence_erase(sequence: list[Tensor], position: np.ndarray | None = None) -> list[Tensor]:
    at = _index(np.array(-1) if position is None else position, sequence)
    return sequence[:at] + sequence[at + 1 :]


def _index(position: np.ndarray, sequence: list[Tensor], *, past_end: bool = False) -> int:
    _require_position(position, sequence, len(sequence) + past_end)
    return position.item() + len(sequence) * (position.item() < 0)


def _require_position(position: Tensor, sequence: list[Tensor], end: int) -> None:
    valid = (position >= -len(sequence)) & (position < end)
    faults.require(valid, position, f"a position is outside a sequence of {len(sequence)}")


@op("SplitToSequence", since=11, static=("lengths",))
def split_to_sequence(
    x: Tensor, lengths: np.ndarray | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    size = x.shape[normalize_axis(axis, x.ndim)]
    if lengths is not None and lengths.ndim:
        sizes = ints(lengths)
    else:
        step = 1 if lengths is None else lengths.item()
        if step <= 0:
            raise ValueError(f"it can't split into pieces of length {step}")
        check_pieces(size // step)
        sizes = [min(step, size - start) for start in range(0, size, step)]
    if not sizes and size == 0:
        return []
    pieces = split(x, sizes, axis=axis, num_outputs=len(sizes))
    # The standard ignores `keepdims` beside any lengths, but PyTorch's `unbind` gives a scalar 1.
    drops_axis = not keepdims and (lengths is None or lengths.tolist() == 1)
    return [squeeze(piece, [axis]) for piece in pieces] if drops_axis else list(pieces)


@op("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    if not sequence:
        raise ValueError("an empty sequence has nothing to concatenate")
    first = sequence[0]
    if len(sequence) < _MANY_ITEMS or len({x.shape for x in sequence}) > 1 or stays_on_host(first):
        return concat(*(unsqueeze(x, [axis]) if new_axis else x for x in sequence), axis=axis)
    # If they are the rows of one array, as a loop's are, XLA sees that here and compiles no slices.
    axis = normalize_axis(axis, first.ndim + bool(new_axis))
    rows = jnp.moveaxis(jnp.stack(sequence), 0, axis)
    return rows if new_axis else lax.collapse(rows, axis, axis + 2)


@op("Optional", since=15)
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@op("OptionalHasElement", since=15)
def optional_has_element(value: Any = None) -> np.ndarray:
    return np.array(value is not None)


@op("OptionalGetElement", since=15)
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
