"""ONNX Runtime, as something to check and time against."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx

from onnx_jax.errors import UnsupportedError


def session(
    model: onnx.ModelProto, folder: Path | None, *, optimize: bool
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """A function from inputs to outputs, both by name, that runs on the CPU."""
    try:
        import onnxruntime
    except ImportError as error:
        raise UnsupportedError(
            "comparing with ONNX Runtime needs `pip install onnxruntime`."
        ) from error

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors come as exceptions too.
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    with _refusals():
        runtime = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    names = [output.name for output in runtime.get_outputs()]

    def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: _to_numpy(x) for name, x in inputs.items() if x is not None}
        with _refusals():
            return dict(zip(names, runtime.run(names, given)))

    return run


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_to_numpy, value))
    return np.asarray(value) if isinstance(value, jax.Array) else value


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors have no common base.
        raise UnsupportedError(f"ONNX Runtime can't run this: {str(error).strip()}") from error
