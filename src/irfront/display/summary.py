"""An overview of a graph, for a notebook, a terminal or JSON."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from attrs import evolve

from irfront import ir, symbolic
from irfront.analysis.cost import cost
from irfront.analysis.memory import plan_memory
from irfront.display import description as d
from irfront.display.aliases import Aliases
from irfront.display.costs import CostTable, operator_counts
from irfront.display.wording import (
    by_pattern,
    first,
    format_bytes,
    listing,
    operator_name,
    plural,
    shorten,
    tally,
)
from irfront.displayable import Result
from irfront.errors import Error
from irfront.ops.opaque import Opaque

_NAME_LENGTH = 60
_TEXT_LENGTH = 120
_HUGE = 2**20
"""An upper bound this large comes from the range of an integer type, and is not shown."""
_MAX_FACTOR = 1024
_MAX_PROOFS = 4
_MAX_LENGTH = 70


class Summary(Result):
    """A graph's interface, operators and cost. Counts include subgraphs."""

    def __init__(self, graph: ir.Graph) -> None:
        ir.require_graphs(graph)
        self.graph, self.aliases = graph, Aliases(graph)
        ops = [node.op for node in graph.walk()]
        self._domains = {op.domain for op in ops}
        self.operators = tally(map(operator_name, ops))
        self.unknown_operators = tuple(
            tally(operator_name(o) for o in ops if isinstance(o, Opaque))
        )
        self.costs = CostTable(cost(graph), self.aliases)
        self.arena_bytes: int | None = None
        if not graph.symbols:
            with suppress(Error):  # Data may decide a size.
                self.arena_bytes = plan_memory(graph).size
        self.requirements = in_words(graph, self.aliases)
        self.cut_paths = ir.PathCutter(graph.walk())
        self.name = self.cut_paths(graph.name)
        self.title = shorten(self.name, _NAME_LENGTH)
        about = graph.metadata
        self.producer = self.cut_paths(f"{about.producer_name} {about.producer_version}".strip())

    def subtitle(self) -> str:
        """The number of nodes, the opsets and the producer."""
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
            (d.code(str(_aliased(r, self.aliases))), d.faint(r.reason and f"for {r.reason}"))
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
            "Arena": "" if self.arena_bytes is None else d.strong(format_bytes(self.arena_bytes)),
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
            "arena_bytes": self.arena_bytes,
            "example": {"sizes": costs.example, "macs": costs.macs, "peak_bytes": costs.peak_bytes},
            "uncounted": len(costs.uncounted),
            "hints": list(self.hints()),
        }

    def _ports(self, values: Iterable[ir.Value]) -> d.Table:
        """Names and types. Three or more that differ only in a number share a row."""

        def type_of(value: ir.Value) -> str:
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


def _json_size(size: symbolic.Size | None) -> int | str | None:
    return str(size) if isinstance(size, symbolic.Dim) else size


def in_words(graph: ir.Graph, aliases: Aliases) -> list[str]:
    """The requirements in lines like `H and W: multiples of 32 work`, without trivial bounds."""
    bounds: dict[str, list[symbolic.Requirement]] = {symbol: [] for symbol in graph.symbols}
    for bound in filter(_is_bound, graph.requirements):
        bounds[min(bound.symbols)].append(bound)
    relations = [r for r in graph.requirements if not _is_bound(r)]
    factors: dict[str, int] = {}
    unexplained = []
    for symbols, related in symbolic.connected(relations):
        if found := _working_factors(symbols, related, bounds):
            factors |= found
        else:
            unexplained += related
    phrases: dict[str, list[str]] = {}
    for symbol in graph.symbols:
        if phrase := _phrase(factors.get(symbol), *_range(bounds[symbol])):
            phrases.setdefault(phrase, []).append(aliases.symbol(symbol))
    lines = [f"{listing(symbols)}: {phrase}" for phrase, symbols in phrases.items()]
    texts = (str(_aliased(requirement, aliases)) for requirement in unexplained)
    short = [text for text in texts if len(text) <= _MAX_LENGTH]
    if long := len(unexplained) - len(short):
        symbols = set[str]().union(*(requirement.symbols for requirement in unexplained))
        named = listing([aliases.symbol(symbol) for symbol in graph.symbols if symbol in symbols])
        short.append(f"{plural(long, 'long condition')} on {named}")
    return lines + short


def _aliased(requirement: symbolic.Requirement, aliases: Aliases) -> symbolic.Requirement:
    """`requirement` in terms of the aliases."""
    left, right = aliases.size(requirement.left), aliases.size(requirement.right)
    return evolve(requirement, left=left, right=right)


def _phrase(factor: int | None, low: int, high: int) -> str:
    if low > 1 and high < _HUGE:
        limits = f"from {low} to {high}"
    else:
        limits = f"at least {low}" if low > 1 else f"at most {high}" if high < _HUGE else ""
    if factor in (None, 1):
        return limits
    multiples = f"multiples of {factor} work"
    return f"{multiples}, if {limits}" if limits else multiples


def _is_bound(requirement: symbolic.Requirement) -> bool:
    """Whether it compares a lone symbol with a number."""
    sides = [
        side for side in (requirement.left, requirement.right) if isinstance(side, symbolic.Dim)
    ]
    return requirement.relation == "<=" and len(sides) == 1 and sides[0].name is not None


def _range(own: Sequence[symbolic.Requirement]) -> tuple[int, int]:
    low = max((bound.left for bound in own if isinstance(bound.left, int)), default=1)
    return low, min((bound.right for bound in own if isinstance(bound.right, int)), default=2**63)


def _working_factors(
    symbols: set[str],
    requirements: Sequence[symbolic.Requirement],
    bounds: Mapping[str, Sequence[symbolic.Requirement]],
) -> dict[str, int]:
    """The least number whose multiples within `bounds` provably meet `requirements`, for each
    symbol. It is 1 for a symbol that may have any size if the others are multiples."""
    ranges = {symbol: _range(bounds[symbol]) for symbol in sorted(symbols)}

    def multiples(factors: Mapping[str, int]) -> dict[str, symbolic.Size] | None:
        """All multiples from the least on, unless a sample of them fails."""
        least = {s: max(1, -(-low // factors[s])) for s, (low, _) in ranges.items()}
        if any(factors[s] * least[s] > high for s, (_, high) in ranges.items()):
            return None
        samples = (
            {s: factors[s] * (least[s] + step * k) for k, s in enumerate(ranges, 1)}
            for step in range(8)
        )
        if not all(r.holds(sample) for sample in samples for r in requirements):
            return None
        return {s: factors[s] * (symbolic.Dim(s) + least[s]) for s in ranges}

    def works(factors: Mapping[str, int]) -> bool:
        if sizes := multiples(factors):
            with suppress(Error), symbolic.using(symbolic.Facts()):
                return all(_is_proved(requirement, sizes) for requirement in requirements)
        return False

    candidates = (dict.fromkeys(ranges, factor) for factor in range(1, _MAX_FACTOR + 1))
    # Proofs are slow to fail.
    found = next(filter(works, islice(filter(multiples, candidates), _MAX_PROOFS)), {})
    for symbol in list(found)[:_MAX_PROOFS]:
        if found[symbol] > 1 and works(found | {symbol: 1}):
            found[symbol] = 1
    return found


def _is_proved(requirement: symbolic.Requirement, sizes: Mapping[str, symbolic.Size]) -> bool:
    left, right = (
        symbolic.substitute(requirement.left, sizes),
        symbolic.substitute(requirement.right, sizes),
    )
    if requirement.relation == "<=":
        return symbolic.is_at_most(left, right) is True
    may_be_one = requirement.relation == "broadcasts with" and 1 in (left, right)
    return may_be_one or symbolic.is_equal(left, right) is True
