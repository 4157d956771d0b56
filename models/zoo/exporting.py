"""Exports from PyTorch, which is imported only when a recipe runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from models.zoo.entry import Entry, Sampler

Network = Callable[[], Any]
Axes = dict[str, dict[int, str]]

BATCH = {0: "batch"}
BATCH_AND_SEQUENCE = {0: "batch", 1: "sequence"}


def pretrained(architecture: str, repository: str) -> Network:
    def build() -> Any:
        import transformers

        return getattr(transformers, architecture).from_pretrained(repository).eval()

    return build


def untrained(architecture: str, **settings: Any) -> Network:
    """The architecture with seeded random weights, which needs no network."""

    def build() -> Any:
        import torch
        import transformers

        torch.manual_seed(0)
        kind = getattr(transformers, architecture)
        network = kind(kind.config_class(**settings)).eval()
        # Biases of zero and gains of one would be optimised away, as trained ones are not.
        for layer in network.modules():
            if isinstance(layer, torch.nn.Linear | torch.nn.LayerNorm):
                for vector in (each for each in layer.parameters() if each.ndim == 1):
                    vector.data += 0.02 * torch.randn_like(vector)
        return network

    return build


def positional(network: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """A `transformers` network as a module from a tuple of tensors to a tuple of tensors."""
    import torch

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = network

        def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            result = self.model(**dict(zip(inputs, tensors)))
            return tuple(result[name] for name in outputs)

    return Positional().eval()


def export(
    module: Any,
    sampler: Sampler,
    inputs: Axes,
    outputs: Axes,
    path: Path,
    *,
    dynamo: bool = False,
    fold: bool = True,
) -> None:
    """Writes `module` with either exporter. With `fold` off, BatchNormalization nodes stay."""
    import torch

    # An axis of size 1 would be taken for a constant, and an unpadded batch would lose its mask.
    sample = sampler(np.random.default_rng(0), 3, 24)
    options: dict[str, Any]
    if dynamo:
        options = {"dynamic_shapes": (tuple(inputs.values()),), "external_data": False}
    else:
        # Opset 14 predates LayerNormalization and Gelu, so both come out decomposed.
        options = {"dynamic_axes": inputs | outputs, "opset_version": 14}
    torch.onnx.export(
        module,
        tuple(torch.from_numpy(sample[name]) for name in inputs),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamo=dynamo,
        do_constant_folding=fold,
        verbose=False,
        **options,
    )


def exported(
    name: str, network: Network, sampler: Sampler, inputs: Axes, outputs: Axes, **options: bool
) -> Entry:
    """The entry for a `transformers` network. `options` are those of `export`."""

    def module() -> Any:
        return positional(network(), list(inputs), list(outputs))

    def recipe(path: Path) -> None:
        export(module(), sampler, inputs, outputs, path, **options)

    has_length = any(axes != BATCH for axes in inputs.values())
    return Entry(name, recipe, sampler, has_length=has_length, network=module)
