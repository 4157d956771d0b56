"""Fourier transforms, their windows and the mel filter bank.

A signal's last axis holds a real part, or a real and an imaginary part.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import normalize_axis, single, to_dtype, widened

_ABOVE_THE_REAL_AXIS = 1e-30j
"""Far below rounding. PyTorch exports a phase as `atan(imag / real)`, plus pi if `imag > 0` and
minus pi if not, so an exactly real bin would give NaN or -pi where PyTorch has a number or +pi."""


@op("DFT", since=17, static=("dft_length", "axis"))
def dft(
    x: Array, dft_length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    """Before opset 20 `axis` is an attribute, which the schema makes 1 by default."""
    signal = _signal(x)
    axis = normalize_axis(-2 if axis is None else single(axis), x.ndim)
    if axis == signal.ndim:
        raise ValueError("the last axis holds real and imaginary parts, and can't be transformed")
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = _positive("dft_length", length if dft_length is None else dft_length)
    if inverse and onesided:
        return jnp.fft.irfft(signal, length, axis)[..., None].astype(x.dtype)
    if inverse:
        return _parts(jnp.fft.ifft(signal, length, axis), x.dtype)
    return _parts(_spectrum(signal, length, axis, onesided), x.dtype)


@op("STFT", since=17, static=("frame_step", "frame_length"))
def stft(
    x: Array,
    frame_step: Any,
    window: Array | None = None,
    frame_length: Any = None,
    *,
    onesided: int = 1,
) -> Array:
    # PyTorch exports real signals with no axis for the parts.
    signal = _signal(x[..., None] if x.ndim == 2 else x)
    if signal.ndim != 2:
        raise ValueError(f"the signal must have rank 3, not {x.ndim}")
    total = signal.shape[1]
    if frame_length is None:
        frame_length = total if window is None else window.size
    length, step = _positive("frame_length", frame_length), _positive("frame_step", frame_step)
    if window is not None and window.shape != (length,):
        raise ValueError(f"the window has shape {window.shape}, but frames have length {length}")
    starts = lax.iota(np.int32, jax.core.max_dim((total - length) // step + 1, 0)) * step
    if starts.size == 0:
        raise ValueError(f"a signal of length {total} is shorter than a frame of {length}")
    frames = jax.vmap(lambda at: lax.dynamic_slice_in_dim(signal, at, length, 1), 0, 1)(starts)
    windowed = frames if window is None else frames * widened(window)
    return _parts(_spectrum(windowed, length, -1, onesided) + _ABOVE_THE_REAL_AXIS, x.dtype)


@op("HannWindow", since=17, static=("size",))
def hann_window(size: np.ndarray, *, output_datatype: int = 1, periodic: int = 1) -> np.ndarray:
    return _cosine_sum((0.5, -0.5), size, periodic, output_datatype)


@op("HammingWindow", since=17, static=("size",))
def hamming_window(
    size: np.ndarray,
    *,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> np.ndarray:
    """From opset 29 the coefficients are attributes, and the schema has other defaults."""
    return _cosine_sum((alpha, -beta), size, periodic, output_datatype)


@op("BlackmanWindow", since=17, static=("size",))
def blackman_window(size: np.ndarray, *, output_datatype: int = 1, periodic: int = 1) -> np.ndarray:
    return _cosine_sum((0.42, -0.5, 0.08), size, periodic, output_datatype)


@op("MelWeightMatrix", since=17, static=("bands", "dft_length", "sample_rate", "lowest", "highest"))
def mel_weight_matrix(
    bands: np.ndarray,
    dft_length: np.ndarray,
    sample_rate: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    *,
    output_datatype: int = 1,
) -> np.ndarray:
    """Triangles whose corners are spread evenly in mels, then moved down to whole bins."""
    length, rate = _positive("dft_length", dft_length), _positive("sample_rate", sample_rate)
    hertz = np.array([single(lowest), single(highest)], np.float64)
    if not 0 <= hertz[0] <= hertz[1] or (length + 1) * hertz[1] // rate > length // 2:
        raise ValueError(f"the edges {hertz} must rise from 0 to at most half the sample rate")
    check_table(length // 2 + 1, single(bands) + 2)
    low, high = np.log1p(hertz / 700)  # Mels, but for a factor that cancels.
    corners = 700 * np.expm1(np.linspace(low, high, single(bands) + 2, endpoint=False))
    corners = (length + 1) * corners // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slope_length = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return np.maximum(1 - abs(bins - peak) / slope_length, 0).astype(to_dtype(output_datatype))


def _signal(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError("the last axis must hold a real part, or a real and an imaginary part")
    x = widened(x)
    return x[..., 0] if x.shape[-1] == 1 else lax.complex(x[..., 0], x[..., 1])


def _spectrum(signal: Array, length: int, axis: int, onesided: int) -> Array:
    if jnp.iscomplexobj(signal):
        if onesided:
            raise ValueError("a complex signal has no one-sided spectrum")
        return jnp.fft.fft(signal, length, axis)
    half = jnp.fft.rfft(signal, length, axis)
    if onesided:
        return half
    mirrored = jnp.flip(lax.slice_in_dim(half, 1, (length + 1) // 2, axis=axis), axis)
    return jnp.concatenate([half, mirrored.conj()], axis)


def _parts(z: Array, dtype: np.dtype) -> Array:
    return jnp.stack([z.real, z.imag], -1).astype(dtype)


def _cosine_sum(weights: Sequence[float], size: Any, periodic: int, element_type: int) -> Any:
    size = single(size)
    if size < 0:
        raise ValueError(f"the size must not be negative, but is {size}")
    check_table(size, len(weights))
    angles = 2 * np.pi * np.arange(size) / max(size if periodic else size - 1, 1)
    total = np.cos(np.outer(angles, range(len(weights)))) @ np.array(weights)
    return total.astype(to_dtype(element_type))


def _positive(name: str, value: Any) -> Any:
    number = single(value)
    if isinstance(number, int) and number < 1:
        raise ValueError(f"{name} must be positive, not {number}")
    return number
