"""Rules for the primitives that combine elements. Padding is first made a value with no effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim

from onnx_jax.kernels.convolution import convolve
from onnx_jax.kernels.window import Window
from onnx_jax.tracing.padding.movement import surrounded
from onnx_jax.tracing.padding.reshaping import reshaped
from onnx_jax.tracing.padding.values import Padded, Step, below

_KINDS = ("sum", "prod", "max", "min")


def _neutral(kind: str, dtype: np.dtype) -> Any:
    if kind == "and":
        return ~np.zeros((), dtype)
    if kind in ("sum", "or", "prod") or dtype == np.bool:
        return np.array(kind in ("prod", "min"), dtype)
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(jnp.iinfo(dtype).max if kind == "min" else jnp.iinfo(dtype).min, dtype)
    sign = 1 if kind == "min" else -1
    infinity = np.array(sign * np.inf).astype(dtype)
    return sign * jnp.finfo(dtype).max if np.isnan(infinity) else infinity


def _reduction(kind: str, step: Step, x: Padded, **params: Any) -> Array:
    axes = params["axes"] if "axes" in params else [params["axis"]]
    return step.bind(x.masked(axes, _neutral(kind, x.array.dtype)))


def _pooling(kind: str, step: Step, x: Padded, *, padding: Any, **params: Any) -> Array:
    if max(params["base_dilation"]) > 1:
        raise NotImplementedError("a window over spread elements")
    config = [(low, high, 0) for low, high in padding]
    whole = surrounded(x, _neutral(kind, x.array.dtype), config)
    return step.bind(whole, padding=((0, 0),) * whole.ndim)


def _product(step: Step, a: Padded, b: Padded, *, dimension_numbers: Any, **_: Any) -> Array:
    (a_axes, b_axes), _batch = dimension_numbers
    return step.bind(a.masked(a_axes, 0), b.masked(b_axes, 0))


def _convolution(step: Step, x: Padded, filters: Padded, *, padding: Any, **params: Any) -> Array:
    """Now that the sizes are known, the kernel that suits them is chosen."""
    rank = len(padding)
    data, (outputs, inputs, *taps), result = params["dimension_numbers"]
    is_ours = data == result == (0, rank + 1, *range(1, rank + 1))
    is_plain = max(*params["lhs_dilation"], params["batch_group_count"]) == 1
    varies = filters.varying_axes or any(map(is_symbolic_dim, jax.tree.leaves(padding)))
    if varies or not (is_ours and is_plain):
        raise NotImplementedError("a convolution that `convolve` didn't write")
    dtype = params["preferred_element_type"] or x.array.dtype
    arranged = filters.array.transpose(*taps, inputs, outputs).astype(dtype)
    window = Window(arranged.shape[:-2], params["window_strides"], params["rhs_dilation"], padding)
    mixed = (1 + at for at in range(rank) if window.kernel[at] > 1 or padding[at][1] > 0)
    groups = params["feature_group_count"]
    return convolve(x.masked(mixed, 0).astype(dtype), arranged, window, groups)


def _sort(step: Step, *operands: Padded, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    arrays, size = [x.array for x in operands], operands[0].shape[dimension]
    if not is_symbolic_dim(size):
        return step.bind(*arrays)
    is_padding = ~below(arrays[0].shape, dimension, step.sizes.true(size))
    return step.bind(is_padding, *arrays, num_keys=1 + num_keys)[1:]


def _top_k(step: Step, x: Padded, *, axis: int, **_: Any) -> list[Array]:
    """A tie goes to the lower index, so padding comes last. XLA ranks a NaN of all ones lowest."""
    dtype = x.array.dtype
    all_ones = np.array(-1, f"i{dtype.itemsize}").view(dtype)
    lowest = all_ones if jnp.issubdtype(dtype, jnp.floating) else _neutral("max", dtype)
    return step.bind(x.masked([axis], lowest))


def _fourier(step: Step, x: Padded, *, fft_lengths: Any, **_: Any) -> Array:
    if any(map(is_symbolic_dim, (*fft_lengths, *x.shape[-len(fft_lengths) :]))):
        raise NotImplementedError("a Fourier transform of a varying length")
    return step.bind(x.array)


def _random_bits(step: Step, key: Padded, **_: Any) -> Array:
    """An element's bits depend on its flat position alone, so the stream stays the same."""
    by_position = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    if key.shape or jax.random.key_impl(key.array) != "threefry2x32" or not by_position:
        raise NotImplementedError("a generator whose stream depends on the shape")
    flat = (np.prod(step.shape),)
    bits = step.bind(key.array, shape=step.sizes.padded(flat))
    return reshaped(Padded(bits, flat, step.sizes), step.shape)


RULES: dict[str, Callable[..., Any]] = {
    **{f"reduce_{kind}": partial(_reduction, kind) for kind in (*_KINDS, "or", "and")},
    **{f"cum{kind}": partial(_reduction, kind) for kind in _KINDS},
    **{f"arg{kind}": partial(_reduction, kind) for kind in ("max", "min")},
    **{f"reduce_window_{kind}": partial(_pooling, kind) for kind in ("sum", "max", "min")},
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "sort": _sort,
    "top_k": _top_k,
    "fft": _fourier,
    "random_bits": _random_bits,
}
