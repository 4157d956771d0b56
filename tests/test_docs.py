"""Runs the examples of the README and of each page, in order, in one namespace a page.

A block fenced as `python notest` or `sh notest` is skipped, and one fenced as `python large` runs
only under the `large` mark. Of shell blocks, the `onnx-jax` commands on `models/` are run.
"""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from onnx_jax.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)( \w+)?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def cases():
    for page in PAGES:
        tags = {tag for _, tag, _ in BLOCK.findall(text_of(page))}
        if "" in tags:
            yield pytest.param(page, [None], id=page.name)
        if " large" in tags:
            marks = pytest.mark.large
            yield pytest.param(page, [None, " large"], id=f"{page.name}-large", marks=marks)


@pytest.mark.parametrize(("page", "tags"), list(cases()))
def test_examples(page, tags, tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    text, namespace = text_of(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, tag, code = block.groups()
        if tag not in tags:
            continue
        if language == "python":
            padding = "\n" * text.count("\n", 0, block.start(3))  # So a traceback shows the line.
            exec(compile(padding + code, page, "exec"), namespace)
            continue
        for line in re.findall(r"^onnx-jax (\w+ models/.*)", code, re.MULTILINE):
            result = CliRunner().invoke(app, shlex.split(line, True), catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", BLOCK.sub("", text_of(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
