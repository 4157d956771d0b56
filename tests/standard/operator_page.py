"""Writes docs/operators.md: `python -m tests.standard.operator_page`."""

from pathlib import Path

import onnx

from onnx_jax.ops.registry import REGISTRY
from tests.standard.abilities import ON_THE_HOST, SETTINGS, has_gradient

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"

INTRODUCTION = """\
# Operators

Every operator of onnx {release} runs, in every version. `python -m tests.standard.operator_page`
writes this page.

- **Versions** are the opsets at which the operator's schema changed. Each holds until the next.
- **`jit`** says whether it runs under your `jax.jit`, `vmap` or `scan`. All run in a direct call.
- Inputs that **must be known** set a shape. Under `jit` they must follow from shapes, initializers
  or `model.bind`. Those in brackets matter only to some nodes.
- **`grad`** says whether a gradient passes through it. Where none does, it is zero, with no error.

## Limits

- Strings, maps and 6-bit floats stay on the host, so a node that has one can't be jitted.
- An `If` whose branches differ in shape needs its condition known. So does a `Loop` whose shapes
  grow, and a `Loop` with no bound has no reverse gradient.
- `SplitToSequence` heeds `keepdims` beside a scalar `split` of 1, as ONNX Runtime does. The
  standard ignores it there, but PyTorch's `unbind` relies on it.
- The standard leaves the mean of no elements undefined. `ReduceMean` gives 0, as ONNX Runtime does.
- A `QuantizeLinear` and `DequantizeLinear` pair passes gradients straight through inside its range.
- Before jaxlib 0.12, `ReduceMax`, `ReduceMin` and a summed `Relu` may overlook a NaN in a large
  tensor on the CPU.
- Where the standard leaves a cast undefined, a float out of range becomes 0 as a 4- or 2-bit
  integer, keeps its low bits as an 8- or 16-bit one, and may saturate as a wider one.
"""


def schema_versions():
    versions = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        versions.setdefault((schema.domain, schema.name), []).append(schema.since_version)
    return versions


def known_inputs(domain, name):
    """By the schema's names where there is one, and in the newest version."""
    entries = REGISTRY.get((domain, name))
    if not entries:
        return ""
    operator = entries[max(entries)]
    positions = {key: at for at, key in enumerate(operator.parameters)}
    inputs = onnx.defs.get_schema(name, domain=domain).inputs if onnx.defs.has(name, domain) else []

    def label(key):
        return f"`{inputs[positions[key]].name if positions[key] < len(inputs) else key}`"

    sometimes = (f"({label(key)})" for key in SETTINGS.get(name, ()))
    return ", ".join([*map(label, operator.static), *sometimes])


def page():
    versions = {key: list(entries) for key, entries in REGISTRY.items()} | schema_versions()
    lines = [INTRODUCTION.format(release=".".join(onnx.__version__.split(".")[:2]))]
    for domain in sorted({domain for domain, _ in versions}):
        lines += [f"## {domain or 'ai.onnx'}", ""]
        lines += [
            "| Operator | Versions | `jit` | Must be known | `grad` |",
            "|---|---|---|---|---|",
        ]
        for name in sorted(name for where, name in versions if where == domain):
            cells = (
                name,
                ", ".join(map(str, sorted(versions[domain, name]))),
                "no" if name in ON_THE_HOST else "yes",
                known_inputs(domain, name),
                "yes" if has_gradient(domain, name) else "no",
            )
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
