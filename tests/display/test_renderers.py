"""A new result needs only a description, which both renderers lay out."""

import subprocess
import sys

import pytest

from irfront.display import charts
from irfront.display import description as d
from irfront.display.results import describe
from irfront.displayable import Result
from tests.display.support import Page


class Sample(Result):
    def __init__(self, *parts, title="Sample", subtitle=""):
        self.description = d.Description(title, subtitle, parts)


describe.register(Sample, lambda sample: sample.description)


def test_one_description_gives_text_and_html():
    sample = Sample(
        d.Note("Careful", ["why"]),
        d.Table([("5", d.code("a")), ("120", d.Chip("b", "#000000"))], ("n", "name"), numeric=1),
        d.Facts({"Size": (d.strong("3"), d.faint("bytes")), "Empty": d.Items([])}),
        d.Figure(charts.histogram([1, 0, 2]), "A chart"),
        d.Details("More", "hidden"),
        subtitle="2 rows",
    )
    assert str(sample).splitlines() == [
        "Sample: 2 rows",
        "Careful",
        "  why",
        "  n  name",
        "  5  a",
        "120  b",
        "",
        "Size         3 bytes",
    ]
    page = Page(sample)
    expected = "Sample 2 rows Careful why n name 5 a 120 b Size 3 bytes A chart More hidden"
    assert (page.text, len(page.pictures)) == (expected, 1)


def test_every_element_keeps_text_as_text():
    bad = '"><script>\x1b[2J\n'
    sample = Sample(
        (bad, d.code(bad), d.Chip(bad, "#000000"), d.Items([bad])),
        d.Facts({bad: d.Table([[bad]], [bad])}),
        d.Note(bad, [bad]),
        d.Details(bad, bad),
        d.Figure(charts.histogram([1]), bad),
        title=bad,
        subtitle=bad,
    )
    page = Page(sample)
    assert "script" not in page.tags and page.html.isprintable()
    assert page.text.count('"><script>\\x1b[2J\\n') == 14
    assert str(sample).count('"><script>\\x1b[2J\\n') == 11


def test_a_long_list_is_whole_as_text_and_folded_as_html():
    sample = Sample(d.Lines([f"line{k}" for k in range(1000)]))
    assert len(str(sample).splitlines()) == 1000
    assert "line11 988 more line12" in Page(sample).text
    assert Page(sample).text.endswith("line998 line999")


@pytest.mark.slow
def test_display_loads_on_first_use():
    code = """if True:
        import sys, irfront
        assert [name for name in sys.modules if name.startswith("irfront.display.")] == []
        assert "draw" in dir(irfront) and not hasattr(irfront, "drew")
        assert irfront.draw.__name__ == "draw"
    """
    subprocess.run([sys.executable, "-c", code], check=True)
