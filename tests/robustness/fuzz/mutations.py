"""Small changes to a model's bytes or to its structure."""

import contextlib
import math

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, TensorProto, helper, numpy_helper

INTEGERS = (
    *range(-3, 9),
    0,
    0,
    1,
    -1,
    64,
    1000,
    10**9,
    2**31 - 1,
    2**31,
    2**40,
    2**63 - 1,
    -(2**63),
)
FLOATS = (0.0, -1.0, 0.5, 3.0, 1e-30, 1e9, 1e30, math.inf, -math.inf, math.nan)
WORDS = (
    "",
    "?",
    "SAME_UPPER",
    "VALID",
    "linear",
    "cubic",
    "reflect",
    "wrap",
    "max",
    "\x1b[2J",
    "é",
)
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
LOOP_BOUND = 6


def mutate(model, dice):
    """The bytes of a mutant. `dice` is a `random.Random`."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    if dice.random() < 0.3:
        return _with_bounded_loops(_damaged(bytearray(copy.SerializeToString()), dice))
    parts = list(_parts(copy))
    for _ in range(dice.choice((1, 1, 2, 3))):
        change, kind = dice.choice(_CHANGES)
        candidates = [part for part in parts if isinstance(part, kind)]
        if not candidates:
            change, candidates = _any_field, parts
        # An earlier change may have left nothing for this one to work on.
        with contextlib.suppress(
            ValueError, IndexError, TypeError, KeyError, OverflowError, RuntimeError
        ):
            change(dice.choice(candidates), parts, dice)
    return _with_bounded_loops(copy.SerializeToString())


def _damaged(data, dice):
    for _ in range(dice.choice((1, 1, 2, 4))):
        at, length = dice.randrange(len(data) + 1), dice.choice((1, 1, 2, 8))
        flipped = bytes(byte ^ 1 << dice.randrange(8) for byte in data[at : at + 1])
        if dice.random() < 0.7:
            data[at : at + 1] = dice.choice((flipped, flipped, dice.randbytes(1)))
        else:
            data[at:] = dice.choice((b"", data[at + length :], dice.randbytes(length) + data[at:]))
    return bytes(data)


def _with_bounded_loops(data):
    """A valid model may loop for ever, which would hide the hangs that are faults."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        return data
    bodies = [p for p in _parts(model) if isinstance(p, onnx.GraphProto | onnx.FunctionProto)]
    loops = [(b, n) for b in bodies for n in b.node if n.op_type == "Loop" and n.input]
    for at, (body, loop) in enumerate(loops):
        bound, count = f"bound {at}", f"count {at}"
        value = numpy_helper.from_array(np.array(LOOP_BOUND))
        body.node.append(helper.make_node("Constant", [], [bound], value=value))
        given = loop.input[0] if isinstance(loop.input[0], str) else ""
        body.node.append(helper.make_node("Min", [given or bound, bound], [count]))
        loop.input[0] = count
    return model.SerializeToString() if loops else data


def _parts(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _parts(child)


def _names(parts):
    named = (part.name for part in parts if isinstance(part, TensorProto | onnx.ValueInfoProto))
    made = (name for part in parts if isinstance(part, onnx.NodeProto) for name in part.output)
    return ["", *named, *made]


def _edit_list(items, new, dice):
    at = dice.randrange(len(items) or 1)
    match dice.randrange(5) if items else 0:
        case 0:
            items.insert(at, new)
        case 1:
            del items[at]
        case _:
            items[at] = new


def _any_field(message, parts, dice):
    field = dice.choice(message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if field.message_type:
        if isinstance(value, Message) or not value:
            message.ClearField(field.name)
        elif dice.random() < 0.5:
            del value[dice.randrange(len(value))]
        else:
            value.append(dice.choice(value))
        return
    word = dice.choice(dice.choice((WORDS, _names(parts))))
    number = dice.choice(
        FLOATS if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else INTEGERS
    )
    new = {field.TYPE_STRING: word, field.TYPE_BYTES: word.encode()}.get(field.type, number)
    if hasattr(value, "append"):
        _edit_list(value, new, dice)
    else:
        setattr(message, field.name, new)


def _attribute_value(attribute, parts, dice):
    number, real, word = dice.choice(INTEGERS), dice.choice(FLOATS), dice.choice(WORDS).encode()
    match attribute.type:
        case AttributeProto.INT:
            attribute.i = number
        case AttributeProto.FLOAT:
            attribute.f = real
        case AttributeProto.STRING:
            attribute.s = word
        case AttributeProto.INTS:
            _edit_list(attribute.ints, number, dice)
        case AttributeProto.FLOATS:
            _edit_list(attribute.floats, real, dice)
        case AttributeProto.STRINGS:
            _edit_list(attribute.strings, word, dice)


def _new_attribute(node, parts, dice):
    if onnx.defs.has(node.op_type, node.domain):
        known = onnx.defs.get_schema(node.op_type, node.domain).attributes
        name = dice.choice(sorted(known.keys() - {each.name for each in node.attribute}))
        attribute = node.attribute.add(name=name, type=int(known[name].type))
        if attribute.type == AttributeProto.INTS:
            attribute.ints.extend([1] * dice.choice((1, 2, 4)))
        _attribute_value(attribute, parts, dice)


def _rewire(node, parts, dice):
    if dice.random() < 0.7:
        _edit_list(node.input, dice.choice(_names(parts)), dice)
    else:
        _edit_list(node.output, dice.choice(("", "extra")), dice)


def _other_operator(node, parts, dice):
    node.op_type = dice.choice(OPERATORS)
    if dice.random() < 0.7:
        del node.attribute[:]


def _other_opset(model, parts, dice):
    model.opset_import[0].version = dice.randrange(onnx.defs.onnx_opset_version() + 2)


def _other_shape(sizes, dice):
    sizes = list(sizes)
    _edit_list(sizes, dice.choice((0, 0, 1, 1, 2, 3, 5)), dice)
    return sizes


def _tensor_content(tensor, parts, dice):
    """The tensor stays valid in itself."""
    array = numpy_helper.to_array(tensor).copy()
    match dice.randrange(5):
        case 0:
            array = np.resize(array, _other_shape(array.shape, dice))
        case 1:
            array = array.astype(helper.tensor_dtype_to_np_dtype(dice.randrange(1, 27)))
        case _:
            new = dice.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
            array.flat[dice.randrange(array.size)] = np.array(new).astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _input_type(model, parts, dice):
    declared = dice.choice(model.graph.input).type.tensor_type
    if dice.random() < 0.3:
        declared.elem_type = dice.randrange(1, 27)
    else:
        sizes = _other_shape((each.dim_value for each in declared.shape.dim), dice)
        declared.shape.CopyFrom(helper.make_tensor_type_proto(1, sizes).tensor_type.shape)


def _made_sparse(model, parts, dice):
    graph = model.graph
    tensor = graph.initializer.pop(dice.randrange(len(graph.initializer)))
    flat = numpy_helper.to_array(tensor).ravel()
    stored = (
        numpy_helper.from_array(flat, tensor.name),
        numpy_helper.from_array(np.arange(flat.size)),
    )
    graph.sparse_initializer.append(helper.make_sparse_tensor(*stored, tensor.dims))
    _any_field(dice.choice(list(_parts(graph.sparse_initializer[-1]))), parts, dice)


_CHANGES = [
    *[(_any_field, Message)] * 3,
    *[(_attribute_value, AttributeProto)] * 3,
    *[(_tensor_content, TensorProto)] * 4,
    *[(_input_type, onnx.ModelProto)] * 3,
    *[(_new_attribute, onnx.NodeProto), (_rewire, onnx.NodeProto)] * 2,
    (_other_operator, onnx.NodeProto),
    (_other_opset, onnx.ModelProto),
    (_made_sparse, onnx.ModelProto),
]
