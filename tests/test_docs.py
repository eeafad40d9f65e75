"""The manual is true: its code runs, its links lead somewhere, and generated pages are current."""

import re
from pathlib import Path

import onnx
import pytest

from docs.generate import pages
from irfront.ir.domain import registry
from tests.support import CNN

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(CNN.read_text()), "model.onnx")
    registered, namespace = dict(registry), {"__name__": "__main__"}
    try:
        for block in code_blocks(page):
            exec(compile(block, str(page), "exec"), namespace)
    finally:
        registry.clear()
        registry.update(registered)


def test_links_lead_to_files():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    ]
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []
    from_readme = {ROOT / target for page, target in links if page.name == "README.md"}
    assert set(ROOT.glob("docs/*.md")) <= from_readme


def test_generated_pages_are_current():
    stale = [
        file.name for file, text in pages().items() if file.read_text(encoding="utf-8") != text
    ]
    assert stale == [], "run `make docs`"
