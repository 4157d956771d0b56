"""The nine classic networks that ship in the `onnx` package, given weights and a batch axis.

As shipped, they fill their weights with one constant, so their outputs ignore the input.
"""

import math
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models.zoo.entry import Entry, Inputs
from models.zoo.samples import images, images_named

INPUT_NAMES = {
    "bvlc_alexnet": "data_0",
    "densenet121": "data_0",
    "inception_v1": "data_0",
    "inception_v2": "data_0",
    "resnet50": "gpu_0/data_0",
    "shufflenet": "gpu_0/data_0",
    "squeezenet": "data_0",
    "vgg19": "data_0",
    "zfnet512": "gpu_0/data_0",
}
MULTIPLIERS = {("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1)}


def revive(name: str, path: Path) -> None:
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph = model.graph
    rng = np.random.default_rng(0)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    [image] = (value for value in graph.input if value.name not in constants)
    for declared in (image, *graph.output):
        declared.type.tensor_type.shape.dim[0].dim_param = "batch"

    shapes = {name: value.shape for name, value in constants.items() if value.dtype == np.float32}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shapes[node.output[0]] = tuple(constants.pop(node.input[0]))
        graph.node.remove(node)

    origins = {name: name for name in shapes}  # Weights, also after a change of shape.
    for node in graph.node:
        if node.op_type in ("Reshape", "Unsqueeze") and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type == "Reshape":
            constants[node.input[1]] = np.array([0, *constants[node.input[1]][1:]])
        else:
            for position, value in enumerate(node.input):
                if weight := origins.get(value):
                    constants[weight] = draw(rng, shapes[weight], (node.op_type, position))

    # Scale the last layer so that the softmax after it is neither flat nor saturated.
    last = [node for node in graph.node if node.op_type in ("Conv", "Gemm")][-1]
    store(graph, image, constants)
    spread = value_of(model, last.output[0], {image.name: images(rng, 2)}).std()
    for value in last.input[1:]:
        constants[origins[value]] *= 2 / spread
    store(graph, image, constants)
    onnx.save(model, path)


def draw(rng: np.random.Generator, shape: tuple[int, ...], role: tuple[str, int]) -> np.ndarray:
    """A weight that keeps activations near unit size. `role` is its reader and input position."""
    if role in MULTIPLIERS:
        return rng.uniform(0.7, 1.2, shape).astype(np.float32)
    spread = math.sqrt(2 / math.prod(shape[1:])) if len(shape) > 1 else 0.05
    return spread * rng.standard_normal(shape, np.float32)


def store(graph: onnx.GraphProto, image: onnx.ValueInfoProto, constants: Inputs) -> None:
    """Sets the initializers. At these files' IR version, 3, each is also a graph input."""
    inputs = [onnx.ValueInfoProto.FromString(image.SerializeToString())]
    del graph.initializer[:], graph.input[:]
    for name, value in constants.items():
        tensor = numpy_helper.from_array(value, name)
        graph.initializer.append(tensor)
        inputs.append(helper.make_tensor_value_info(name, tensor.data_type, value.shape))
    graph.input.extend(inputs)


def value_of(model: onnx.ModelProto, name: str, inputs: Inputs) -> np.ndarray:
    import onnxruntime

    model.graph.output.add(name=name)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    model.graph.output.pop()
    return session.run([name], inputs)[0]


ENTRIES = [
    Entry(f"light_{name}", partial(revive, name), images_named(input_name))
    for name, input_name in INPUT_NAMES.items()
]
