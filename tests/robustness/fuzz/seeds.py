"""The valid models that the fuzzer starts from.

In `seeds.txt`, a value that no node makes is described by its name: a letter for its type and then
its shape, as in `f2x3`. A capital makes it an initializer. `n2` is the integer 2 and `r2` the
float; `k2_m1` is the list [2, -1] and `v1_2` the floats [1, 2].
"""

import re
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

from tests.helpers import node_model, parse
from tests.standard import spatial_draws
from tests.standard.draws import DRAWS, Dice

TYPES = {"f": "f4", "d": "f8", "h": "f2", "i": "i8", "j": "i4", "u": "u1", "s": "i1", "b": "?"}
TYPES |= {"t": "O"}
DOMAINS = {"com.microsoft": 1, "org.openvinotoolkit": 1, "ai.onnx.ml": 3, "local": 1}
SPATIAL = ("conv", "conv_transpose", "max_pool", "average_pool", "resize", "recurrent")


def sample(rng, dtype, shape):
    """Integers are 0 or 1, so that they serve as indices."""
    if np.dtype(dtype).kind in "iubO":
        array = np.asarray(rng.integers(0, 2, shape))
        return (
            array.astype(str).astype(object) if np.dtype(dtype).hasobject else array.astype(dtype)
        )
    return np.asarray(rng.uniform(0.1, 1, shape)).astype(dtype)


def written():
    """Each model of `seeds.txt`, with its feeds."""
    text = Path(__file__).with_name("seeds.txt").read_text()
    return [_from_text(entry) for entry in re.split(r"\n(?=\d)", text.strip())]


def drawn():
    """Random nodes of the operators that have many corners."""
    for seed in range(3):
        for draw, oldest in DRAWS.values():
            dice = Dice(seed, oldest)
            name, inputs, attributes = draw(dice)
            stored = range(1, len(inputs)) if seed else ()
            yield node_model(name, inputs, opset=dice.opset, stored=stored, **attributes)
        for family in SPATIAL:
            draw = getattr(spatial_draws, family)(np.random.default_rng(seed))
            options = {"opset": draw.opset, "outputs": draw.outputs, "stored": draw.stored}
            yield node_model(draw.op_type, draw.inputs, **options, **draw.attributes)


def _from_text(entry):
    opset, body = entry.split(maxsplit=1)
    body, _, functions = body.partition("FUNCTIONS")
    model = parse(f"g () => () {{ {body} }} {functions}", int(opset), DOMAINS)
    graph, feeds, rng = model.graph, {}, np.random.default_rng(0)
    graph.output.extend(map(helper.make_empty_tensor_value_info, graph.node[-1].output))
    for name in sorted(set(re.findall(r"\b[nrkv]m?\d[\dm_]*\b", body))):
        numbers = [int(each.replace("m", "-")) for each in name[1:].split("_")]
        array = np.array(numbers, "i8" if name[0] in "nk" else "f4")
        graph.initializer.append(
            numpy_helper.from_array(array[0] if name[0] in "nr" else array, name)
        )
    for name in sorted(set(re.findall(r"(?i)\b[fdhijusbt](?:_+|\d[\dx]*_*)\b", body))):
        array = sample(rng, TYPES[name[0].lower()], [int(n) for n in re.findall(r"\d+", name)])
        if name[0].isupper():
            graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
            feeds[name] = array
    return model, feeds
