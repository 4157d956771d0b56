"""Small graphs of the kinds that simulators and losses have, in the forms that PyTorch exports."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from models.zoo.entry import Entry, Inputs, Sampler

NODES, EDGES, WIDTH = 5_000, 30_000, 64
POINTS, CELLS, SAMPLES = 2_048, 512, 16_000

MESSAGE_PASSING = "(float[N, 64] x0, int64[E] sources, int64[E, 1] sinks) => (float[N, 64] x3)"
MESSAGES = """
    features{n} = MatMul(x{n}, w)
    messages{n} = Gather(features{n}, sources)
    shape{n} = Shape(messages{n})
    indices{n} = Expand(sinks, shape{n})
    sums{n} = ScatterElements <reduction = "add"> (x{n}, indices{n}, messages{n})
    x{next} = Tanh(sums{n})"""

CHAMFER = """(float[B, N, 1, 3] some, float[B, 1, M, 3] others) => (float[B] y) {
    steps = Sub(some, others)
    squares = Mul(steps, steps)
    distances = ReduceSum <keepdims = 0> (squares, last)
    to_others = ReduceMin <keepdims = 0> (distances, last)
    to_some = ReduceMin <keepdims = 0> (distances, one)
    nearest = Concat <axis = 1> (to_others, to_some)
    y = ReduceMean <keepdims = 0> (nearest, last)
}"""

DIFFUSION = "(float[B, H, W] x0) => (float[B, H, W] x8)"
STENCIL = """
    padded{n} = Pad(x{n}, border)
    up{n} = Slice(padded{n}, above, above_end, plane)
    down{n} = Slice(padded{n}, below, below_end, plane)
    left{n} = Slice(padded{n}, before, before_end, plane)
    right{n} = Slice(padded{n}, after, after_end, plane)
    around{n} = Sum(up{n}, down{n}, left{n}, right{n}, x{n})
    x{next} = Mul(around{n}, fifth)"""
NEIGHBOURS = {
    "border": [0, 1, 1, 0, 1, 1],
    "plane": [1, 2],
    **{"above": [0, 1], "above_end": [-2, -1], "below": [2, 1], "below_end": [2**31, -1]},
    **{"before": [1, 0], "before_end": [-1, -2], "after": [1, 2], "after_end": [-1, 2**31]},
}

WINDOWS = """(float[B, 16000] x) => (float[B, 64] y) {
    first = Slice(x, zero, width, one)
    y = Loop(count, yes, first) <body = step (int64 i, bool going, h) => (bool on, next) {
        on = Identity(going)
        start = Mul(i, hop)
        end = Add(start, width)
        window = Slice(x, start, end, one)
        mixed = Gemm(h, w, window)
        next = Tanh(mixed)
    }>
}"""


def from_text(
    name: str, graph: str, sampler: Sampler, stored: Callable[[], dict[str, Any]]
) -> Entry:
    def recipe(path: Path) -> None:
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {name} {graph}')
        tensors = (numpy_helper.from_array(np.asarray(x), key) for key, x in stored().items())
        model.graph.initializer.extend(tensors)
        onnx.save(model, path)

    return Entry(name, recipe, sampler)


def repeated(signature: str, step: str, count: int) -> str:
    return signature + " {" + "".join(step.format(n=n, next=n + 1) for n in range(count)) + "}"


def weights() -> Inputs:
    return {"w": np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH}


def random_graph(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    sources, sinks = rng.integers(0, batch * NODES, (2, batch * EDGES))
    features = rng.standard_normal((batch * NODES, WIDTH), np.float32)
    return {"x0": features, "sources": sources, "sinks": sinks[:, None]}


def clouds(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    some, others = rng.standard_normal((2, batch, POINTS, 3), np.float32)
    return {"some": some[:, :, None], "others": others[:, None]}


def noise(name: str, *shape: int) -> Sampler:
    return lambda rng, batch, length: {name: rng.standard_normal((batch, *shape), np.float32)}


FRAMES = {"zero": [0], "one": [1], "width": [WIDTH], "hop": [16], "count": 997, "yes": True}

ENTRIES = [
    from_text("graph_network", repeated(MESSAGE_PASSING, MESSAGES, 3), random_graph, weights),
    from_text("chamfer", CHAMFER, clouds, lambda: {"last": [-1], "one": [1]}),
    from_text(
        "stencil",
        repeated(DIFFUSION, STENCIL, 8),
        noise("x0", CELLS, CELLS),
        lambda: NEIGHBOURS | {"fifth": np.float32(0.2)},
    ),
    from_text("sliding_window", WINDOWS, noise("x", SAMPLES), lambda: FRAMES | weights()),
]
