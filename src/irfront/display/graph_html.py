"""Graphs, nodes and values as HTML."""

from collections.abc import Sequence

from irfront.display import markup
from irfront.display.aliases import Aliases
from irfront.display.costs import CostTable, Share
from irfront.display.families import COLOURS
from irfront.display.markup import code, faint, text
from irfront.display.pictures.diagram import Diagram
from irfront.display.pictures.drawing import NoGraphviz, as_drawing
from irfront.display.pictures.labels import format_entries
from irfront.display.requirements import aliased
from irfront.display.structure.folding import Folding
from irfront.display.structure.outline import outlines_of
from irfront.display.summary import MAX_ROWS, Summary
from irfront.display.weights import MAX_BYTES, format_range, weight_statistics
from irfront.display.wording import (
    first,
    format_bytes,
    format_share,
    operator_name,
    plural,
    shorten,
    tally,
)
from irfront.errors import Error
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.op import signature
from irfront.ir.printer import format_attributes

_OVERVIEW_BOXES = 10
_OVERVIEW_ROWS = 6
_MAX_FOLDED = 100


def graph_html(graph: Graph) -> str:
    """The summary of a graph beside a small picture, or what to install to get one."""
    summary, outlines = Summary(graph), outlines_of(graph)
    folding = Folding(outlines[graph], outlines[graph].order, _OVERVIEW_BOXES, unfolded=12)
    # First, so that the summary's legend covers the aliases in the picture.
    diagram = Diagram(folding, outlines, summary.aliases, is_overview=True)
    facts = summary_facts(summary)
    try:
        picture = markup.image(as_drawing(diagram).svg, "The graph")
    except NoGraphviz as error:
        content = facts + markup.note(text(str(error)))
    else:
        content = markup.side_by_side(facts, picture)
    return markup.card(text(shorten(graph.name, 80)), faint(summary.heading()), content)


def summary_facts(summary: Summary) -> str:
    """A graph's interface, requirements, operators, cost and metadata."""
    graph, costs = summary.graph, summary.costs
    requires = markup.lines(list(map(text, summary.requirements)), _OVERVIEW_ROWS)
    if graph.requirements:
        exact = [
            f"{code(str(aliased(r, summary.aliases)))} {faint(r.reason and f'for {r.reason}')}"
            for r in graph.requirements
        ]
        caption = plural(len(exact), "exact condition")
        requires += markup.folded(faint(caption), markup.lines(exact, _MAX_FOLDED))
    scopes = costs.by_scope()
    facts = {
        "Inputs": _pairs(summary.ports(graph.inputs)),
        "Outputs": _pairs(summary.ports(graph.outputs)),
        "Symbols": "",
        "Requires": requires,
        "Operators": operator_chips(list(graph.walk())),
        "Unknown": markup.lines(list(map(code, summary.unknown_operators)), _OVERVIEW_ROWS),
        **cost_facts(costs),
        "By scope": _scope_lines(scopes, costs.macs) if len(scopes) > 1 else "",
        "Metadata": _pairs(summary.metadata()),
    }
    facts["Symbols"] = legend_html(summary.aliases)
    return markup.facts(facts) + "".join(markup.note(text(hint)) for hint in summary.hints())


def cost_facts(costs: CostTable) -> dict[str, str]:
    """What is not counted, the example size, the totals, and the share of each operator."""
    operators = [
        markup.operator_chip(
            f"{shorten(s.title, 40)} {format_share(s.macs / costs.macs)}", s.family
        )
        for s in costs.by_operator()
    ]
    figures = costs.figures().items()
    return {
        "Not counted": operator_chips(costs.cost.uncounted),
        "Cost at": code(", ".join(costs.sizes())) if costs.example else "",
        **{caption: f"<b>{text(number)}</b> {faint(note)}" for caption, (number, note) in figures},
        "By operator": " ".join(first(operators, MAX_ROWS)) if len(operators) > 1 else "",
    }


def legend_html(aliases: Aliases) -> str:
    """What the aliases that have been used stand for."""
    lines = [f"<b>{code(alias)}</b>&ensp;{faint(meaning)}" for alias, meaning in aliases.legend()]
    return _with_rest_folded(lines, 4, "<br>")


def node_html(node: Node) -> str:
    """A node's operands, results, attributes and origin."""
    name_of = signature(type(node.op)).input_name
    inputs = [(faint(name_of(k)), *_value_cells(value)) for k, value in enumerate(node.inputs)]
    attributes = [code(f"{name}={value}") for name, value in format_attributes(node.op).items()]
    bodies = [f"{code(n)} {plural(len(b.nodes), 'node')}" for n, b in node.op.bodies.items()]
    facts = {
        "Inputs": markup.table(inputs, MAX_ROWS),
        "Outputs": markup.table(list(map(_value_cells, node.outputs)), MAX_ROWS),
        "Attributes": markup.lines(attributes, MAX_ROWS),
        "Subgraphs": markup.lines(bodies, MAX_ROWS),
        "Origin": text(str(node.origin)),
        "Doc": text(node.origin.doc),
    }
    return markup.card(text(operator_name(node.op)), code(node.name), markup.facts(facts))


def value_html(value: Value) -> str:
    """A value's type, where it comes from, and what is known of its entries."""
    entries = format_entries(value)
    facts = {
        "Type": code(str(value.type)),
        "Producer": node_line(value.producer) if value.producer else "",
        "Size": "" if value.data is None else format_bytes(value.data.nbytes),
        "Entries": code(entries) if entries else "",
        **_weight_facts(value),
    }
    role = "value" if value.producer else "input" if value.data is None else "constant"
    return markup.card(text(value.name), faint(role), markup.facts(facts))


def node_line(node: Node) -> str:
    """A node's operator and name."""
    return f"{markup.operator_chip(operator_name(node.op), node.op.family)} {code(node.name)}"


def operator_chips(nodes: Sequence[Node], limit: int = MAX_ROWS) -> str:
    """The operators of `nodes` with their counts. All but the `limit` most frequent are folded."""
    families = {operator_name(node.op): node.op.family for node in nodes}
    counts = tally(operator_name(node.op) for node in nodes)
    chips = [markup.operator_chip(name, families[name], n) for name, n in counts.items()]
    return _with_rest_folded(chips, limit, " ")


def _with_rest_folded(items: Sequence[str], limit: int, separator: str) -> str:
    if len(items) <= limit + 1:
        return separator.join(items)
    rest = separator.join(first(items[limit:], _MAX_FOLDED))
    return separator.join(items[:limit]) + markup.folded(
        faint(f"{len(items) - limit:,} more"), rest
    )


def _pairs(rows: Sequence[tuple[str, str]]) -> str:
    pairs = [f"<b>{code(name)}</b>&ensp;{code(content)}" for name, content in rows]
    return _with_rest_folded(pairs, _OVERVIEW_ROWS - 1, "<br>")


def _scope_lines(shares: Sequence[Share], total: int) -> str:
    lines = [
        f"{markup.bar(share.macs / total, COLOURS[share.family].border)}&ensp;"
        f"{text(shorten(share.title, 44))} {faint(shorten(share.name, 30))}"
        for share in shares
    ]
    return _with_rest_folded(lines, 4, "<br>")


def _weight_facts(value: Value) -> dict[str, str]:
    if value.data is None:
        return {}
    if value.data.nbytes > MAX_BYTES:
        return {"Range": faint(f"not read, as it is over {format_bytes(MAX_BYTES)}")}
    try:
        spread = weight_statistics(value.data)
    except Error as error:  # Its file may be gone.
        return {"Range": faint(str(error))}
    if spread is None:
        return {}
    return {"Range": code(format_range(spread)), "Histogram": markup.histogram(spread.histogram)}


def _value_cells(value: Value | None) -> tuple[str, ...]:
    if value is None:
        return (faint("omitted"),)
    entries = format_entries(value)
    remark = code(f"= {entries}") if entries else "" if value.data is None else faint("constant")
    return code(value.name), code(str(value.type)), remark
