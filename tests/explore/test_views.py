"""A model's `repr` and its notebook view."""

import itertools
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import onnx_jax
from onnx_jax.explore.survey import survey
from tests.helpers import parse

DIGITS = "models/digits/digits.onnx"


class Page(HTMLParser):
    def __init__(self, model):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(model._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def test_repr():
    # Two convolutions, two normalisations and a linear layer.
    parameters = 16 * 9 + 32 * 16 * 9 + 2 * (16 + 32) + 512 * 10 + 10
    text = re.sub(" +", " ", repr(onnx_jax.load(DIGITS)))
    assert text.startswith(f"Model: 11 nodes, {parameters:,} parameters")
    assert "input image float32 (batch, 1, 8, 8)" in text and "opsets ai.onnx 17" in text
    assert "2 BatchNormalization nodes, no Dropout nodes" in text


def test_picture_has_names_shapes_and_boxes_that_dont_overlap():
    page = Page(onnx_jax.load(DIGITS))
    assert {"/layers/layers.6/MaxPool_output_0", "float32 (batch, 32, 4, 4)"} <= set(page.texts)
    boxes = [
        (*map(int, re.findall(r"\d+", g["transform"])), int(rect["width"]), int(rect["height"]))
        for g, rect in zip(page.all("g"), page.all("rect"))
    ]
    assert len(boxes) == 11 + 3 and page.all("path")[0]["d"].count("C") == 13
    for (x, y, w, h), (x2, y2, w2, h2) in itertools.combinations(boxes, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y


def test_a_large_graph_is_drawn_in_folded_parts_without_its_shape_arithmetic():
    layers = (f"s{n} = Shape(v{n}) v{n + 1} = Reshape(v{n}, s{n})" for n in range(1000))
    page = Page(onnx_jax.load(parse(f"g (float[N] v0) => (v1000) {{ {' '.join(layers)} }}")))
    assert page.texts.count("Reshape") == 1000 and "Shape" not in page.texts
    assert "Not drawn: 1,000 nodes on shapes and constants alone." in page.texts
    assert len(page.all("details")) > 10 and not any("open" in x for x in page.all("details"))


def test_a_models_text_stays_text():
    odd = "</title></svg><img src=\"x\" id='y'>&amp;\x1b[2J"
    proto = parse('g (float[N] x) => (y) { y = my.Op<note="n">(x) }')
    graph, node = proto.graph, proto.graph.node[0]
    graph.input[0].name = node.input[0] = node.name = node.op_type = odd
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = proto.producer_name = odd
    graph.doc_string = node.doc_string = odd
    node.attribute[0].s = odd.encode()
    model = onnx_jax.load(proto, ops={f"my::{odd}": lambda x, note: x})
    page = Page(model)
    assert not page.all("img") and len(page.all("svg")) == 1
    assert not any({"src", "href", "id"} & attributes.keys() for _, attributes in page.tags)
    assert odd.replace("\x1b", r"\x1b") in page.texts
    x = np.ones(1, np.float32)
    assert "\x1b" not in f"{model._repr_html_()}{model!r}{model.trace(x)!r}{model.profile(x)!r}"


LOOP = "y = Loop(%s, , x) <body = b (i, go, a) => (on, a) { on = Identity(go) }>"
ROWS = "last, y = Loop(%s, , x) <body = b (i, go, a) => (on, a, a) { on = Identity(go) }>"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = Shape(x) y = Reshape(x, s)", []),
        ("s = Shape(x) y = NonZero(s)", []),
        ("f = NonZero(x) s = Shape(f) y = Reshape(f, s)", ["NonZero"]),
        ("y = Range(three, n, three)", ["Range"]),
        ("h = my.Unknown(n) y = Expand(x, h)", ["Expand"]),
        (LOOP % "n", []),
        (ROWS % "n", ["Loop"]),
        (ROWS % "three", []),
    ],
)
def test_data_dependent_shapes(nodes, expected):
    proto = parse(f"g (float[N] x, int64 n) => (y) {{ {nodes} }}", three=np.array(3))
    assert [node.op_type for node, _ in survey(proto).dynamic] == expected
