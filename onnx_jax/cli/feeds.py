"""A model's inputs from the command line: files, numbers, or random draws."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx
from onnx import numpy_helper

from onnx_jax.cli.request import Request
from onnx_jax.cli.terminal import show
from onnx_jax.errors import InputError, suggestion
from onnx_jax.explore.text import actual_type, declared_type
from onnx_jax.files.tensors import Storage
from onnx_jax.graph import ValueInfo
from onnx_jax.inputs import checked, complete
from onnx_jax.model import Model

_SUFFIXES = (".npy", ".npz", ".pb")


def feeds(model: Model, request: Request) -> dict[str, Any]:
    """Every input, in its declared type. Missing ones are drawn only if the user asked for that."""
    given = read_inputs(model, request.inputs or [])
    if not request.inputs or request.dims or request.shapes:
        generator = np.random.default_rng(request.seed)
        sizes = _sizes_in(given, model.inputs)
        for info in sized(model.inputs, request, sizes):
            if info.name not in given and not info.optional:
                given[info.name] = array = _drawn(info, generator)
                show(f"Input {info.name!r} is random: {actual_type(array)}", "dim", aside=True)
    return complete(given, model.inputs)


def read_inputs(model: Model, arguments: Sequence[str]) -> dict[str, Any]:
    """Named values go to their inputs, and the others to the remaining inputs in order."""
    accepted = model._blueprint.accepted
    given: dict[str, Any] = {}
    unnamed = []
    for name, value in (pair for each in arguments for pair in _read_argument(each, accepted)):
        if name in given:
            raise InputError(f"input {name!r} is given twice.")
        if name is None:
            unnamed.append(value)
        else:
            given[name] = value
    free = [info.name for info in model.inputs if info.name not in given]
    if len(unnamed) > len(free):
        names = ", ".join(repr(info.name) for info in model.inputs) or "none"
        raise InputError(f"there are more files than inputs. The model takes: {names}.")
    return checked(given | dict(zip(free, unnamed)), accepted)


def _read_argument(
    argument: str, accepted: Mapping[str, ValueInfo]
) -> Iterator[tuple[str | None, Any]]:
    name, equals, rest = argument.partition("=")
    if not equals or Path(argument).is_file():
        yield from _read_file(Path(argument), accepted)
    elif rest.endswith(_SUFFIXES):
        yield from ((name, value) for _, value in _read_file(Path(rest), accepted, name))
    else:
        try:
            yield name, json.loads(rest)
        except ValueError:
            raise InputError(
                f"{rest!r} is neither a .npy, .npz or .pb file nor JSON, such as 3 or [1, 2]."
            ) from None


def _read_file(
    path: Path, accepted: Mapping[str, ValueInfo], wanted: str = ""
) -> list[tuple[str | None, Any]]:
    if path.suffix not in _SUFFIXES:
        raise InputError(f"input file {str(path)!r} must be a .npy, .npz or .pb file.")
    try:
        if path.suffix == ".npy":
            return [(None, np.load(path))]
        if path.suffix == ".npz":
            with np.load(path) as archive:
                names = [wanted] if wanted in archive else list(archive)
                return [(None if n.startswith("arr_") else n, archive[n]) for n in names]
        if wanted in accepted and accepted[wanted].kind == "sequence":
            return [(None, numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes())))]
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        return [(tensor.name if tensor.name in accepted else None, Storage().read(tensor))]
    except Exception as error:  # Each format's reader has errors of its own.
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"can't read {str(path)!r}: {reason}") from error


def sized(
    inputs: Sequence[ValueInfo], request: Request, known: Mapping[str, int]
) -> list[ValueInfo]:
    """The inputs' declarations, with the sizes from `--dim`, from `--shape` and already `known`."""
    names = {size for info in inputs for size in info.shape or () if isinstance(size, str)}
    dims = _settings("--dim", request.dims, sorted(names))
    shapes = _settings("--shape", request.shapes, [info.name for info in inputs])
    for name in (name for name, sizes in dims.items() if len(sizes) != 1):
        raise InputError(f"--dim takes one size for {name!r}.")
    sizes: dict[Any, int] = {**known, **{name: size for name, (size,) in dims.items()}}
    for info in inputs:
        if info.name in shapes:
            stand_in = np.broadcast_to(False, shapes[info.name])
            checked({info.name: stand_in}, {info.name: replace(info, dtype=None)})
            sizes = _named_sizes(info, shapes[info.name]) | sizes

    def shape_of(info: ValueInfo) -> Any:
        return shapes.get(info.name, info.shape and tuple(sizes.get(n, n) for n in info.shape))

    return [replace(info, shape=shape_of(info)) for info in inputs]


def _settings(
    option: str, arguments: list[str] | None, choices: list[str]
) -> dict[str, tuple[int, ...]]:
    settings = {}
    for argument in arguments or ():
        name, _, text = argument.rpartition("=")
        sizes = text.split(",") if text else []
        if not name or not all(size.strip().isdecimal() for size in sizes):
            raise InputError(f"{option} takes a name and whole numbers, as N=8, not {argument!r}.")
        if name not in choices:
            raise InputError(
                f"{option} names {name!r}, but the model has "
                f"{', '.join(map(repr, choices)) or 'no such names'}.{suggestion(name, choices)}"
            )
        settings[name] = tuple(map(int, sizes))
    return settings


def _named_sizes(info: ValueInfo, shape: Sequence[int]) -> dict[str, int]:
    return {name: size for name, size in zip(info.shape or (), shape) if isinstance(name, str)}


def _sizes_in(given: Mapping[str, Any], inputs: Sequence[ValueInfo]) -> dict[str, int]:
    found = (_named_sizes(info, getattr(given.get(info.name), "shape", ())) for info in inputs)
    return {name: size for sizes in found for name, size in sizes.items()}


def _drawn(info: ValueInfo, generator: np.random.Generator) -> np.ndarray:
    """Normal floats. Other types are 0 or 1, which suit a mask and an index alike."""
    if info.kind != "tensor" or info.dtype in (None, object) or info.shape is None:
        raise InputError(
            f"can't make up input {info.name!r}, a {declared_type(info)}. "
            f"Give it as {info.name}=FILE, or a tensor's shape as --shape {info.name}=1,3."
        )
    shape = tuple(size if isinstance(size, int) else 1 for size in info.shape)
    is_float = jnp.issubdtype(info.dtype, jnp.inexact)
    try:
        draw = generator.standard_normal(shape) if is_float else generator.integers(2, size=shape)
    except ValueError as error:
        raise InputError(f"can't make input {info.name!r} of shape {shape}: {error}") from error
    return draw.astype(info.dtype)
