"""Matches a call's arguments to the model's inputs, and checks them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from onnx_jax.boundary import as_held
from onnx_jax.errors import InputError, suggestion
from onnx_jax.files.declarations import DTYPES
from onnx_jax.graph import ValueInfo


def by_name(
    required: Sequence[ValueInfo], positional: tuple[Any, ...], named: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of any of the three forms of call."""
    takes_map = len(required) == 1 and required[0].kind == "map"
    if len(positional) == 1 and isinstance(positional[0], Mapping) and not takes_map:
        given = dict(positional[0])
    elif len(positional) > len(required):
        takes = f"{len(required)} inputs ({_names(required)})"
        raise InputError(f"the model takes {takes} but got {len(positional)}.")
    else:
        given = {info.name: value for info, value in zip(required, positional)}
    for name in given.keys() & named.keys():
        raise InputError(f"input {name!r} is given twice.")
    return {**given, **named}


def checked(given: Mapping[str, Any], accepted: Mapping[str, ValueInfo]) -> dict[str, Any]:
    for name in given.keys() - accepted.keys():
        raise InputError(
            f"the model has no input {name!r}.{suggestion(name, accepted)} "
            f"Its inputs are: {_names(list(accepted.values())[:20])}."
        )
    return {name: _converted(accepted[name], value) for name, value in given.items()}


def complete(given: dict[str, Any], required: Sequence[ValueInfo]) -> dict[str, Any]:
    if missing := [info for info in required if info.name not in given and not info.optional]:
        raise InputError(f"missing input {_names(missing)}. The model takes: {_names(required)}.")
    return {info.name: None for info in required} | given


def _names(infos: Sequence[ValueInfo]) -> str:
    return ", ".join(repr(info.name) for info in infos) or "none"


def _converted(info: ValueInfo, value: Any) -> Any:
    if value is None and info.optional:
        return None
    if info.kind == "map":
        if not isinstance(value, Mapping):
            raise InputError(f"input {info.name!r} is a map: pass a dict, not {_kind(value)}.")
        return value
    if info.kind == "sequence":
        if not isinstance(value, list | tuple):
            raise InputError(f"input {info.name!r} is a sequence: pass a list, not {_kind(value)}.")
        return [item if isinstance(item, Mapping) else _typed(info, item) for item in value]
    array = _typed(info, value)
    _check_shape(info, array.shape)
    return array


def _kind(value: Any) -> str:
    return f"a {type(value).__name__}"


def _typed(info: ValueInfo, value: Any) -> Any:
    """A NumPy array of the declared type, or a JAX array that the program may cast to it."""
    try:
        array = as_held(value) if isinstance(value, jax.Array) else _as_array(value)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"input {info.name!r} is not an array: {error}") from error
    dtype = info.dtype
    if dtype is None:  # Any type will do that ONNX has.
        dtype = array.dtype if array.dtype in DTYPES.values() else np.dtype(object)
    if dtype.hasobject:
        return _as_text(info, array)
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "O" and array.size and all(type(x) is int for x in array.ravel()):
        raise _misfit(info, max(array.ravel().tolist(), key=abs))  # NumPy has no type for it.
    if not (_is_ordinary(array.dtype, dtype) or array.size == 0):
        got = _kind(value) if array.dtype.kind == "O" else f"type {array.dtype}"
        raise InputError(f"input {info.name!r} got {got}; the model takes {dtype}.")
    if isinstance(array, jax.Array):
        return array
    converted = array.astype(dtype)
    if not jnp.issubdtype(dtype, jnp.inexact) and (changed := converted != array).any():
        raise _misfit(info, array[changed][0])
    return converted


def _misfit(info: ValueInfo, number: int) -> InputError:
    return InputError(f"input {info.name!r} holds {number}, which doesn't fit {info.dtype}.")


def _as_array(value: Any) -> Any:
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:  # A list, whose numbers jit has made tracers.
        return jnp.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _as_text(info: ValueInfo, array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray) and (array.dtype.kind in "OSUT" or array.size == 0):
        items = [
            x.decode(errors="surrogateescape") if isinstance(x, bytes) else x
            for x in array.ravel().tolist()
        ]
        if all(isinstance(item, str) for item in items):
            return np.array(items, object).reshape(array.shape)
    wanted = "numbers or strings" if info.dtype is None else "strings"
    raise InputError(f"input {info.name!r} got type {array.dtype}; the model takes {wanted}.")


def _is_ordinary(source: np.dtype, dtype: np.dtype) -> bool:
    """Whether the conversion keeps the meaning: no fraction or imaginary part is dropped."""
    ladder = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)
    steps = [[jnp.issubdtype(each, kind) for kind in ladder] for each in (source, dtype)]
    return all(map(any, steps)) and steps[0].index(True) <= max(steps[1].index(True), 1)


def _check_shape(info: ValueInfo, shape: tuple[int, ...]) -> None:
    def fits(sizes: tuple[int, ...]) -> bool:
        assert info.shape is not None
        pairs = zip(info.shape, sizes)
        same_rank = len(sizes) == len(info.shape)
        return same_rank and all(want == got for want, got in pairs if isinstance(want, int))

    if info.shape is None or fits(shape):
        return
    hint = ""
    if len(shape) == 4 and fits((shape[0], shape[3], *shape[1:3])):
        hint = "\nThe channels look last: try x.transpose(0, 3, 1, 2)."
    elif len(shape) == 4 and fits((shape[0], *shape[2:], shape[1])):
        hint = "\nThe channels look first: try x.transpose(0, 2, 3, 1)."
    elif fits((1, *shape)):
        hint = "\nThe batch axis looks missing: try x[None]."
    raise InputError(
        f"input {info.name!r} has shape {shape}; the model takes {info.describe_shape()}.{hint}"
    )
