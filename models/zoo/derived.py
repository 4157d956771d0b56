"""Models after ONNX Runtime's transformer optimiser and its quantiser."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx

from models.zoo import text, vision
from models.zoo.entry import Entry

CALIBRATION_IMAGES = 16


def fuse(source: Entry, path: Path, *, float16: bool = False) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(source.fetch()), model_type="bert")
    if float16:
        model.convert_float_to_float16()
    model.save_model_to_file(str(path))


def halve(source: Entry, path: Path) -> None:
    """Float16 inside, float32 at the inputs and outputs."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source.fetch()))
    model.convert_float_to_float16(use_symbolic_shape_infer=False)
    model.save_model_to_file(str(path))


def quantize(source: Entry, path: Path, *, form: str, per_channel: bool) -> None:
    from onnxruntime import quantization

    prepared = path.with_name("prepared.onnx")
    quantization.quant_pre_process(source.fetch(), prepared, skip_symbolic_shape=True)
    if form == "dynamic":
        quantization.quantize_dynamic(prepared, path, per_channel=per_channel)
    else:
        batches = (source.inputs(seed=seed + 1) for seed in range(CALIBRATION_IMAGES))
        quantization.quantize_static(
            prepared,
            path,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            quant_format=quantization.QuantFormat[form],
            per_channel=per_channel,
            # ONNX Runtime's advice for x86: signed in QDQ form, unsigned in operator form.
            activation_type=quantization.QuantType["QInt8" if form == "QDQ" else "QUInt8"],
        )
    prepared.unlink()


def derive(original: str, suffix: str, tool: Callable[..., None], **options: object) -> Entry:
    [source] = (entry for entry in vision.ENTRIES + text.ENTRIES if entry.name == original)
    recipe = partial(tool, source, **options)
    return replace(
        source, name=f"{original}_{suffix}", recipe=recipe, original=original, network=None
    )


ENTRIES = [
    *(derive(name, "optimized", fuse) for name in ("minilm", "bert")),
    *(derive(name, "optimized_fp16", fuse, float16=True) for name in ("minilm", "bert")),
    *(derive(name, "fp16", halve) for name in ("minilm", "bert")),
    *(
        derive(name, f"{form.lower()}{suffix}", quantize, form=form, per_channel=bool(suffix))
        for name in ("resnet50", "mobilenetv2")
        for form in ("dynamic", "QDQ", "QOperator")
        for suffix in ("", "_per_channel")
    ),
]
