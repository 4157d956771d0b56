"""Seeded random graphs, made of the patterns that rewrites look for and of near misses."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class RandomGraph:
    """Any value or weight may be read again by a later block, or be an output."""

    def __init__(self, seed, batches=(1, 2)):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.values = [], {}, {}
        rank = self.pick([3, 3, 4, 4, 4, 5])
        self.input_shape = (self.pick(batches), *(self.pick([4, 6]) for _ in range(rank - 1)))
        self.values["x"] = self.input_shape
        blocks = [getattr(self, name) for name in dir(self) if name.startswith("block_")]
        latest, outputs = "x", []
        for _ in range(7):
            x = latest if self.chance(0.8) else self.pick(list(self.values))
            first = len(self.nodes)
            if made := self.pick(blocks)(x, self.values[x]):
                latest, self.values[made[0]] = made
                if self.chance(0.2):
                    inner = [n for n in self.nodes[first:] if n.op_type != "IsNaN"]
                    outputs.append(self.pick(inner).output[0])
        self.outputs = list(dict.fromkeys([*outputs, self.node("Identity", latest)]))

    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input_shape)],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def node(self, op_type, *inputs, **attributes):
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def either_order(self, op_type, a, b):
        return self.node(op_type, *self.pick([(a, b), (b, a)]))

    def constant(self, value, dtype=np.float32):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.array(value, dtype)
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def weight(self, *shape, positive=False):
        prefix = "p" if positive else "w"
        same = [n for n, array in self.weights.items() if n[0] == prefix and array.shape == shape]
        if same and self.chance(0.5):
            return self.pick(same)
        name = f"{prefix}{len(self.weights)}"
        array = self.rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
        self.weights[name] = (np.abs(array) + 0.5 if positive else array).astype(np.float32)
        return name

    def normalized(self, y, channels):
        if self.chance(0.3):
            return y
        statistics = [self.weight(channels, positive=at == 3) for at in range(4)]
        return self.node("BatchNormalization", y, *statistics, epsilon=self.pick([1e-5, 0.1]))

    def block_convolution(self, x, shape):
        channels, rank, size = shape[1], len(shape) - 2, self.pick([1, 3])
        group = self.pick([g for g in (1, 1, 2, channels) if channels % g == 0])
        outputs, op_type = group * self.pick([1, 2, 3]), self.pick(["Conv", "ConvTranspose"])
        leading = (
            (outputs, channels // group) if op_type == "Conv" else (channels, outputs // group)
        )
        inputs = [self.weight(*leading, *[size] * rank), self.weight(outputs)][: self.pick([1, 2])]
        y = self.node(op_type, x, *inputs, group=group, pads=[size // 2] * 2 * rank)
        return self.normalized(y, outputs), (shape[0], outputs, *shape[2:])

    block_second_convolution = block_third_convolution = block_convolution

    def block_gemm(self, x, shape):
        size, transposed = math.prod(shape[1:]), self.pick([0, 1])
        weight = self.weight(*(8, size) if transposed else (size, 8))
        bias = self.pick([[], [self.weight(8)], [self.weight(shape[0], 1)]])
        options = {"transB": transposed, "alpha": 0.3, "beta": self.pick([0.0, 1.0, 2.0])}
        y = self.normalized(self.node("Gemm", self.node("Flatten", x), weight, *bias, **options), 8)
        return self.node("Reshape", y, self.ints(0, 2, 4)), (shape[0], 2, 4)

    def block_elementwise(self, x, shape):
        twins = [name for name, other in self.values.items() if other == shape]
        sizes = [self.pick([1, size]) for size in shape[self.rng.integers(len(shape)) :]]
        other = self.pick(twins) if self.chance(0.5) else self.weight(*sizes)
        y = self.either_order(self.pick(["Add", "Mul", "Sub"]), x, other)
        return self.node(self.pick(["Tanh", "Sigmoid", "Softsign"]), y), shape

    def block_along_an_axis(self, x, shape):
        axis = int(self.rng.integers(-len(shape), len(shape)))
        size = shape[axis]
        y, size = self.pick(
            [
                lambda: (self.node("Softmax", x, axis=axis), size),
                lambda: (self.node("Concat", x, self.node("Neg", x), axis=axis), 2 * size),
                lambda: (self.node("ReduceMean", x, self.ints(axis)), 1),
                lambda: (self.node("Pad", x, self.ints(1, 0), "", self.ints(axis)), size + 1),
                lambda: (self.node("Slice", x, self.ints(-1), self.ints(99), self.ints(axis)), 1),
                lambda: (self.node("Gather", x, self.ints(0), axis=axis), 1),
            ]
        )()
        return y, tuple(size if at == axis % len(shape) else n for at, n in enumerate(shape))

    block_along_another_axis = block_along_an_axis

    def block_dropped_axis(self, x, shape):
        axis = int(self.rng.integers(len(shape)))
        listed = self.ints(self.pick([axis, axis - len(shape)]))
        op_type = self.pick(["ReduceMean", "ReduceL2", "ReduceLogSumExp"])
        y = self.node("Unsqueeze", self.node(op_type, x, listed, keepdims=0), listed)
        return self.node("Sub", x, self.node("Tanh", y)), shape

    def block_pool(self, x, shape):
        rank = len(shape) - 2
        options = {"kernel_shape": [2] * rank, "pads": [0] * rank + [1] * rank}
        return self.node("AveragePool", x, **options), shape

    def block_projections(self, x, shape):
        products = (self.node("MatMul", x, self.weight(shape[-1], 4)) for _ in range(2))
        return self.node("Add", *products), (*shape[:-1], 4)

    def block_layer_normalization(self, x, shape):
        def mean(value):
            return self.node("ReduceMean", value, self.ints(*self.pick([axes] * 5 + [[0]])))

        axes = self.pick([[-1], [-1], [-2, -1], [1]])
        centred = self.node("Sub", x, mean(x))
        square = self.pick([("Pow", self.constant(self.pick([2, 2, 4]))), ("Mul", centred)])
        variance = mean(self.node(square[0], centred, square[1]))
        deviation = self.node("Sqrt", self.either_order("Add", variance, self.constant(0.1)))
        return self.node("Div", centred, deviation), shape

    def block_gelu(self, x, shape):
        scale = self.pick([("Div", math.sqrt(2)), ("Mul", math.sqrt(0.5)), ("Mul", 0.7)])
        erf = self.node("Erf", self.node(scale[0], x, self.constant(scale[1])))
        gate = self.either_order("Add", erf, self.constant(self.pick([1, 1, 1, 2])))
        a, b, c = self.rng.permutation([x, gate, self.constant(self.pick([0.5, 0.5, 0.5, 0.6]))])
        return self.either_order("Mul", self.node("Mul", a, b), c), shape

    def block_attention(self, x, shape):
        def scaled(value):
            return (
                self.node(self.pick(["Mul", "Div"]), value, self.constant(1.5))
                if self.chance(0.4)
                else value
            )

        rank = len(shape)
        query, key, value = (self.node("MatMul", x, self.weight(shape[-1], 3)) for _ in range(3))
        key = self.node("Transpose", key, perm=[*range(rank - 2), rank - 1, rank - 2])
        scores = scaled(self.node("MatMul", scaled(query), scaled(key)))
        if self.chance(0.6):
            scores = self.either_order(
                "Add", scores, self.weight(self.pick([1, shape[-2]]), shape[-2])
            )
        weights = self.node("Softmax", scores, axis=self.pick([-1, -1, rank - 1, -2]))
        if self.chance(0.4):
            weights = self.node("Where", self.node("IsNaN", weights), self.constant(0), weights)
        return self.node("MatMul", weights, value), (*shape[:-1], 3)
