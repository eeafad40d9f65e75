"""What there is to know about a graph at first sight, as data, JSON and plain text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import frozen

from irfront.analysis.cost import cost
from irfront.display.wording import (
    columns,
    first,
    format_bytes,
    format_count,
    plural,
    shorten,
    tally,
)
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.op import Op
from irfront.ir.types import Type
from irfront.ops.opaque import Opaque
from irfront.symbolic.dims import Size
from irfront.symbolic.facts import Requirement

MAX_ROWS = 12
MAX_OPERATORS = 60
_NAME_LENGTH = 60
_TEXT_LENGTH = 120
_WIDTH = 100


class Port(NamedTuple):
    """An input or output. `has_default` marks an input that a feed may leave out."""

    name: str
    type: Type
    has_default: bool = False


@frozen(kw_only=True, repr=False)
class Summary:
    """A graph's interface, operators and cost. Counts include subgraphs."""

    name: str
    opsets: Mapping[str, int]
    producer: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    requirements: tuple[Requirement, ...]
    operators: Mapping[str, int]
    """How many nodes each operator has, the most frequent first."""
    unknown_operators: tuple[str, ...]
    parameters: Size
    parameter_bytes: Size
    macs: Size
    peak_bytes: Size
    uncounted: int
    """How many nodes the totals cover only in part."""
    hints: tuple[str, ...]

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return sum(self.operators.values())

    @property
    def heading(self) -> list[str]:
        """The size of the graph and where it comes from, as phrases."""
        opsets = [
            f"{shorten(domain, _NAME_LENGTH)} {version}" if domain else f"opset {version}"
            for domain, version in sorted(self.opsets.items())
        ]
        producer = [f"made by {shorten(self.producer, _NAME_LENGTH)}"] if self.producer else []
        return [plural(self.nodes, "node"), *first(opsets, 4), *producer]

    @property
    def figures(self) -> dict[str, str]:
        """The cost as texts, by their captions."""
        return cost_figures(self.parameters, self.parameter_bytes, self.macs, self.peak_bytes)

    def as_json(self) -> dict[str, Any]:
        """Everything, uncut, for `json.dumps`. Types and formulas become strings."""
        return {
            "name": self.name,
            "opsets": dict(self.opsets),
            "producer": self.producer,
            "inputs": [{**port._asdict(), "type": str(port.type)} for port in self.inputs],
            "outputs": [{"name": port.name, "type": str(port.type)} for port in self.outputs],
            "requirements": [{"condition": str(r), "reason": r.reason} for r in self.requirements],
            "nodes": self.nodes,
            "operators": dict(self.operators),
            "unknown_operators": list(self.unknown_operators),
            "parameters": _json_size(self.parameters),
            "parameter_bytes": _json_size(self.parameter_bytes),
            "macs": _json_size(self.macs),
            "peak_bytes": _json_size(self.peak_bytes),
            "uncounted": self.uncounted,
            "hints": list(self.hints),
        }

    def __str__(self) -> str:
        operators = [f"{shorten(name, _NAME_LENGTH)} {n:,}" for name, n in self.operators.items()]
        unknown = [shorten(name, _NAME_LENGTH) for name in self.unknown_operators]
        sections = {
            "Inputs": _aligned(port_rows(self.inputs)),
            "Outputs": _aligned(port_rows(self.outputs)),
            "Requires": _aligned(requirement_rows(self.requirements)),
            "Operators": _wrapped(first(operators, MAX_OPERATORS)),
            "Unknown": _wrapped(first(unknown, MAX_OPERATORS)),
            **{caption: [text] for caption, text in self.figures.items()},
        }
        margin = max(map(len, sections)) + 2
        lines = [f"{shorten(self.name, _NAME_LENGTH)}: {', '.join(self.heading)}", ""]
        for caption, rows in sections.items():
            lines += [f"{'' if k else caption:{margin}}{row}" for k, row in enumerate(rows)]
        if self.hints:
            lines += ["", *self.hints]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Summary of {shorten(self.name, _NAME_LENGTH)}: {plural(self.nodes, 'node')}>"


def summarize(graph: Graph) -> Summary:
    """The summary of `graph`."""
    require_graphs(graph)
    costs, metadata = cost(graph), graph.metadata
    ops = [node.op for node in graph.walk()]
    unknown = tuple(tally(operator_name(op) for op in ops if isinstance(op, Opaque)))
    inputs = [Port(value.name, value.type, value.name in graph.defaults) for value in graph.inputs]
    return Summary(
        name=graph.name,
        opsets=metadata.opsets,
        producer=f"{metadata.producer_name} {metadata.producer_version}".strip(),
        inputs=tuple(inputs),
        outputs=tuple(Port(value.name, value.type) for value in graph.outputs),
        requirements=graph.requirements,
        operators=tally(map(operator_name, ops)),
        unknown_operators=unknown,
        parameters=costs.parameters,
        parameter_bytes=costs.parameter_bytes,
        macs=costs.macs,
        peak_bytes=costs.peak_bytes,
        uncounted=len(costs.uncounted),
        hints=tuple(_hints(graph, unknown, len(costs.uncounted))),
    )


def operator_name(op: Op) -> str:
    """The name of an operator, after its domain if it has one."""
    return f"{op.domain}.{op.op_type}" if op.domain else op.op_type


def cost_figures(parameters: Size, parameter_bytes: Size, macs: Size, peak: Size) -> dict[str, str]:
    """The totals of a cost as texts, by their captions."""
    return {
        "Parameters": f"{format_count(parameters)} ({format_bytes(parameter_bytes)})",
        "MACs": format_count(macs),
        "Peak memory": format_bytes(peak),
    }


def port_rows(ports: Iterable[Port]) -> list[tuple[str, str]]:
    """The name and the type of each port, as short texts. Those that must be fed come first."""
    return [
        (
            shorten(port.name, _NAME_LENGTH),
            shorten(str(port.type), _TEXT_LENGTH) + (" (has a default)" * port.has_default),
        )
        for port in sorted(ports, key=lambda port: port.has_default)
    ]


def requirement_rows(requirements: Iterable[Requirement]) -> list[tuple[str, str]]:
    """Each requirement and its reason, as short texts."""
    return [
        (shorten(str(r), _TEXT_LENGTH), r.reason and f"for {shorten(r.reason, _TEXT_LENGTH)}")
        for r in requirements
    ]


def _hints(graph: Graph, unknown: Sequence[str], uncounted: int) -> Iterator[str]:
    if graph.defaults:
        yield (
            f"A feed may override the default of {plural(len(graph.defaults), 'input')}, which "
            "blocks folding: load(..., freeze_defaults=True) makes defaults constant."
        )
    if unknown:
        yield "Unknown operators cannot run: irfront.register adds a class for one."
    if uncounted:
        yield f"The totals cover the cost of {plural(uncounted, 'node')} only in part."


def _json_size(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)


def _aligned(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max((columns(left) for left, _ in rows[:MAX_ROWS]), default=0)
    lines = [f"{left}{' ' * (width - columns(left))}  {right}".rstrip() for left, right in rows]
    return first(lines, MAX_ROWS)


def _wrapped(items: Sequence[str]) -> list[str]:
    """`items` between commas, on lines that fit beside the captions."""
    lines: list[str] = []
    for item in [*(f"{item}," for item in items[:-1]), *items[-1:]]:
        if lines and columns(f"{lines[-1]} {item}") <= _WIDTH - len("Peak memory  "):
            lines[-1] += f" {item}"
        else:
            lines.append(item)
    return lines
