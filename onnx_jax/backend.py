"""The `onnx.backend.base` interface. Results are NumPy arrays of the declared types."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import onnx
from onnx.backend.base import BackendRep

from onnx_jax.errors import UnsupportedError
from onnx_jax.files.schemas import newest_opset
from onnx_jax.files.single_node import model_of
from onnx_jax.loading import load
from onnx_jax.model import Model
from onnx_jax.outputs import Outputs

_PLATFORMS = {"CPU": "cpu", "CUDA": "gpu", "TPU": "tpu"}


class PreparedModel(BackendRep):
    def __init__(self, model: Model, device: Any) -> None:
        self.model = model
        self._device = device

    def run(self, inputs: Any, **options: Any) -> Outputs:
        """Takes a list, a mapping or one array. Random nodes with no seed get a fresh key."""
        if not isinstance(inputs, Mapping):
            inputs = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        with jax.enable_x64(True), jax.default_device(self._device):
            if "rng" not in options and self.model._blueprint.needs_rng:
                options["rng"] = jax.random.key(np.random.default_rng().integers(2**63))
            arguments = [inputs] if isinstance(inputs, Mapping) else inputs
            result = self.model(*arguments, rng=options.get("rng"))
        names = tuple(info.name for info in self.model.outputs)
        return Outputs(names, map(_to_numpy, [result] if len(names) == 1 else result))


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_numpy(item) for item in value]
    return np.asarray(value) if isinstance(value, jax.Array) else value


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """Loads a model. Of the `options`, those that `onnx_jax.load` has are passed on."""
    if not (found := _find_device(device)):
        raise UnsupportedError(f"JAX has no device {device!r} here.")
    known = {k: v for k, v in options.items() if k in ("precision", "optimize", "ops")}
    with jax.default_device(found):
        return PreparedModel(load(model, **known), found)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> Outputs:
    return prepare(model, device, **options).run(inputs, **options)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    **options: Any,
) -> Outputs:
    """Runs one node at `opset_version`, by default the newest."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), (x for x in inputs if x is not None)))
    opset = options.get("opset_version", newest_opset(node.domain))
    return run_model(model_of(node, opset), inputs, device, **options)


def supports_device(device: str) -> bool:
    return _find_device(device) is not None


def _find_device(name: str) -> Any:
    kind, _, index = name.upper().partition(":")
    try:
        return jax.devices(_PLATFORMS[kind])[int(index or 0)]
    except (KeyError, RuntimeError, IndexError, ValueError):
        return None
