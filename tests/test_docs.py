"""The manual is true: its code runs, its links lead somewhere, and generated pages are current."""

import doctest
import re
from pathlib import Path

import onnx
import pytest

from docs.generate import pages
from irfront.ir.domain import registry
from tests.support import CNN

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NUMBER = r"-?\d[\d.,e-]*"


def code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class IgnoringErrorFigures(doctest.OutputChecker):
    """The figures in a line about the largest error depend on the processor."""

    def check_output(self, want, got, optionflags):
        def masked(text):
            return re.sub(r".*largest error.*", lambda line: re.sub(NUMBER, "0", line[0]), text)

        return super().check_output(masked(want), masked(got), optionflags)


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


def check_transcript(page):
    text = "\n".join(code_blocks(page, "pycon"))
    session = doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0)
    runner = doctest.DocTestRunner(IgnoringErrorFigures(), False, doctest.ELLIPSIS)
    results = runner.run(session)
    assert results.attempted and not results.failed


def test_the_readme_prints_what_it_shows(monkeypatch):
    monkeypatch.chdir(ROOT)
    check_transcript(ROOT / "README.md")


@pytest.mark.models
def test_the_worked_example_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_transcript(ROOT / "docs/guide/worked-example.md")


def test_links_lead_to_files_and_headings():
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert [link for link in links if not link[1].exists()] == []
    assert [link for link in links if link[2] and link[2] not in anchors(link[1])] == []
    from_readme = {target for page, target, _ in links if page.name == "README.md"}
    assert set(ROOT.glob("docs/**/*.md")) <= from_readme


def test_generated_pages_are_current():
    stale = [
        file.name for file, text in pages().items() if file.read_text(encoding="utf-8") != text
    ]
    assert stale == [], "run `make docs`"
