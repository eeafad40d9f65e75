"""Graphs, nodes and values as HTML."""

from collections.abc import Sequence

from irfront.display import markup
from irfront.display.families import family_of
from irfront.display.labels import format_entries
from irfront.display.markup import code, faint, text
from irfront.display.pictures.drawing import NoGraphviz, draw
from irfront.display.summary import (
    MAX_OPERATORS,
    MAX_ROWS,
    operator_name,
    port_rows,
    requirement_rows,
    summarize,
)
from irfront.display.wording import first, format_bytes, plural, tally
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.op import signature
from irfront.ir.printer import format_attributes

_OVERVIEW_BOXES = 16


def graph_html(graph: Graph) -> str:
    """The summary of a graph beside a small picture, or what to install to get one."""
    summary = summarize(graph)
    requirements = [(code(r), faint(why)) for r, why in requirement_rows(summary.requirements)]
    facts = markup.facts(
        {
            "Inputs": _pairs(port_rows(summary.inputs)),
            "Outputs": _pairs(port_rows(summary.outputs)),
            "Requires": markup.lines([" ".join(row) for row in requirements], MAX_ROWS),
            "Operators": operator_chips(list(graph.walk())),
            "Unknown": markup.lines(list(map(code, summary.unknown_operators)), MAX_ROWS),
            **{caption: code(figure) for caption, figure in summary.figures.items()},
        }
    )
    facts += "".join(markup.note(text(hint)) for hint in summary.hints)
    try:
        picture = markup.image(draw(graph, max_boxes=_OVERVIEW_BOXES).svg, "The graph")
    except NoGraphviz as error:
        content = facts + markup.note(text(str(error)))
    else:
        content = markup.side_by_side(facts, picture)
    return markup.card(text(summary.name), faint(", ".join(summary.heading)), content)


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
    """A value's type, where it comes from, and its entries if it is small and they are known."""
    entries = format_entries(value)
    facts = {
        "Type": code(str(value.type)),
        "Producer": node_line(value.producer) if value.producer else "",
        "Size": "" if value.data is None else format_bytes(value.data.nbytes),
        "Entries": code(entries) if entries else "",
    }
    role = "value" if value.producer else "input" if value.data is None else "constant"
    return markup.card(text(value.name), faint(role), markup.facts(facts))


def node_line(node: Node) -> str:
    """A node's operator and name."""
    return f"{markup.operator_chip(operator_name(node.op), family_of(node.op))} {code(node.name)}"


def operator_chips(nodes: Sequence[Node], limit: int = MAX_OPERATORS) -> str:
    """The operators of `nodes` with their counts, the most frequent first."""
    families = {operator_name(node.op): family_of(node.op) for node in nodes}
    counts = tally(operator_name(node.op) for node in nodes)
    chips = [markup.operator_chip(name, families[name], n) for name, n in counts.items()]
    return " ".join(first(chips, limit))


def _pairs(rows: Sequence[tuple[str, str]]) -> str:
    return markup.lines(
        [f"<b>{code(name)}</b>&ensp;{code(type_)}" for name, type_ in rows], MAX_ROWS
    )


def _value_cells(value: Value | None) -> tuple[str, ...]:
    if value is None:
        return (faint("omitted"),)
    entries = format_entries(value)
    remark = code(f"= {entries}") if entries else "" if value.data is None else faint("constant")
    return code(value.name), code(str(value.type)), remark
