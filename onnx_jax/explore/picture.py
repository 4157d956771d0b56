"""Draws part of a graph as SVG. Colours are translucent or the page's own, so any theme suits."""

import html
import re
from typing import NamedTuple

import numpy as np

from onnx_jax.explore.layout import Point, lay_out
from onnx_jax.explore.sections import Section
from onnx_jax.explore.summary import Summary
from onnx_jax.explore.text import operator_name, printable
from onnx_jax.graph import Graph, Node

_CHARACTER_WIDTH, _LINE_HEIGHT, _PADDING = 6.7, 14, 6
_LONGEST_LINE = 38
_MOST_LISTED = 4
_SMALLEST_SCALE = 0.75
"""A picture shrinks this far to fit the page, and then scrolls."""

_FAMILIES = {
    "layer": r"Conv|Gemm|MatMul|Einsum|Attention|LSTM|GRU|RNN|Tree|Linear(Cl|Re)|SVM",
    "norm": r"Norm|LRN|Pool|Reduce|Arg",
    "activation": r"[eE]lu|Sigmoid|Tanh|Soft|Swish|Mish|Erf|Clip",
    "control": r"^(If|Loop|Scan)$",
}

STYLE = """
.onnx-jax svg {font: 11px ui-monospace, Menlo, Consolas, monospace}
.onnx-jax svg text {fill: currentColor; text-anchor: middle}
.onnx-jax svg tspan:first-child {font-weight: bold}
.onnx-jax svg tspan + tspan {fill-opacity: .8}
.onnx-jax svg rect {fill: var(--hue, #888); fill-opacity: .16; stroke: var(--hue, #888)}
.onnx-jax svg g:hover rect {fill-opacity: .35}
.onnx-jax svg path {fill: none; stroke: currentColor; stroke-opacity: .55}
.onnx-jax .layer {--hue: #3b82f6}
.onnx-jax .norm {--hue: #10b981}
.onnx-jax .activation {--hue: #f59e0b}
.onnx-jax .control {--hue: #a855f7}
.onnx-jax .boundary {--hue: #f43f5e}
.onnx-jax .elsewhere rect {fill-opacity: 0; stroke-dasharray: 3}
"""


class _Box(NamedTuple):
    lines: list[str]
    tooltip: str
    family: str

    @property
    def size(self) -> Point:
        width = _CHARACTER_WIDTH * max(map(len, self.lines))
        return width + 2 * _PADDING, _LINE_HEIGHT * len(self.lines) + _PADDING


def escaped(text: str) -> str:
    return html.escape(printable(text))


def picture(section: Section, summary: Summary) -> str:
    nodes, graph = section.nodes, section.graph
    boxes = [_node_box(node, summary) for node in nodes]
    sources = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    arrows = []
    for at, node in enumerate(nodes):
        for name in (name for name in node.reads if name in sources or name in summary.varying):
            if name not in sources:
                sources[name] = len(boxes)
                role = "input" if name in graph.inputs else ""
                boxes.append(_value_box(role, name, summary))
            arrows.append((sources[name], at))
    for name in graph.outputs:
        if sources.get(name, len(nodes)) < len(nodes):
            arrows.append((sources[name], len(boxes)))
            boxes.append(_value_box("output", name, summary))

    layout = lay_out([box.size for box in boxes], arrows)
    width, height = (round(size) + 4 for size in layout.size)
    return (
        f'<svg width="{width}" height="{height}" viewBox="-2 -2 {width} {height}" role="img" '
        f'style="min-width: {width * _SMALLEST_SCALE:.0f}px">'
        f'<path d="{"".join(map(_arrow, layout.curves))}"/>'
        f"{''.join(map(_drawn, boxes, layout.centres))}</svg>"
    )


def _node_box(node: Node, summary: Summary) -> _Box:
    outputs = list(filter(None, node.outputs))
    lines = [node.op_type]
    for name in outputs[:_MOST_LISTED]:
        lines += filter(None, (name, summary.type_of(name)))
    details = [f"{operator_name(node)} {node.name}"]
    details += [f"in: {name} {_value(name, summary)}" for name in node.inputs if name]
    details += [f"out: {name} {summary.type_of(name)}" for name in outputs]
    details += [
        f"{key} = {_shortened(str(value))}"
        for key, value in node.attributes.items()
        if key not in node.defaulted and not isinstance(value, Graph)
    ]
    family = next((k for k, words in _FAMILIES.items() if re.search(words, node.op_type)), "")
    return _Box(list(map(_shortened, lines)), "\n".join(map(escaped, details)), family)


def _value_box(role: str, name: str, summary: Summary) -> _Box:
    """An input or an output or, with no role, a value from another part."""
    lines = filter(None, (role, name, summary.type_of(name)))
    return _Box(list(map(_shortened, lines)), escaped(name), "boundary" if role else "elsewhere")


def _value(name: str, summary: Summary) -> str:
    constant = summary.blueprint.constants.get(name)
    if isinstance(constant, np.ndarray) and constant.size <= _MOST_LISTED:
        return f"= {constant}"
    return summary.type_of(name)


def _shortened(text: str) -> str:
    """Names differ at their ends, so the start goes."""
    text = printable(text)
    return text if len(text) <= _LONGEST_LINE else "…" + text[1 - _LONGEST_LINE :]


def _drawn(box: _Box, centre: Point) -> str:
    width, height = box.size
    lines = "".join(
        f'<tspan x="{width / 2:.0f}" dy="{_LINE_HEIGHT}">{escaped(line)}</tspan>'
        for line in box.lines
    )
    corner = f"{centre[0] - width / 2:.0f} {centre[1] - height / 2:.0f}"
    return (
        f'<g class="{box.family}" transform="translate({corner})"><title>{box.tooltip}</title>'
        f'<rect width="{width:.0f}" height="{height:.0f}" rx="5"/><text>{lines}</text></g>'
    )


def _arrow(curve: list[Point]) -> str:
    start, *controls, tip = (complex(*point) for point in curve)
    back = 5 * np.exp(1j * np.angle(controls[-1] - tip))
    barbs = (tip + back * (1 + 0.5j), tip, tip + back * (1 - 0.5j))

    def listed(*points: complex) -> str:
        return " ".join(f"{point.real:.0f},{point.imag:.0f}" for point in points)

    return f"M{listed(start)}C{listed(*controls)}L{listed(tip)}M{listed(*barbs)}"
