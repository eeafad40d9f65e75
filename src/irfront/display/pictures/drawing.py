"""`draw`: selects the nodes that its options ask for, and lays them out with Graphviz."""

import html
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Reversible, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from irfront import files, ir
from irfront.display.aliases import Aliases
from irfront.display.pictures.diagram import Diagram
from irfront.display.pictures.dot import box_id, to_dot
from irfront.display.structure.grouping import Grouping
from irfront.display.structure.outline import Outlines, find_box, outlines_of, scope_name
from irfront.display.wording import first, plural, shorten
from irfront.errors import Error, FileError, UnknownNameError, quote
from irfront.onnx.files.overwriting import Sources

MAX_BOXES = 30
MAX_UNGROUPED = 60
"""An opened box shows up to this many nodes without grouping them."""

_PNG_OPTIONS = "-Gbgcolor=white -Gdpi=144 -Gsize=200,200"
"""The size, in inches, keeps a picture within the 32,767 pixels that Cairo can render."""
Target: TypeAlias = ir.Node | ir.Value | str
"""A node, a value, or the name of either."""


class NoGraphviz(Error):
    """Graphviz cannot be loaded. The message says what to install."""


class Drawing:
    """A picture of a graph, which notebooks show. It is laid out when it is first needed."""

    def __init__(self, dot: str, tooltips: Mapping[str, str], sources: Iterable[Path] = ()) -> None:
        self._dot = dot
        self._sources = sources
        self._tooltips = tooltips

    @property
    def dot(self) -> str:
        """The picture in Graphviz's DOT language, which needs nothing to be installed."""
        return self._dot

    @cached_property
    def svg(self) -> str:
        """The picture as an SVG document, for a light or a dark page."""

        def tooltip(title: re.Match[str]) -> str:
            text = self._tooltips.get(title[1])
            return f"<title>{html.escape(text)}</title>" if text else ""

        document = _render(self.dot, "svg").decode()
        document = re.sub(r"<!--.*?-->\n", "", document[document.index("<svg") :])
        return re.sub(r"<title>(.*?)</title>", tooltip, document)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture in the format that the suffix names: `.svg`, `.png` or `.dot`."""
        file = files.as_path(path)
        match file.suffix.lower():
            case ".svg":
                content = self.svg.encode()
            case ".png":
                content = _render(self.dot, "png", _PNG_OPTIONS)
            case ".dot":
                content = self.dot.encode()
            case _:
                raise FileError(f"{quote(str(file))} must end in .svg, .png or .dot")
        files.check_outputs([file], self._sources)
        files.write(file, content)

    def _repr_mimebundle_(self, **_options: object) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg}
        except NoGraphviz as error:
            return {"text/plain": str(error)}

    def __repr__(self) -> str:
        return f"<Drawing of {len(self._tooltips):,} boxes>"


def draw(
    graph: ir.Graph,
    *,
    scope: str | None = None,
    around: Target | None = None,
    radius: int = 2,
    highlight: Target | Iterable[Target] = (),
    max_boxes: int | None = None,
) -> Drawing:
    """A picture of `graph`, grouped by scope and structure into at most `max_boxes` boxes.

    `scope` opens the box of a group, by its name. `around` shows only what is within `radius` steps
    before or after a node. It and `highlight` take nodes, values, or the names of either.
    By default there are up to 30 boxes, but an opened box shows up to 60 nodes ungrouped.
    """
    ir.require_graphs(graph)
    if scope is not None and around is not None:
        raise Error("draw takes either `scope` or `around`, not both")
    limit = MAX_BOXES if max_boxes is None else max_boxes
    _require_count("radius", radius, at_least=0)
    _require_count("max_boxes", limit, at_least=1)
    outlines, aliases = outlines_of(graph), Aliases(graph)
    marked, notes = _marked(outlines, highlight), []
    if scope is not None:
        ungrouped = max_boxes or MAX_UNGROUPED
        outline, nodes = find_box(outlines, scope)
        grouping = Grouping(
            outline, nodes, limit, ungrouped=ungrouped, marked=marked, is_opened=True
        )
    elif around is not None:
        ((owner, centre),) = _locate(outlines, [around])
        if not centre:
            raise Error(f"no node computes or reads {around!r}")
        marked.update(centre)
        nodes = _neighbourhood(owner, centre, radius, limit)
        if len(_neighbourhood(owner, centre, radius, limit + 1)) > len(nodes):
            notes.append(f"Only the nearest {plural(len(nodes), 'node')}")
        grouping = Grouping(outlines[owner], nodes, limit)
    else:
        grouping = Grouping(outlines[graph], outlines[graph].order, limit, marked=marked)
    diagram = Diagram(grouping, outlines, aliases, marked)
    heading = [f"In {shorten(scope_name(grouping.scope), 100)}"] if grouping.scope else []
    legend = first([f"{alias}: {meaning}" for alias, meaning in aliases.legend()], 8)
    return as_drawing(diagram, [*heading, *notes, *diagram.notes, *legend], Sources.of(graph))


def overview(graph: ir.Graph, aliases: Aliases) -> Drawing:
    """The small picture beside a graph's summary."""
    outlines = outlines_of(graph)
    grouping = Grouping(outlines[graph], outlines[graph].order, limit=10, ungrouped=12)
    return as_drawing(Diagram(grouping, outlines, aliases, is_overview=True))


def as_drawing(
    diagram: Diagram, captions: Sequence[str] = (), sources: Iterable[Path] = ()
) -> Drawing:
    """The picture of a diagram, with `captions` above it."""
    tooltips = {box_id(box): shorten(box.tooltip, 400) for box in diagram.boxes}
    return Drawing(to_dot(diagram, captions), tooltips, sources)


def _require_count(name: str, number: object, *, at_least: int) -> None:
    if not isinstance(number, int) or number < at_least:
        raise Error(f"{name} must be an integer of at least {at_least}, not {number!r}")


def _marked(outlines: Outlines, highlight: Target | Iterable[Target]) -> set[ir.Node]:
    if isinstance(highlight, str) or not isinstance(highlight, Iterable):
        highlight = [highlight]
    targets = list(highlight)
    return {node for _, nodes in _locate(outlines, targets) for node in nodes} if targets else set()


def _render(dot: str, format_: str, options: str = "") -> bytes:
    try:
        import pygraphviz
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "pygraphviz":
            raise NoGraphviz("Pictures need Graphviz: pip install 'irfront[draw]'") from None
        raise NoGraphviz(
            f"Graphviz cannot be loaded ({error}). On Linux it needs libX11, libXext, libXrender "
            "and glib: apt install libx11-6 libxext6 libxrender1 libglib2.0-0"
        ) from None
    _load_fonts()
    try:
        parsed = pygraphviz.AGraph(string=dot)
    except OSError as error:
        reason = files.reason_of(error)
        raise FileError(f"cannot write a temporary file for Graphviz: {reason}") from None
    picture: bytes = parsed.draw(format=format_, prog="dot", args=options)
    return picture


@cache
def _load_fonts() -> None:
    """Have Graphviz load its fonts, and drop Fontconfig's warnings from standard error.

    The copy in pygraphviz's wheel warns of each setting of the system that is newer than itself.
    """
    import pygraphviz

    with suppress(OSError), tempfile.TemporaryFile() as log, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(log.fileno(), 2)
        try:
            pygraphviz.AGraph(string="digraph { a }").draw(format="svg", prog="dot")
        finally:
            os.dup2(stderr.fileno(), 2)
            log.seek(0)
            stderr.writelines(line for line in log if not line.startswith(b"Fontconfig warning"))


def _locate(
    graphs: Reversible[ir.Graph], targets: Iterable[Target]
) -> list[tuple[ir.Graph, tuple[ir.Node, ...]]]:
    """For each target, the graph that holds it and its nodes there.

    `graphs` are a graph and its subgraphs, outermost first. A value stands for its producer,
    or for its users if it has none.
    """
    places: dict[Target, tuple[ir.Graph, tuple[ir.Node, ...]]] = {}
    # Later ones win: outer graphs over inner ones, and nodes over values.
    for owner in reversed(graphs):
        for name in owner:
            value = owner[name]
            if nodes := ((value.producer,) if value.producer else owner.users(value)):
                places[name] = places[value] = owner, nodes
            else:
                places[value] = places.setdefault(name, (owner, ()))
        for node in owner.nodes:
            places[node] = places[node.name] = owner, (node,)

    def place_of(target: Target) -> tuple[ir.Graph, tuple[ir.Node, ...]]:
        if not isinstance(target, ir.Node | ir.Value | str):
            raise Error(f"expected a node, a value or a name, not {type(target).__name__}")
        if target in places:
            return places[target]
        if isinstance(target, str):
            names = (name for name in places if isinstance(name, str))
            raise UnknownNameError("node or value", target, names)
        raise Error(f"{target!r} belongs to another graph: its name may find it in this one")

    return [place_of(target) for target in targets]


def _neighbourhood(
    graph: ir.Graph, centre: Iterable[ir.Node], radius: int, limit: int
) -> list[ir.Node]:
    """The nearest `limit` nodes that are at most `radius` steps before or after `centre`."""
    found = dict.fromkeys(centre)
    before, after = list(found), list(found)
    for _ in range(radius):
        producers = (v.producer for node in before for v in node.inputs if v and v.producer)
        users = (user for node in after for v in node.outputs if v for user in graph.users(v))
        before = [node for node in dict.fromkeys(producers) if node not in found]
        after = [node for node in dict.fromkeys(users) if node not in found]
        found.update(dict.fromkeys(before + after))
        if len(found) >= limit or not (before or after):
            break
    nearest = set(islice(found, limit))
    return [node for node in graph.nodes if node in nearest]
