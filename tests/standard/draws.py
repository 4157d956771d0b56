"""Random nodes, for the operators with many corners.

Each function takes a `Dice` and gives an operator's name, inputs and attributes. Where ONNX Runtime
departs from the specification, a comment says so, nothing is drawn, and `tests/ops/` has the case.
"""

import numpy as np

INT64 = np.iinfo(np.int64)
DRAWS = {}


class Dice:
    def __init__(self, seed, oldest):
        self.rng = np.random.default_rng(seed)
        self.opset = self.between(oldest, 21)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one_of(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def flag(self):
        return self.between(0, 1)

    def shape(self, min_rank=0, empty=True):
        sizes = (0,) * empty + (1, 1, 2, 2, 3, 3, 4, 5, 5)
        return [self.one_of(*sizes) for _ in range(self.between(min_rank, 4))]

    def tensor(self, shape, *dtypes):
        """Few different values, so that there are ties."""
        dtype = np.dtype(self.one_of(*dtypes or ("f4", "f8", "i4", "i8")))
        whole = self.rng.integers(-4, 5, shape)
        if dtype.kind == "O":
            return np.asarray(whole).astype(str).astype(object)
        return np.asarray(whole * 0.75 if dtype.kind == "f" else whole).astype(dtype)

    def anything(self, shape):
        return self.tensor(shape, "f4", "f4", "f8", "i4", "i8", "?", "O")

    def axes(self, rank, fewest=0):
        """Distinct and in any order. From opset 11 on, some are negative."""
        chosen = self.rng.permutation(rank)[: self.between(fewest, rank)].tolist()
        return [axis - rank * (self.opset >= 11 and self.flag()) for axis in chosen]

    def axis(self, rank):
        return self.axes(rank, fewest=1)[0]

    def indices(self, size, shape):
        return np.asarray(self.rng.integers(-size * (self.opset >= 11), size, shape))

    def broadcastable(self, shape):
        return [self.one_of(size, size, 1) for size in shape[self.between(0, len(shape)) :]]


def draws(name, oldest=7):
    def register(function):
        DRAWS[name] = function, oldest
        return function

    return register


def integers(values):
    return np.array(values, np.int64)


def as_input_from(version, dice, inputs, attributes, name, values):
    """Passes `values` as an attribute before `version`, and as an input from then on."""
    if dice.opset >= version:
        return [*inputs, integers(values)], attributes
    return inputs, attributes | ({name: values} if np.size(values) else {})


@draws("Slice")
def _(dice):
    x = dice.anything(dice.shape(min_rank=1))
    axes = dice.axes(x.ndim, fewest=1)
    starts = [dice.one_of(dice.between(-7, 7), dice.between(-2, 2), INT64.max) for _ in axes]
    steps = [dice.one_of(1, 1, 2, 3, -1, -2, 9) if dice.opset >= 10 else 1 for _ in axes]
    # Going backward, ONNX Runtime reads an end of INT64_MAX as the beginning.
    ends = [dice.one_of(dice.between(-7, 7), INT64.max if s > 0 else INT64.min) for s in steps]
    if dice.opset < 10:
        return "Slice", [x], {"starts": starts, "ends": ends, "axes": axes}
    return "Slice", [x, *map(integers, (starts, ends, axes, steps))], {}


@draws("Pad")
def _(dice):
    mode = dice.one_of("constant", "constant", "edge", "reflect", *["wrap"] * (dice.opset >= 19))
    shape = dice.shape(min_rank=1, empty=False)
    x = dice.tensor(shape, "f4", "f8", *["i4", "i8"] * (dice.opset >= 11))
    axes = dice.axes(x.ndim, fewest=1) if dice.opset >= 18 else range(x.ndim)
    befores, afters = [], []
    for axis in axes:
        crop = dice.between(0, shape[axis] - 1) * dice.flag()
        # ONNX Runtime reflects only once.
        room = shape[axis] - crop - 1 if mode == "reflect" else 6
        pair = [-crop or dice.between(0, room), dice.between(0, room)][:: dice.one_of(1, -1)]
        befores.append(pair[0])
        afters.append(pair[1])
    if dice.opset < 11:
        return "Pad", [x], {"pads": befores + afters, "mode": mode, "value": 1.5}
    value = dice.one_of(None, dice.tensor((), x.dtype))
    listed = [integers(axes)] * (dice.opset >= 18)
    return "Pad", [x, integers(befores + afters), value, *listed], {"mode": mode}


@draws("Reduce")
def _(dice):
    exact = ("Sum", "Prod", "Max", "Min", "L1", "SumSquare", "Mean", "L2")
    kind = dice.one_of(*exact, "LogSum", "LogSumExp")
    # The mean of nothing is undefined.
    x = dice.tensor(dice.shape(empty=kind != "Mean"), "f4", *["i4"] * (kind in exact))
    x = np.abs(x) + 1 if kind == "LogSum" else np.sign(x) if kind == "Prod" else x
    since, attributes = 13 if kind == "Sum" else 18, {"keepdims": dice.flag()}
    if dice.opset >= since:
        attributes["noop_with_empty_axes"] = dice.flag()
    return f"Reduce{kind}", *as_input_from(since, dice, [x], attributes, "axes", dice.axes(x.ndim))


@draws("ArgMax")
def _(dice):
    x = dice.tensor(dice.shape(min_rank=1, empty=False), "f4", "i4")
    attributes = {"axis": dice.axis(x.ndim), "keepdims": dice.flag()}
    if dice.opset >= 12:
        attributes["select_last_index"] = dice.flag()
    return dice.one_of("ArgMax", "ArgMin"), [x], attributes


@draws("TopK")
def _(dice):
    x = dice.tensor(dice.shape(min_rank=1, empty=False), "f4", *["f8", "i8"] * (dice.opset >= 11))
    axis = dice.axis(x.ndim)
    k = dice.between(1, x.shape[axis])
    attributes = {"axis": axis} | ({"largest": dice.flag()} if dice.opset >= 11 else {})
    if dice.opset < 10:
        return "TopK", [x], attributes | {"k": k, "outputs": 2}
    return "TopK", [x, integers([k])], attributes | {"outputs": 2}


@draws("CumSum", oldest=11)
def _(dice):
    x = dice.tensor(dice.shape(min_rank=1))
    attributes = {"exclusive": dice.flag(), "reverse": dice.flag()}
    return "CumSum", [x, integers(dice.axis(x.ndim))], attributes


@draws("Softmax")
def _(dice):
    x = dice.tensor(dice.shape(min_rank=1), "f4")
    return dice.one_of("Softmax", "LogSoftmax", "Hardmax"), [x], {"axis": dice.axis(x.ndim)}


@draws("Gather")
def _(dice):
    x = dice.anything(dice.shape(min_rank=1, empty=False))
    axis = dice.axis(x.ndim)
    axis = x.ndim - 1 if x.dtype == object else axis  # ONNX Runtime loses the rest of a row.
    indices = dice.indices(x.shape[axis], dice.shape()[:2]).astype(dice.one_of("i4", "i8"))
    return "Gather", [x, indices], {"axis": axis}


@draws("GatherElements", oldest=11)
def _(dice):
    x = dice.anything(dice.shape(min_rank=1, empty=False))
    axis, shape = dice.axis(x.ndim), [dice.between(1, size) for size in x.shape]
    shape[axis] = dice.between(0, 6)
    return "GatherElements", [x, dice.indices(x.shape[axis], shape)], {"axis": axis}


@draws("GatherND", oldest=11)
def _(dice):
    x = dice.anything(dice.shape(min_rank=1, empty=False))
    batch_dims = dice.between(0, x.ndim - 1) * (dice.opset >= 12)
    shape = [*x.shape[:batch_dims], *dice.shape()[:2]]
    sizes = x.shape[batch_dims : dice.between(batch_dims + 1, x.ndim)]
    indices = np.stack([dice.indices(size, shape) for size in sizes], -1)
    return "GatherND", [x, indices], {"batch_dims": batch_dims} if batch_dims else {}


def _scatter_target(dice):
    reductions = ["add", "mul"] * (dice.opset >= 16) + ["max", "min"] * (dice.opset >= 18)
    shape, reduction = dice.shape(min_rank=1, empty=False), dice.one_of(None, *reductions)
    if reduction:
        return dice.tensor(shape), {"reduction": reduction}
    return dice.anything(shape), {}


@draws("ScatterElements", oldest=9)
def _(dice):
    x, attributes = _scatter_target(dice)
    axis = dice.axis(x.ndim)
    shape = [dice.between(1, size) for size in x.shape]
    indices = dice.indices(x.shape[axis], shape)
    if not attributes:  # With no reduction, no element may be written twice.
        indices = dice.rng.random(shape).argsort(axis)
    name = "ScatterElements" if dice.opset >= 11 else "Scatter"
    return name, [x, indices, dice.tensor(shape, x.dtype)], attributes | {"axis": axis}


@draws("ScatterND", oldest=11)
def _(dice):
    x, attributes = _scatter_target(dice)
    sizes = x.shape[: dice.between(1, x.ndim)]
    count = dice.between(0, min(np.prod(sizes), 6))
    places = dice.rng.choice(np.prod(sizes), count, replace=bool(attributes))
    indices = np.stack(np.unravel_index(places, sizes), -1) - dice.flag() * integers(sizes)
    updates = dice.tensor((count, *x.shape[len(sizes) :]), x.dtype)
    return "ScatterND", [x, indices, updates], attributes


@draws("ReverseSequence", oldest=10)
def _(dice):
    x, time = dice.anything(dice.shape(min_rank=2, empty=False)), dice.flag()
    lengths = dice.rng.integers(0, x.shape[time] + 1, x.shape[1 - time])
    return "ReverseSequence", [x, lengths], {"time_axis": time, "batch_axis": 1 - time}


@draws("OneHot", oldest=11)
def _(dice):
    indices = dice.tensor(dice.shape(min_rank=1), "i8")
    inputs = [indices, integers(dice.between(1, 5)), dice.tensor(2, "f4", "i8", "O")]
    return "OneHot", inputs, {"axis": dice.axis(indices.ndim + 1)}


@draws("Trilu", oldest=14)
def _(dice):
    x = dice.tensor(dice.shape(min_rank=2), "f4", "i8", "?")
    return "Trilu", [x, dice.one_of(None, integers(dice.between(-6, 6)))], {"upper": dice.flag()}


@draws("Range", oldest=11)
def _(dice):
    start, limit = dice.tensor(2)
    return "Range", [start, limit, start.dtype.type(dice.one_of(1, 2, 1.25, -1, -3))], {}


@draws("Compress", oldest=9)
def _(dice):
    x = dice.anything(dice.shape(min_rank=1, empty=False))
    axis = dice.one_of(None, dice.axis(x.ndim))
    condition = dice.rng.random(dice.between(1, np.size(x, axis))) < 0.5
    return "Compress", [x, condition], {"axis": axis}


@draws("Unique", oldest=11)
def _(dice):
    x = dice.tensor(dice.shape(min_rank=1, empty=False), "f4", "i8", "O")
    axis = dice.one_of(None, dice.axis(x.ndim))
    return "Unique", [x], {"axis": axis, "sorted": dice.flag(), "outputs": 4}


@draws("Arithmetic", oldest=12)
def _(dice):
    name = dice.one_of("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Less", "Equal")
    shape = dice.shape()
    a = dice.tensor(dice.broadcastable(shape), *["f4", "i4", "i8"], *["f8"] * (name != "Equal"))
    b = dice.tensor(dice.broadcastable(shape), a.dtype)
    b = np.abs(b) if name == "Pow" else np.where(b == 0, 3, b)
    fmod = {"fmod": int(a.dtype.kind == "f" or dice.flag())} if name == "Mod" else {}
    return name, [a, b], fmod


@draws("Squeeze")
def _(dice):
    x = dice.anything(dice.shape())
    if dice.flag():
        axes = dice.axes(x.ndim + 2, fewest=2)[:2]
        return "Unsqueeze", *as_input_from(13, dice, [x], {}, "axes", axes)
    axes = [axis for axis in dice.axes(x.ndim) if x.shape[axis] == 1]
    return "Squeeze", *as_input_from(13, dice, [x], {}, "axes", axes)


@draws("Split")
def _(dice):
    shape, sizes = dice.shape(min_rank=1), [dice.between(0, 3) for _ in range(3)]
    axis = dice.axis(len(shape))
    shape[axis] = sum(sizes)
    attributes = {"axis": axis, "outputs": 3}
    return "Split", *as_input_from(13, dice, [dice.anything(shape)], attributes, "split", sizes)


@draws("Rearrange", oldest=9)
def _(dice):
    x = dice.anything(dice.shape(min_rank=1))
    return dice.one_of(
        ("Transpose", [x], {"perm": dice.rng.permutation(x.ndim).tolist()}),
        ("Flatten", [x], {"axis": dice.axis(x.ndim)}),
        ("Concat", [x, x], {"axis": dice.axis(x.ndim)}),
        ("Tile", [x, dice.rng.integers(0, 3, x.ndim)], {}),
        ("Expand", [x, integers([2, *(3 if n == 1 else dice.one_of(1, n) for n in x.shape)])], {}),
        ("Reshape", [x, integers([0, -1] if x.size else [-1])], {}),
    )
