"""Where a convolution's or a pool's window goes: strides, dilations and padding."""

from collections.abc import Sequence

import jax

from onnx_jax.kernels.window import Window
from onnx_jax.ops.values import Ints

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window(
    sizes: Sequence[int],
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    pads: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
) -> Window:
    """The window that a node's attributes describe, over an input of these spatial sizes."""
    rank = len(sizes)
    if (auto_pad or "NOTSET") not in AUTO_PADS:
        raise ValueError(f"auto_pad is {auto_pad!r}; it must be one of {AUTO_PADS}")
    flat = per_axis("pads", pads, 2 * rank, 0)
    result = Window(
        per_axis("kernel_shape", kernel, rank, 1),
        per_axis("strides", strides, rank, 1),
        per_axis("dilations", dilations, rank, 1),
        ((0, 0),) * rank if auto_pad == "VALID" else tuple(zip(flat[:rank], flat[rank:])),
    )
    if min(*result.kernel, *result.strides, *result.dilations, 1) < 1:
        raise ValueError("kernel sizes, strides and dilations must be positive")
    if not auto_pad.startswith("SAME"):
        return result
    totals = (
        jax.core.max_dim(0, (-(-size // stride) - 1) * stride + extent - size)
        for size, stride, extent in zip(sizes, result.strides, result.extents)
    )
    return result._replace(padding=tuple(shared_out(total, auto_pad) for total in totals))


def shared_out(total: int, auto_pad: str) -> tuple[int, int]:
    """Padding for both ends. An odd element goes last for SAME_UPPER, and else first."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def per_axis(name: str, values: Ints | None, count: int, default: int) -> tuple[int, ...]:
    if values is None or len(values) == 0:
        return (default,) * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries, but the input needs {count}")
    return tuple(values)
