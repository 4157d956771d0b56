"""Random convolutions, pools, resizes and recurrent layers, against ONNX Runtime.

Where ONNX Runtime refuses a node or departs from the specification, it is given another node that
the specification says is the same, or the reference implementation stands in.
"""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.helpers import assert_same, node_model, onnx_runtime, run
from tests.standard import spatial_draws as draws

FAMILIES = [
    draws.conv,
    draws.conv_transpose,
    draws.max_pool,
    draws.average_pool,
    draws.lp_pool,
    draws.resize,
    draws.old_resize,
    draws.recurrent,
]


def as_model(draw):
    op_type, opset, inputs, attributes, outputs, stored = draw
    return node_model(op_type, inputs, opset=opset, outputs=outputs, stored=stored, **attributes)


def expected(draw):
    if draw.attributes.get("layout"):
        return through_sequence_first_layout(draw)
    if draw.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        draw = with_automatic_padding_spelled_out(draw)
    model, feeds = as_model(draw)
    outputs = onnx_runtime(model, feeds)
    if draw.op_type == "Resize" and moves_within_one_length(draw, outputs[0]):
        return ReferenceEvaluator(model).run(None, feeds)
    return outputs


def moves_within_one_length(draw, y):
    """ONNX Runtime takes an axis that keeps its length to be untouched, even if it is cropped."""
    x, attributes = draw.inputs[0], draw.attributes
    first = 2 if x.ndim > 3 else 0
    keeps_length = any(np.equal(x.shape, y.shape)[first:]) and y.size
    crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return draw.opset > 10 and keeps_length and (crops or attributes["mode"] != "nearest")


def through_sequence_first_layout(draw):
    states = (0, 5, 6)
    inputs = [
        x.swapaxes(0, 1).copy() if at in states and x is not None else x
        for at, x in enumerate(draw.inputs)
    ]
    y, *finals = expected(draw._replace(inputs=inputs, attributes=draw.attributes | {"layout": 0}))
    return [y.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)]


def with_automatic_padding_spelled_out(draw):
    """ONNX Runtime overlooks dilations here, and strides longer than the kernel."""
    attributes, sizes = dict(draw.attributes), np.array(draw.inputs[0].shape[2:])
    attributes.pop("ceil_mode", None)  # Both of the specification's formulas give the same size.
    if attributes["auto_pad"] == "VALID":
        return draw._replace(attributes=attributes)
    strides = attributes.get("strides", 1)
    if draw.op_type == "ConvTranspose":
        attributes.setdefault("output_shape", (sizes * strides).tolist())
        return draw._replace(attributes=attributes)
    kernel = np.array(attributes.get("kernel_shape") or draw.inputs[1].shape[2:])
    extents = (kernel - 1) * attributes.get("dilations", 1) + 1
    total = np.maximum((-(-sizes // strides) - 1) * strides + extents - sizes, 0)
    before = total // 2 if attributes.pop("auto_pad") == "SAME_UPPER" else total - total // 2
    attributes["pads"] = [*before.tolist(), *(total - before).tolist()]
    return draw._replace(attributes=attributes)


def check(family, seed):
    draw = family(np.random.default_rng(seed))
    assert_same(run(*as_model(draw)), expected(draw), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_few_draws(family, seed):
    check(family, seed)


@pytest.mark.large
@pytest.mark.parametrize("seed", range(12, 400))
@pytest.mark.parametrize("family", FAMILIES)
def test_many_draws(family, seed):
    check(family, seed)
