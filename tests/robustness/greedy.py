"""Small models that ask for too much. As a program, it tries them all under the memory cap."""

import json
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import onnx_jax
from tests.helpers import parse
from tests.robustness.capped import cap_memory, peak_bytes
from tests.robustness.files import externalized, returning, sparse, with_functions

HEAD = "g (float[1, 1, 2, 2] x) => (y)"
NODES = {
    "ConstantOfShape": "c = ConstantOfShape(square) y = ReduceSum(c)",
    "ConstantOfShape of 3 GB": "c = ConstantOfShape(long) y = ReduceSum(c)",
    "empty but overflowing": "c = Cast<to=1>(one) y = Expand(c, overflowing)",
    "Expand": "c = ReduceSum(x) y = Expand(c, square)",
    "Range": "y = Range(one, tera, one)",
    "Tile": "y = Tile(x, sizes)",
    "Pad": "y = Pad(x, pads)",
    "OneHot": "y = OneHot(one, tera, pair)",
    "RandomNormal": "y = RandomNormal<shape=[1000000, 1000000], seed=1.0>()",
    "Resize": 'y = Resize<mode="linear">(x, "", "", sizes)',
    "Resize of one axis": 'y = Resize<axes=[3]>(x, "", "", long)',
    "HannWindow": "n = Squeeze(long) y = HannWindow(n)",
    "MelWeightMatrix": "n = Squeeze(long) y = MelWeightMatrix(n, n, n, low, low)",
    "RoiAlign": "box = Reshape(x, row) at = Sub(long, long)"
    " y = RoiAlign<output_height=1000000000>(x, box, at)",
    "Conv": "y = Conv<pads=[500000, 500000, 500000, 500000]>(x, x)",
    "doubling": "c0 = Identity(x)"
    + "".join(f" c{n + 1} = Concat<axis=0>(c{n}, c{n})" for n in range(40))
    + " y = Neg(c40)",
    "a scan output": 'y = Loop<body = b (i, c) => (c, r) { r = Neg(x) }>(tera, "")',
    "a constant for the host": "n = Div(long, two) c = ConstantOfShape(n) y = NonZero(c)",
    "a long shape": "n = Div(long, hundred) c = Expand(one, n) y = Expand(x, c)",
    "many constants": " ".join(
        f"n{n} = Add(million, k{n}) w{n} = BlackmanWindow(n{n})" for n in range(40)
    )
    + f" y = Concat<axis=0>({', '.join(f'w{n}' for n in range(40))})",
    "many pieces": "n = Div(long, hundred) c = ConstantOfShape(n) y = SplitToSequence(c)",
    "a long string": "c0 = Identity(words)"
    + "".join(f" c{n + 1} = StringConcat(c{n}, c{n})" for n in range(40))
    + " y = Identity(c40)",
    "OneHot of strings": "v = Concat<axis=0>(words, words) y = OneHot(one, tera, v)",
    "Tile of strings": "y = Tile(words, long)",
    "Expand of strings": "c = Expand(words, long) y = StringConcat(c, c)",
    "Pad of strings": "p = Concat<axis=0>(long, long) y = Pad(words, p)",
}
CONSTANTS = {
    "square": [10**6] * 2,
    "long": [750_000_000],
    "overflowing": [0, 2**62, 2**62],
    "sizes": [1, 1, 10**6, 10**6],
    "pads": [0, 0, 10**6, 10**6] * 2,
    "million": 4 * 10**6,
    **{f"k{n}": n for n in range(40)},
    "row": [1, 4],
    "one": 1,
    "two": 2,
    "hundred": 100,
    "tera": 10**12,
    "pair": np.float32([0, 1]),
    "low": np.float32(1),
    "words": np.array(["a"], object),
}


def doubling_calls(levels, innermost):
    steps = (f"F{n + 1} (x) => (y) {{ a = f.F{n}(x) y = f.F{n}(a) }}" for n in range(levels))
    graph = f"{HEAD} {{ y = f.F{levels}(x) }}"
    return with_functions(graph, f"F0 (x) => (y) {{ {innermost} }}", *steps)


def doubling_graphs():
    """Each function is called once, but passes on a graph that holds its own argument twice."""
    twice = "If<then_branch: graph = @g, else_branch: graph = @g>(x)"
    steps = (
        f"F{n + 1}<g> (x) => (y) {{ y = f.F{n}<g = b () => (r) {{ r = {twice} s = {twice} }}>(x) }}"
        for n in range(14)
    )
    graph = f"{HEAD} {{ y = f.F14<g = b () => (x) {{}}>(x) }}"
    return with_functions(graph, f"F0<g> (x) => (y) {{ y = {twice} }}", *steps)


def overlapping(folder):
    """Ten thousand tensors that are all the same file of 100 MB, which is a hole on the disk."""
    model = parse(f"{HEAD} {{ y = Neg(x) }}")
    for number in range(10_000):
        tensor = model.graph.initializer.add(name=f"w{number}", data_type=1, dims=[25_000_000])
        externalized(tensor, location="data")
    with (folder / "data").open("wb") as file:
        file.truncate(100_000_000)
    (folder / "model").write_bytes(model.SerializeToString())
    return folder / "model"


def many_sparse():
    model = parse(f"{HEAD} {{ y = Neg(x) }}")
    tensors = (sparse([1.0], [0], [10**8], f"w{number}") for number in range(1000))
    model.graph.sparse_initializer.extend(tensors)
    return model


def nested_text(opening, closing, before="", after=""):
    return f"{before}{opening * 100_000}{closing * 100_000}{after}".encode()


SOURCES = {
    "a billion nodes": lambda _: doubling_calls(30, "y = Neg(x)"),
    "a repeated constant": lambda _: doubling_calls(
        13, f"y = Constant<value_ints={[1] * 99_999}>()"
    ),
    "a repeated graph": lambda _: doubling_graphs(),
    "a sparse terabyte": lambda _: returning(sparse([1.0], [0], [10**6, 10**6])),
    "many sparse tensors": lambda _: many_sparse(),
    "overlapping data": overlapping,
    **{
        name: lambda _, body=body: parse(f"{HEAD} {{ {body} }}", **CONSTANTS)
        for name, body in NODES.items()
    },
}
UNPARSABLE = {
    "nested textproto": lambda _: nested_text("node { attribute { g {", "}}}", "graph {", "}"),
    "nested JSON": lambda _: nested_text('{"graph": ', "}"),
    "nested graphs": lambda _: nested_text(
        "y = If<g = g () => (y) {", "}>(x)", "g () => (y) {", "}"
    ),
    "nested types": lambda _: nested_text("seq(", ")", "g (", " x) => (x) {}"),
}
ALLOWED = {  # Each value is within the limits, but together they are more than the cap.
    "out of memory": lambda _: parse(
        """g (float[1, 1, 2, 2] x) => (a, b, c) {
            s = ReduceSum(x) a = Expand(s, long) b = Neg(a) c = Abs(a)
        }""",
        long=[500_000_000],
    ),
}


def attempt(source):
    try:
        model = onnx_jax.load(source)
        jax.block_until_ready(model(*(np.ones((1, 1, 2, 2), "f4") for _ in model.inputs)))
    except onnx_jax.Error as error:
        return str(error)
    return "ran"


if __name__ == "__main__":
    cap_memory()
    attempt(parse(f"{HEAD} {{ y = Neg(x) }}"))
    for name, make in (SOURCES | UNPARSABLE | ALLOWED).items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                source, began, before = make(Path(folder)), time.process_time(), peak_bytes()
                message = attempt(source)
            cost = time.process_time() - began, peak_bytes() - before
            print(json.dumps([name, message, *cost]), flush=True)
