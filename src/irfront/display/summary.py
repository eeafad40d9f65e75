"""What there is to know about a graph at first sight, for a notebook, a terminal or JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

from irfront.analysis.cost import cost
from irfront.display import description as d
from irfront.display.aliases import Aliases
from irfront.display.costs import CostTable, operator_counts
from irfront.display.paths import PathCutter
from irfront.display.requirements import aliased, in_words
from irfront.display.wording import by_pattern, first, operator_name, plural, shorten, tally
from irfront.displayable import Result
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Value
from irfront.ops.opaque import Opaque
from irfront.symbolic.dims import Size

_NAME_LENGTH = 60
_TEXT_LENGTH = 120


class Summary(Result):
    """A graph's interface, operators and cost. Counts include subgraphs."""

    def __init__(self, graph: Graph) -> None:
        require_graphs(graph)
        self.graph, self.aliases = graph, Aliases(graph)
        ops = [node.op for node in graph.walk()]
        self._domains = {op.domain for op in ops}
        self.operators = tally(map(operator_name, ops))
        self.unknown_operators = tuple(
            tally(operator_name(o) for o in ops if isinstance(o, Opaque))
        )
        self.costs = CostTable(cost(graph), self.aliases)
        self.requirements = in_words(graph, self.aliases)
        self.cut_paths = PathCutter(graph.walk())
        self.name = self.cut_paths(graph.name)
        self.title = shorten(self.name, _NAME_LENGTH)
        about = graph.metadata
        self.producer = self.cut_paths(f"{about.producer_name} {about.producer_version}".strip())

    def subtitle(self) -> str:
        """The size of the graph and where it comes from."""
        opsets = [
            f"{shorten(domain, _NAME_LENGTH)} {version}" if domain else f"opset {version}"
            for domain, version in sorted(self.graph.metadata.opsets.items())
            if not domain or domain in self._domains
        ]
        producer = [f"made by {shorten(self.producer, _NAME_LENGTH)}"] if self.producer else []
        return ", ".join(
            [plural(sum(self.operators.values()), "node"), *first(opsets, 4), *producer]
        )

    def parts(self) -> list[d.Content]:
        """The body of its description."""
        graph = self.graph
        requires = [shorten(line, _TEXT_LENGTH) for line in self.requirements]
        exact = [
            (d.code(str(aliased(r, self.aliases))), d.faint(r.reason and f"for {r.reason}"))
            for r in graph.requirements
        ]
        conditions = d.Details(plural(len(exact), "exact condition"), d.Lines(exact))
        metadata = [
            (
                d.code(shorten(key, 30)),
                shorten(text, 70) + f" ({len(text):,} characters)" * (len(text) > 200),
            )
            for key, text in self._metadata()
        ]
        facts: dict[str, d.Content] = {
            "Inputs": self._ports(graph.inputs),
            "Outputs": self._ports(graph.outputs),
            "Requires": d.Lines([*requires, conditions]),
            "Operators": operator_counts(list(graph.walk())),
            "Unknown": d.Items([d.code(shorten(n, _NAME_LENGTH)) for n in self.unknown_operators]),
            **self.costs.facts(),
            "Symbols": self.aliases.legend_table(),
            "Metadata": d.Table(metadata),
        }
        return [d.Facts(facts), *map(d.Note, self.hints())]

    def hints(self) -> Iterator[str]:
        """What to do about defaults and unknown operators."""
        if self.graph.defaults:
            yield (
                f"A feed may override the default of {plural(len(self.graph.defaults), 'input')}, "
                "which blocks folding: load(..., freeze_defaults=True) makes defaults constant."
            )
        if self.unknown_operators:
            yield "Unknown operators cannot run: irfront.register adds a class for one."

    def as_json(self) -> dict[str, Any]:
        """Everything, at full length and without aliases, for `json.dumps`."""
        graph, costs = self.graph, self.costs
        return {
            "name": self.name,
            "opsets": dict(graph.metadata.opsets),
            "producer": self.producer,
            "metadata": dict(self._metadata()),
            "inputs": [
                {"name": v.name, "type": str(v.type), "has_default": v.name in graph.defaults}
                for v in graph.inputs
            ],
            "outputs": [{"name": value.name, "type": str(value.type)} for value in graph.outputs],
            "requirements": [{"condition": str(r), "reason": r.reason} for r in graph.requirements],
            "nodes": sum(self.operators.values()),
            "operators": self.operators,
            "unknown_operators": list(self.unknown_operators),
            "parameters": costs.cost.parameters,
            "parameter_bytes": costs.cost.parameter_bytes,
            "macs": _json_size(costs.cost.macs),
            "peak_bytes": _json_size(costs.cost.peak_bytes),
            "example": {"sizes": costs.example, "macs": costs.macs, "peak_bytes": costs.peak_bytes},
            "uncounted": len(costs.cost.uncounted),
            "hints": list(self.hints()),
        }

    def _ports(self, values: Iterable[Value]) -> d.Table:
        """Names and types. Three or more that differ only in a number share a row."""

        def type_of(value: Value) -> str:
            text = shorten(self.aliases.type(value.type), _TEXT_LENGTH)
            return text + " (has a default)" * (value.name in self.graph.defaults)

        rows = []
        required_first = sorted(values, key=lambda value: value.name in self.graph.defaults)
        for name, members in by_pattern(required_first, lambda value: value.name):
            if len(types := set(map(type_of, members))) == 1:
                rows.append((shorten(name, _NAME_LENGTH), types.pop()))
            else:
                rows += [(shorten(value.name, _NAME_LENGTH), type_of(value)) for value in members]
        return d.Table([(d.code(name), d.code(type_)) for name, type_ in rows])

    def _metadata(self) -> list[tuple[str, str]]:
        about = self.graph.metadata
        stated = {
            "doc": about.model.doc,
            "graph doc": about.graph.doc,
            "domain": about.domain,
            "version": str(about.model_version or ""),
        }
        entries = [*stated.items(), *about.model.properties]
        return [(self.cut_paths(key), self.cut_paths(text)) for key, text in entries if text]


def _json_size(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)
