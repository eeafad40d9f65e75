"""The readable listing of a graph."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import attrs

from irfront.errors import printable, quote
from irfront.ir.attributes import format_attribute
from irfront.ir.dtypes import dtype_name
from irfront.ir.fields import field_converters
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.paths import PathCutter

if TYPE_CHECKING:
    from irfront.ir.graph import Graph

_PLAIN_NAME = re.compile(r"[\w./:\-]+")
_SHOWN_ITEMS = 8


def format_graph(graph: "Graph") -> str:
    """One line for each node, with subgraphs indented below theirs."""
    return "\n".join(_graph_lines(graph, f"graph {format_name(PathCutter()(graph.name))}"))


def format_node(node: Node) -> str:
    """A node as one line of the listing."""
    results = ", ".join("_" if value is None else _operand(value) for value in node.outputs)
    attributes = [f"{name}={text}" for name, text in format_attributes(node.op).items()]
    arguments = ", ".join([*map(_operand, node.inputs), *attributes])
    types = ", ".join("_" if value is None else str(value.type) for value in node.outputs)
    return f"{results} = {printable(node.op.op_type)}({arguments}) : {types}"


def format_attributes(op: Op) -> dict[str, str]:
    """The fields of `op` that differ from their defaults, as short texts without paths."""
    shown = {}
    for field in attrs.fields(type(op)):
        value, default = getattr(op, field.name), field.default
        if default is not attrs.NOTHING and not isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            default = field_converters(type(op))[field.name](default)
        # A dtype claims to equal None when it is float64, hence the test of types.
        is_default = type(value) is type(default) and value == default
        if field.repr and field.name not in op.bodies and not is_default:
            shown[field.name] = format_attribute(PathCutter().attribute(value))
    return shown


def format_reasons(reasons: Iterable[tuple[Node, str | None]]) -> Iterator[str]:
    """A line for each operator and reason, which names the first such node and counts the rest."""
    groups: dict[tuple[str, str | None], list[Node]] = {}
    for node, reason in reasons:
        groups.setdefault((node.op.op_type, reason), []).append(node)
    for (_, reason), (first, *others) in groups.items():
        more = f" and {len(others)} more" if others else ""
        yield f"{first.label}{more}: {reason}"


def format_name(name: str) -> str:
    """A name from a model, in quotes unless it is plain."""
    return name if _PLAIN_NAME.fullmatch(name) else quote(name)


def _graph_lines(graph: "Graph", heading: str) -> Iterator[str]:
    inputs = ", ".join(f"{format_name(value.name)}: {value.type}" for value in graph.inputs)
    outputs = ", ".join(format_name(value.name) for value in graph.outputs)
    yield f"{heading}({inputs}) -> ({outputs}) {{"
    for requirement in graph.requirements:
        yield f"  require {printable(str(requirement))}"
    for node in graph.nodes:
        yield f"  {format_node(node)}"
        for name, body in node.op.bodies.items():
            yield from (f"    {line}" for line in _graph_lines(body, name))
    for value in graph.outputs:
        if value.data is not None:
            yield f"  {format_name(value.name)} = {_operand(value)}"
    yield "}"


def _operand(value: Value | None) -> str:
    if value is None:
        return "_"
    name = format_name(value.name)
    if value.data is None:
        return name if value.producer is None else f"%{name}"
    if value.known is None or value.known.ndim > 1 or not 0 < value.known.size <= _SHOWN_ITEMS:
        return f"{name}: {value.type}"
    items = ", ".join(format_attribute(PathCutter().attribute(x)) for x in value.known.flat)
    return f"{dtype_name(value.dtype)}({f'[{items}]' if value.known.ndim else items})"
