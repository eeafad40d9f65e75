"""`explore`, and the page that it gives."""

import base64
import hashlib
import html
import json
import os
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from irfront import ir
from irfront.analysis.differences import Diff
from irfront.display import html_renderer
from irfront.display.colours import GREY
from irfront.display.explorer import colourings
from irfront.display.explorer.colourings import Colouring
from irfront.display.explorer.data import PageData
from irfront.display.explorer.views import Views
from irfront.display.summary import Summary
from irfront.display.wording import format_bytes, shorten
from irfront.errors import Error
from irfront.files import check_outputs, write
from irfront.onnx.files.overwriting import Sources
from irfront.passes.lowering.keep import Keep
from irfront.verification.compare import Comparison
from irfront.verification.trace import Trace

_FONT = re.compile(r' font-family="[^"<>]*"(?=[^<>]*>)')
_FRAME_STYLE = (
    '[data-jp-theme-light="false"] .irfront-explorer {color-scheme: dark} '
    '[data-jp-theme-light="true"] .irfront-explorer {color-scheme: light} '
    ".irfront-explorer + div {display: none}"
)
"""Hands JupyterLab's theme to the frame, and hides the picture unless the frame is stripped."""
_HINT = (
    "The interactive page does not run in an untrusted notebook or a preview. "
    "Run this cell again, or trust the notebook."
)
_SCRIPTS = ("graph", "colours", "panel", "picture", "camera", "history", "navigation", "events")
"""The parts of the page's one script, in order."""


class Explorer:
    """An interactive page of a graph, which notebooks show inline."""

    def __init__(self, page: str, sources: Iterable[Path] = (), *, picture: str = "") -> None:
        self._page = page
        self._picture = picture
        self._sources = sources

    @property
    def html(self) -> str:
        """The whole page, which needs no server and no network."""
        return self._page

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, to be opened in a browser."""
        check_outputs([path], self._sources)
        write(path, self._page.encode())

    def _repr_html_(self) -> str:
        # The frame keeps the page's script, styles and keys apart from the notebook's.
        style = f"box-sizing:border-box;width:100%;height:720px;border:1px solid {GREY}60"
        source = self._page.replace("&", "&amp;").replace('"', "&quot;")
        picture = self._picture and html_renderer.picture(self._picture)
        return (
            f'<div><style>{_FRAME_STYLE}</style><iframe class="irfront-explorer" title="Explorer" '
            f'sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'
            f"<div><p>{_HINT}</p>{picture}</div></div>"
        )

    def __repr__(self) -> str:
        return f"<Explorer: a page of {format_bytes(len(self._page.encode()))}>"


def explore(
    graph: ir.Graph,
    *,
    keep: Keep | None = None,
    diff: Diff | None = None,
    trace: Trace | None = None,
    compare: Comparison | None = None,
) -> Explorer:
    """A page on which to open the boxes of `graph`, search it, and read about each node.

    Boxes can be coloured by cost. The options add colourings: by what `keep` does not support,
    and by the results of the functions `diff`, `trace` and `compare` for this graph.
    """
    ir.require_graphs(graph)
    results = ("diff", diff, Diff), ("trace", trace, Trace), ("compare", compare, Comparison)
    for name, given, expected in results:
        if given is not None and not isinstance(given, expected):
            raise Error(f"{name} must be a result of irfront.{name}, not a {type(given).__name__}")
    asked = [] if keep is None else [colourings.by_support(graph, keep)]
    asked += [] if diff is None else [colourings.by_diff(graph, diff)]
    asked += [] if trace is None else colourings.by_trace(graph, trace)
    asked += [] if compare is None else colourings.by_comparison(graph, compare)
    summary = Summary(graph)
    views = Views(graph, summary.aliases, summary.title or "graph")
    others = (path for result in (diff, compare) if result is not None for path in result._sources)
    sources = Sources.of(graph, others)
    return Explorer(_page(summary, views, asked), sources, picture=views.all[0].svg)


def _page(summary: Summary, views: Views, asked: Sequence[Colouring]) -> str:
    content = PageData(summary, views).as_json([*asked, *colourings.by_cost(summary.costs)])
    content["askedColourings"] = len(asked)
    script = "\n".join(['"use strict";', *(_resource(f"scripts/{name}.js") for name in _SCRIPTS)])
    return Template(_resource("page.html")).substitute(
        title=html.escape(views.all[0].title),
        heading=html.escape(summary.subtitle()),
        summary=html_renderer.blocks(summary.parts(), html_renderer.NARROW_ROWS),
        example=html.escape(shorten(", ".join(summary.costs.sizes()), 400)),
        legend=html_renderer.blocks([summary.aliases.legend_table()], html_renderer.NARROW_ROWS),
        # The style sheet sets the font once.
        pictures="".join(f"<template>{_FONT.sub('', view.svg)}</template>" for view in views.all),
        # Without a "<", no name can end the element that holds the data.
        data=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
        style=_resource("explorer.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
