"""A model as HTML. It has no script and fetches nothing, so it shows in any notebook."""

from collections.abc import Iterable, Iterator, Sequence

from onnx_jax.explore import picture
from onnx_jax.explore.picture import escaped
from onnx_jax.explore.sections import LARGEST, sections
from onnx_jax.explore.summary import Summary
from onnx_jax.explore.text import counted

_MOST_NODES = 6_000
"""A notebook stores its pictures, at some 700 bytes a node."""

_STYLE = """
.onnx-jax {font: 13px/1.5 system-ui, sans-serif}
.onnx-jax table {margin: .4em 0; border-collapse: collapse; table-layout: auto; font-size: inherit}
.onnx-jax table tr {background: none !important; border: none; color: inherit}
.onnx-jax table td {border: none; vertical-align: top}
.onnx-jax td {padding: 1px 1.5em 1px 0 !important; text-align: left !important}
.onnx-jax td:first-child {opacity: .7; white-space: nowrap}
.onnx-jax summary {cursor: pointer; display: list-item; padding: 1px 0}
.onnx-jax .scrolls {overflow: auto; max-height: 22em}
.onnx-jax .parts {overflow: auto; max-height: 70em; border-top: 1px solid #8886; padding: .4em 0}
.onnx-jax p {margin: 0 0 .3em; opacity: .7}
.onnx-jax details svg {margin: .5em 0; max-width: 100%; height: auto}
"""


def notebook_view(summary: Summary) -> str:
    facts = [*summary.facts().items(), *(("missing", what) for what in summary.missing)]
    # A notebook would typeset whatever stands between two dollar signs in names.
    return (
        '<div class="onnx-jax tex2jax_ignore mathjax_ignore">'
        f"<style>{_STYLE}{picture.STYLE}</style><b>Model</b>: {summary.headline}"
        f'<div class="scrolls">{_table(summary.boundary())}</div>{_table(facts)}'
        f'<div class="parts">{"".join(_parts(summary))}</div></div>'
    )


def standalone_page(summary: Summary) -> str:
    return (
        '<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        f"<title>Model: {summary.headline}</title>{notebook_view(summary)}"
        "<style>.onnx-jax .parts {max-height: none}</style>"
    )


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = ("".join(f"<td>{escaped(cell)}</td>" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def _parts(summary: Summary) -> Iterator[str]:
    """A folded picture for each part. The browser's search looks inside, and unfolds a hit."""
    graph, total = summary.graph, summary.operators.total()
    if total > LARGEST:  # Half of an exported graph is arithmetic on shapes, which hides the rest.
        graph = graph.map_nodes(lambda n: [] if summary.varying.isdisjoint(n.outputs) else [n])
    parts = [part for part in sections(graph) if part.nodes]
    shown = sum(len(part.nodes) for part in parts)
    if shown < total:
        yield f"<p>Not drawn: {counted(total - shown, 'node')} on shapes and constants alone.</p>"
    drawn = 0
    for part in parts:
        if drawn >= _MOST_NODES:
            rest = counted(shown - drawn, "more node")
            yield f"<p>{rest}. To see them, cut the graph with load(..., inputs=[...]).</p>"
            return
        yield (
            f"<details{' open' * (len(parts) == 1)}><summary>{escaped(part.title)}</summary>"
            f"{picture.picture(part, summary)}</details>"
        )
        drawn += len(part.nodes)
