"""Weight gradients beside PyTorch eager. The error is that of the norm of the whole gradient."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from benchmarks.case import Case, Row
from benchmarks.inference import side_by_side
from benchmarks.runtimes import OnnxJax, Torch
from models.zoo.entry import Inputs

# With BatchNormalization kept, the file has the same weights as the PyTorch module.
DEFAULT_MODELS = ["resnet50_bn", "minilm"]


def norm(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    return [np.sqrt(sum(np.square(array, dtype=np.float64).sum() for array in arrays))]


class OurGradient(OnnxJax):
    def transformed(self) -> Callable[[Inputs], Any]:
        def loss(params: dict[str, Any], inputs: Inputs) -> Any:
            outputs = self.model.apply(params, inputs)
            return abs(outputs[0] if isinstance(outputs, tuple) else outputs).mean()

        gradient, params = self.jax.jit(self.jax.grad(loss)), self.jax.device_put(self.model.params)
        return lambda inputs: gradient(params, inputs)

    def arrays(self, result: Any) -> list[np.ndarray]:
        return norm(map(np.asarray, result.values()))


class TorchGradient(Torch):
    def run(self, tensors: list[Any]) -> Any:
        loss = self.module(*tensors)[0].abs().mean()
        return self.torch.autograd.grad(loss, list(self.module.parameters()), allow_unused=True)

    def arrays(self, result: Any) -> list[np.ndarray]:
        return norm(super().arrays([gradient for gradient in result if gradient is not None]))


def measure(case: Case) -> list[Row]:
    return side_by_side(case, [OurGradient, TorchGradient], TorchGradient)
