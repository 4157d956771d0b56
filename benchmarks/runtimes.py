"""Each runtime at its best settings, behind one interface. Each is imported only when used."""

import os
import resource
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.case import Case
from models.zoo.entry import Inputs

Call = Callable[[], Any]

# XLA uses every core that the process may run on, so the peers get as many.
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Runtime(ABC):
    """The constructor does what isn't timed, such as imports."""

    name: str

    def __init__(self, case: Case) -> None:
        self.case = case

    @abstractmethod
    def load(self) -> None: ...

    @abstractmethod
    def call_on(self, inputs: Inputs) -> Call:
        """A function that runs the model on `inputs` and waits for the result."""

    def arrays(self, result: Any) -> list[np.ndarray]:
        return [np.asarray(output) for output in result]

    def peak_bytes(self) -> int:
        """Of the whole process on a CPU, and of the device's memory on a GPU."""
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class OnnxJax(Runtime):
    name = "onnx_jax"

    def __init__(self, case: Case) -> None:
        import jax

        import onnx_jax

        super().__init__(case)
        self.jax, self.onnx_jax = jax, onnx_jax
        self.device = jax.devices(case.device)[0]

    def load(self) -> None:
        self.model = self.onnx_jax.load(self.case.entry.path, precision=self.case.precision)
        self.function = self.transformed()

    def transformed(self) -> Callable[..., Any]:
        if self.case.entry.random:
            return partial(self.model, rng=self.jax.random.key(0))
        return self.model

    def call_on(self, inputs: Inputs) -> Call:
        if self.case.device == "gpu":
            inputs = self.jax.device_put(inputs)
        function, wait = self.function, self.jax.block_until_ready
        return lambda: wait(function(inputs))

    def arrays(self, result: Any) -> list[np.ndarray]:
        return super().arrays(result if isinstance(result, tuple) else [result])

    def peak_bytes(self) -> int:
        if self.case.device == "gpu":
            return self.device.memory_stats()["peak_bytes_in_use"]
        return super().peak_bytes()


class Jitted(OnnxJax):
    """Scalar inputs are bound if they set a shape, as a sample rate that selects a branch may."""

    name = "jit"

    def transformed(self) -> Callable[..., Any]:
        from onnx_jax import DynamicShapeError

        inputs, self.settings = self.case.inputs(), {}
        try:
            self.jax.eval_shape(self.model, inputs)
        except DynamicShapeError:
            self.settings = {name: value for name, value in inputs.items() if not value.ndim}
        return self.jax.jit(self.model.bind(self.settings) if self.settings else self.model)

    def call_on(self, inputs: Inputs) -> Call:
        return super().call_on({name: x for name, x in inputs.items() if name not in self.settings})


class OnnxRuntime(Runtime):
    """Always on the CPU, in the file's own types."""

    name = "onnxruntime"

    def __init__(self, case: Case) -> None:
        import onnxruntime

        super().__init__(case)
        self.onnxruntime = onnxruntime

    def load(self) -> None:
        options = self.onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES
        options.log_severity_level = 3
        self.session = self.onnxruntime.InferenceSession(
            self.case.entry.path, options, ["CPUExecutionProvider"]
        )

    def call_on(self, inputs: Inputs) -> Call:
        return lambda: self.session.run(None, inputs)


class OpenVino(Runtime):
    """Compiled for each input shape, which is faster than its dynamic shapes."""

    name = "openvino"

    def __init__(self, case: Case) -> None:
        import openvino

        super().__init__(case)
        self.core = openvino.Core()

    def load(self) -> None:
        self.model = self.core.read_model(self.case.entry.path)

    def call_on(self, inputs: Inputs) -> Call:
        self.model.reshape({name: list(value.shape) for name, value in inputs.items()})
        settings = {
            # Left alone, it picks bfloat16 wherever the processor has it.
            "INFERENCE_PRECISION_HINT": "bf16" if self.case.precision == "bfloat16" else "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": CORES,
            "ENABLE_HYPER_THREADING": True,
        }
        request = self.core.compile_model(self.model, "CPU", settings).create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


class Torch(Runtime):
    """The module that the file was exported from, in eager mode and channels-last."""

    name = "torch"

    def __init__(self, case: Case) -> None:
        import torch

        super().__init__(case)
        if case.entry.network is None:
            raise ValueError(f"{case.name} has no PyTorch original")
        self.torch, self.module = torch, case.entry.network()
        self.device = "cuda" if case.device == "gpu" else "cpu"
        self.dtype = torch.bfloat16 if case.precision == "bfloat16" else torch.float32
        torch.set_num_threads(CORES)

    def load(self) -> None:
        backends = self.torch.backends
        tf32 = self.case.precision == "tensorfloat32"
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = tf32
        backends.cudnn.benchmark = True
        self.module.to(self.device, self.dtype, memory_format=self.torch.channels_last)

    def tensor(self, value: np.ndarray) -> Any:
        tensor = self.torch.from_numpy(value)
        layout = self.torch.channels_last if value.ndim == 4 else self.torch.contiguous_format
        dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(self.device, dtype, memory_format=layout)

    def run(self, tensors: list[Any]) -> Any:
        with self.torch.inference_mode():
            return self.module(*tensors)

    def call_on(self, inputs: Inputs) -> Call:
        tensors = [self.tensor(value) for value in inputs.values()]

        def call() -> Any:
            result = self.run(tensors)
            if self.device == "cuda":
                self.torch.cuda.synchronize()
            return result

        return call

    def arrays(self, result: Any) -> list[np.ndarray]:
        return [output.float().cpu().numpy() for output in result]

    def peak_bytes(self) -> int:
        if self.device == "cuda":
            return self.torch.cuda.max_memory_allocated()
        return super().peak_bytes()


class TorchCompiled(Torch):
    """With frozen weights, and with CUDA graphs on a GPU."""

    name = "torch.compile"

    def load(self) -> None:
        from torch._inductor import config

        super().load()
        self.torch.compiler.reset()  # Past a limit of recompilations, it runs eagerly in silence.
        config.freezing = True
        self.module = self.torch.compile(self.module, mode="reduce-overhead", dynamic=False)

    def run(self, tensors: list[Any]) -> Any:
        with self.torch.no_grad():
            return self.module(*tensors)


PEERS = {kind.name: kind for kind in (OnnxRuntime, OpenVino, Torch, TorchCompiled, Jitted)}
