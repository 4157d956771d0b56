"""What a model is, in a few lines."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from onnx_jax.blueprint import Blueprint, linked_graph
from onnx_jax.explore.dynamic import varying_values, why_staged
from onnx_jax.explore.text import (
    columns,
    counted,
    declared_type,
    operator_name,
    type_name,
)
from onnx_jax.files.inferred import value_types
from onnx_jax.graph import Graph, Node, ValueInfo

_BRIEF_ROWS = 8
"""How many inputs, outputs, operators or nodes a short form lists."""

_LINE = re.compile(r"(.{1,84}(?:, |$)|.+)", re.DOTALL)
"""Lines break after commas."""


@dataclass(frozen=True)
class Summary:
    blueprint: Blueprint
    missing: Mapping[str, int] = field(default_factory=dict)
    """What stops the model from running, with the number of nodes that use each thing."""

    @cached_property
    def graph(self) -> Graph:
        """As the file has it. In the model's own, quantised pairs are joined."""
        blueprint = self.blueprint
        return linked_graph(blueprint.file, self.stored, blueprint.options, blueprint.untied)

    @cached_property
    def operators(self) -> Counter[str]:
        """Those in subgraphs included. Constant nodes count as stored tensors, not as nodes."""
        return Counter(map(operator_name, self.graph.walk()))

    @cached_property
    def parameters(self) -> int:
        return sum(math.prod(self.blueprint.weights[n].shape) for n in self.blueprint.roles.params)

    @cached_property
    def varying(self) -> set[str]:
        return varying_values(self.graph, (info.name for info in self.blueprint.inputs))

    @cached_property
    def dynamic(self) -> list[tuple[Node, str]]:
        return [(n, why) for n in self.graph.walk() if (why := why_staged(n, self.varying))]

    @cached_property
    def stored(self) -> dict[str, ValueInfo]:
        arrays: dict[str, Any] = {**self.blueprint.weights, **self.blueprint.constants}
        return {name: ValueInfo(name, x.dtype, x.shape) for name, x in arrays.items()}

    @cached_property
    def types(self) -> dict[str, ValueInfo]:
        return value_types(self.blueprint.file.skeleton) | self.stored

    def type_of(self, name: str) -> str:
        info = self.types.get(name, ValueInfo(name))
        return declared_type(info).removeprefix("? (...)").removesuffix(" (...)")

    @property
    def headline(self) -> str:
        nodes = counted(self.operators.total(), "node")
        return f"{nodes}, {counted(self.parameters, 'parameter')}"

    def boundary(self, limit: int | None = None) -> list[tuple[str, str, str]]:
        """A row for each input and output."""
        rows = []
        for role, infos in (("input", self.blueprint.inputs), ("output", self.blueprint.outputs)):
            rows += [(role, info.name, declared_type(info)) for info in infos[:limit]]
            if limit and infos[limit:]:
                rows.append((role, f"and {len(infos) - limit} more", ""))
        return rows

    def facts(self, limit: int | None = None) -> dict[str, str]:
        file, operators = self.blueprint.file, self.operators
        listed = [f"{name} {count:,}" for name, count in operators.most_common(limit)]
        if len(listed) < len(operators):
            listed.append(f"and {len(operators) - len(listed)} more")
        for_training = (
            f"{operators[kind] or 'no'} {kind} node{'s' * (operators[kind] != 1)}"
            for kind in ("BatchNormalization", "Dropout")
        )
        facts = {
            "opsets": ", ".join(f"{domain} {version}" for domain, version in file.opsets.items()),
            "producer": file.producer,
            "operators": ", ".join(listed),
            "for train": ", ".join(for_training),
            "shapes": f"{counted(len(self.dynamic), 'node')} can depend on data"
            if self.dynamic
            else "",
        }
        return {key: text for key, text in facts.items() if text}

    def brief(self) -> str:
        """A model's `repr`."""
        return f"Model: {self.headline}\n{textwrap.indent(self._table(_BRIEF_ROWS), '  ')}"

    def _table(self, limit: int | None) -> str:
        boundary = self.boundary(limit)
        values = columns(row[1:] for row in boundary).split("\n")
        rows = [(row[0], value) for row, value in zip(boundary, values)]
        for key, text in self.facts(limit).items():
            first, *rest = _LINE.findall(text)
            rows += [(key, first), *(("", line) for line in rest)]
        return columns(rows)

    def report(self, with_nodes: bool) -> str:
        """What `onnx-jax inspect` prints."""
        sections = {
            self.headline: self._table(None),
            "Nodes": with_nodes and columns(self._node_rows()),
            "Data-dependent shapes, which a direct call runs in stages": columns(
                (node.label, reason) for node, reason in self.dynamic
            ),
            "Missing, so it can't run without ops=": columns(
                (what, counted(count, "node")) for what, count in self.missing.items()
            ),
        }
        return "\n\n".join(
            f"{title}\n{textwrap.indent(body, '  ')}" for title, body in sections.items() if body
        )

    def _node_rows(self) -> list[tuple[str, str, str]]:
        return [
            (operator_name(node), name, self.type_of(name))
            for node in self.graph.nodes
            for name in filter(None, node.outputs)
        ]

    def as_data(self, with_nodes: bool) -> dict[str, Any]:
        def declaration(info: ValueInfo) -> dict[str, Any]:
            return asdict(info) | {"dtype": None if info.dtype is None else type_name(info.dtype)}

        def identity(node: Node) -> dict[str, Any]:
            values = {"inputs": node.inputs, "outputs": node.outputs}
            return {"name": node.name, "op_type": operator_name(node), **values}

        blueprint = self.blueprint
        data = {
            "inputs": list(map(declaration, blueprint.inputs)),
            "outputs": list(map(declaration, blueprint.outputs)),
            "opsets": dict(blueprint.file.opsets),
            "producer": blueprint.file.producer,
            "parameters": self.parameters,
            "operators": dict(self.operators.most_common()),
            "data_dependent": [identity(node) | {"reason": why} for node, why in self.dynamic],
            "missing": dict(self.missing),
        }
        return data | {"nodes": list(map(identity, self.graph.nodes))} if with_nodes else data
