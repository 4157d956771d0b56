"""Random nodes of the convolutions, pools, Resize and recurrent layers.

Each function takes a generator and gives a `Draw`.
"""

from typing import NamedTuple

import numpy as np

AUTO_PADS = ["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Draw(NamedTuple):
    op_type: str
    opset: int
    inputs: list
    attributes: dict
    outputs: int = 1
    stored: tuple = ()


def pick(rng, *options):
    return options[rng.integers(len(options))]


def some(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def data(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def batch(rng):
    return pick(rng, 0, *[1, 2, 3] * 4)


def sliding(rng, *, dilated):
    """A window's attributes, and spatial sizes that hold at least one window."""
    rank = pick(rng, 1, 2, 2, 3)
    kernel = some(rng, 1, pick(rng, 3, 3, 7 if rank < 3 else 4), rank)
    attributes = {"kernel_shape": kernel, "auto_pad": pick(rng, *AUTO_PADS)}
    if rng.random() < 0.7:
        attributes["strides"] = some(rng, 1, 3, rank)
    if dilated and rng.random() < 0.5:
        attributes["dilations"] = some(rng, 1, 3, rank)
    if attributes["auto_pad"] == "NOTSET" and rng.random() < 0.8:
        attributes["pads"] = rng.integers(0, kernel * 2).tolist()
    extents = (np.array(kernel) - 1) * attributes.get("dilations", 1) + 1
    return attributes, (extents + some(rng, 0, 5, rank)).tolist()


def convolution(rng, op_type):
    attributes, sizes = sliding(rng, dilated=True)
    group = attributes["group"] = pick(rng, 1, 1, 2, 3)
    kernel, (reads, writes) = attributes["kernel_shape"], some(rng, 1, 4, 2)
    if rng.random() < 0.5:
        del attributes["kernel_shape"]
    channels = (group * writes, reads) if op_type == "Conv" else (group * reads, writes)
    inputs = [data(rng, batch(rng), group * reads, *sizes), data(rng, *channels, *kernel)]
    inputs += [data(rng, group * writes)] * pick(rng, 0, 1)
    return Draw(op_type, pick(rng, 7, 11, 22), inputs, attributes, stored=pick(rng, (), (1, 2)))


def conv(rng):
    return convolution(rng, "Conv")


def conv_transpose(rng):
    draw = convolution(rng, "ConvTranspose")
    attributes, (x, weight, *_) = draw.attributes, draw.inputs
    strides = np.array(attributes.get("strides", [1] * (x.ndim - 2)))
    if rng.random() < 0.4:
        attributes["output_padding"] = rng.integers(0, strides).tolist()
    if attributes["auto_pad"] != "VALID" and rng.random() < 0.3:
        extents = (np.array(weight.shape[2:]) - 1) * attributes.get("dilations", 1) + 1
        full = (np.array(x.shape[2:]) - 1) * strides + extents
        attributes["output_shape"] = (full - rng.integers(1 - strides, extents)).tolist()
    return draw


def pool(rng, op_type, opset, *, dilated, rounded):
    attributes, sizes = sliding(rng, dilated=dilated)
    if attributes["auto_pad"].startswith("SAME") and "dilations" in attributes:
        # ONNX Runtime's pools refuse as much padding as the kernel is long.
        attributes["dilations"] = np.minimum(attributes["dilations"], 2).tolist()
    if rounded:
        attributes["ceil_mode"] = pick(rng, 0, 1)
    return Draw(op_type, opset, [data(rng, batch(rng), pick(rng, 1, 3), *sizes)], attributes)


def max_pool(rng):
    opset = pick(rng, 7, 8, 10, 11, 12, 22)
    draw = pool(rng, "MaxPool", opset, dilated=opset >= 10, rounded=opset >= 10)
    if opset >= 12 and rng.random() < 0.3:  # Few distinct values, so many ties.
        draw.inputs[0] = (draw.inputs[0] * 2).astype(np.int8)
    if opset < 8 or rng.random() < 0.5:
        return draw
    draw.attributes["storage_order"] = pick(rng, 0, 1)
    return draw._replace(outputs=2)


def average_pool(rng):
    opset = pick(rng, 7, 10, 11, 19, 22)
    draw = pool(rng, "AveragePool", opset, dilated=opset >= 19, rounded=opset >= 10)
    # ONNX's node tests and ONNX Runtime disagree on whether a dilated window's overhang counts.
    if not (draw.attributes.get("ceil_mode") and "dilations" in draw.attributes):
        draw.attributes["count_include_pad"] = pick(rng, 0, 1)
    return draw


def lp_pool(rng):
    opset = pick(rng, 7, 11, 18, 22)
    draw = pool(rng, "LpPool", opset, dilated=opset >= 18, rounded=opset >= 18)
    draw.attributes["p"] = pick(rng, 1, 2, 3)
    return draw


def resize(rng):
    opset, mode = pick(rng, 11, 13, 18, 19), pick(rng, "nearest", "linear", "cubic")
    rank = pick(rng, *{"nearest": (1, 2, 3, 4, 5), "linear": (2, 4, 4, 5), "cubic": (2, 4)}[mode])
    kept = 2 if rank > 3 else 0
    shape = [batch(rng), 2][:kept] + some(rng, 1, 9, rank - kept)
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transforms += ["tf_crop_and_resize"] + ["half_pixel_symmetric"] * (opset >= 19)
    transforms += ["tf_half_pixel_for_nn"] * (opset == 11 and mode == "nearest")
    attributes = {"mode": mode, "coordinate_transformation_mode": pick(rng, *transforms)}
    if mode == "nearest":
        attributes["nearest_mode"] = pick(
            rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        )
    elif opset >= 18:
        attributes["antialias"] = pick(rng, 0, 0, 1)
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": pick(rng, -0.5, -0.75), "exclude_outside": pick(rng, 0, 1)}

    axes = list(range(rank))
    by_sizes = 0 not in shape and rng.random() < 0.5
    if opset >= 18 and rng.random() < 0.5:
        axes = attributes["axes"] = rng.permutation(axes[kept:]).tolist()
        if by_sizes:
            attributes["keep_aspect_ratio_policy"] = pick(
                rng, "stretch", "not_larger", "not_smaller"
            )
    absent = np.zeros(0, np.float32) if opset == 11 else None
    roi = absent
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
        ends = [(0, 1) if at < kept else rng.uniform((-0.2, 0.5), (0.4, 1.2)) for at in axes]
        roi, attributes["extrapolation_value"] = np.array(ends, np.float32).T.ravel(), 7.0
    if by_sizes:
        sizes = [shape[at] if at < kept else rng.integers(1, 15) for at in axes]
        targets = [absent, np.array(sizes, np.int64)]
    else:
        factors = (0.4, 0.5, 0.7, 1, 1.3, 1.5, 2, 2, 3, 4)
        targets = [np.array([1 if at < kept else pick(rng, *factors) for at in axes], np.float32)]
    stored = pick(rng, (), (1, 2, 3))
    return Draw("Resize", opset, [data(rng, *shape), roi, *targets], attributes, stored=stored)


def old_resize(rng):
    opset = pick(rng, 7, 9, 10)
    factors = (1, 1.5, 2, 2.6, 3) + (0.4, 0.5, 0.75) * (opset == 10)
    scales = np.array([1, 1, pick(rng, *factors), pick(rng, *factors)], np.float32)
    x = data(rng, batch(rng), 2, *some(rng, 1, 8, 2))
    attributes = {"mode": pick(rng, "nearest", "linear")}
    if opset == 7:
        return Draw("Upsample", 7, [x], attributes | {"scales": scales.tolist()})
    return Draw("Resize" if opset == 10 else "Upsample", opset, [x, scales], attributes)


# Each activation's alphas and betas. The unbounded ones get slopes that keep a state small.
ACTIVATIONS = {
    "Sigmoid": ([], []),
    "Tanh": ([], []),
    "Relu": ([], []),
    "Softsign": ([], []),
    "Softplus": ([], []),
    "Affine": ([0.3], [0.1]),
    "LeakyRelu": ([0.2], []),
    "ThresholdedRelu": ([0.15], []),
    "ScaledTanh": ([0.8], [1.4]),
    "HardSigmoid": ([0.25], [0.4]),
    "Elu": ([0.7], []),
}


def recurrent(rng):
    op_type, gates, functions, states = pick(
        rng, ("RNN", 1, 1, 1), ("GRU", 3, 2, 1), ("LSTM", 4, 3, 2)
    )
    opset, direction = pick(rng, 7, 14, 22), pick(rng, "forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    steps, rows, width, size = some(rng, 1, 4, 4)
    attributes = {"hidden_size": size, "direction": direction}
    if rng.random() < 0.5:
        names = attributes["activations"] = [
            pick(rng, *ACTIVATIONS) for _ in range(functions * count)
        ]
        for at, key in enumerate(("activation_alpha", "activation_beta")):
            if values := [value for name in names for value in ACTIVATIONS[name][at]]:
                attributes[key] = values
    if rng.random() < 0.3:
        attributes["clip"] = 0.6
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op_type):
        attributes[flag] = pick(rng, 0, 1)
    if opset >= 14:
        attributes["layout"] = pick(rng, 0, 0, 1)

    def laid_out(x):
        return x.swapaxes(0, 1) if attributes.get("layout") else x

    optional = [data(rng, count, 2 * gates * size) / 2, rng.integers(0, steps + 1, rows, np.int32)]
    optional += [laid_out(data(rng, count, rows, size)) for _ in range(states)]
    optional += [data(rng, count, 3 * size) / 2] * (op_type == "LSTM")
    inputs = [laid_out(data(rng, steps, rows, width))]
    inputs += [data(rng, count, gates * size, columns) / 2 for columns in (width, size)]
    inputs += [pick(rng, None, each) for each in optional]
    return Draw(op_type, opset, inputs, attributes, 1 + states, pick(rng, (), (1, 2, 3)))
