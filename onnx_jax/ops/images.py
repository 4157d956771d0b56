"""ImageDecoder, which needs Pillow."""

import io

import numpy as np

from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Tensor, concrete

_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
"""Those of the specification. Pillow has others, some of which start a program."""


@op("ImageDecoder", since=20, host=True)
def image_decoder(encoded: Tensor, *, pixel_format: str = "RGB") -> np.ndarray:
    try:
        from PIL import Image
    except ImportError:
        raise NotImplementedError("it needs Pillow: pip install 'onnx-jax[images]'") from None
    if pixel_format not in ("RGB", "BGR", "Grayscale"):
        raise ValueError(f"pixel_format is {pixel_format!r}, not 'RGB', 'BGR' or 'Grayscale'")
    mode, channels = ("L", 1) if pixel_format == "Grayscale" else ("RGB", 3)
    try:
        with Image.open(io.BytesIO(concrete(encoded).tobytes()), formats=_FORMATS) as image:
            pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except (OSError, SyntaxError, ValueError):  # The specification's answer to a broken stream.
        return np.zeros((0, 0, channels), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
