"""A cost at an example size, in total, by operator and by scope."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from irfront import ir, symbolic
from irfront.analysis.cost import Cost
from irfront.display import description as d
from irfront.display.aliases import Aliases
from irfront.display.colours import COLOURS
from irfront.display.example_sizes import example_sizes
from irfront.display.structure import titles
from irfront.display.structure.grouping import Grouping
from irfront.display.structure.outline import NameScope, Outline, scope_name
from irfront.display.values import weight_bytes
from irfront.display.wording import (
    by_pattern,
    format_bytes,
    format_count,
    format_share,
    operator_name,
    shorten,
    tally,
)
from irfront.errors import Error

_MAX_EXPRESSION = 48
_MAX_SCOPES = 10


class Share(NamedTuple):
    """The cost of some nodes. `name` is that of their only node, or of their box in `draw`."""

    title: str
    name: str
    macs: int
    weight_bytes: int
    colour: str


class CostTable:
    """The figures of a cost at the `example` sizes. One that is undefined there is 0."""

    def __init__(self, cost: Cost, aliases: Aliases) -> None:
        self.cost, self._aliases = cost, aliases
        figures = {cost.macs, cost.peak_bytes}
        figures.update(size for n in cost.nodes.values() for size in (n.macs, n.live_bytes))
        symbols = set[str]().union(*(symbolic.symbols_of(s) for s in figures if s is not None))
        if None in figures:
            values = (*cost.graph.inputs, *(v for node in cost.nodes for v in node.outputs if v))
            symbols.update(*(ir.symbols_in(value.type) for value in values))
        sizes = example_sizes(cost.graph, symbols, cost.sizes, aliases)
        self.example = {s: n for s, n in sizes.items() if s in symbols or s in cost.sizes}
        if None in figures:
            cost = cost.at(self.example)
            # Values that have a rank only now may bring further sizes that depend on data.
            late = (s for s in (cost.macs, cost.peak_bytes) if s is not None)
            sizes = {symbol: 1 for s in late for symbol in symbolic.symbols_of(s)} | sizes
        self._number = cache(lambda size: _evaluate(size, sizes))
        self.node_macs = {node: self._number(each.macs) for node, each in cost.nodes.items()}
        self.live_bytes = {node: self._number(each.live_bytes) for node, each in cost.nodes.items()}
        self.macs, self.peak_bytes = self._number(cost.macs), self._number(cost.peak_bytes)
        self.uncounted, self.uncounted_nodes = cost.uncounted, set(cost.uncounted)
        self.outline = Outline(cost.graph)
        self.peak_node = max(self.live_bytes, key=self.live_bytes.__getitem__, default=None)

    def sizes(self) -> list[str]:
        """The example, as `name=size`. Equal data-dependent sizes share an entry."""
        texts = []
        inputs = set(self.outline.graph.symbols)
        for (size, _), run in groupby(self.example.items(), lambda e: (e[1], e[0] in inputs and e)):
            names = [self._aliases.symbol(symbol) for symbol, _ in run]
            texts.append(f"{shorten('='.join(names), 80)}={size}")
        return texts

    def facts(self, *, in_detail: bool = False) -> dict[str, d.Content]:
        """The totals and their shares by caption. In detail, each scope shows its weights."""
        cost = self.cost
        operators = [
            d.Chip(f"{shorten(s.title, 40)} {format_share(s.macs / self.macs)}", s.colour)
            for s in self._by_operator()
        ]
        scopes = [
            (
                d.Bar(s.macs / self.macs, s.colour),
                format_count(s.macs),
                (shorten(s.title, 44), d.faint(shorten(s.name, 44))),
                d.faint(f"({format_bytes(s.weight_bytes)})" if in_detail else ""),
            )
            for s in self._by_scope()
        ]
        return {
            "Not counted": operator_counts(self.uncounted),
            "Cost at": d.Items(list(map(d.code, self.sizes()))),
            "MACs": (
                d.strong(format_count(self.macs)),
                d.faint(self._expression(cost.macs, "")),
            ),
            "Parameters": (
                d.strong(format_count(cost.parameters)),
                d.faint(f"({format_bytes(cost.parameter_bytes)})"),
            ),
            "Peak memory": (
                d.strong(format_bytes(self.peak_bytes)),
                d.faint(self._expression(cost.peak_bytes, " bytes")),
                d.faint(f"at {shorten(self.peak_node.label, 70)}" if self.peak_node else ""),
            ),
            "By operator": d.Items(operators) if len(operators) > 1 else "",
            "By scope": d.Table(scopes, numeric=2) if in_detail or len(scopes) > 1 else "",
        }

    def _by_operator(self) -> list[Share]:
        """The operators that have MACs, the costliest first."""
        nodes: dict[str, list[ir.Node]] = {}
        for node in self.node_macs:
            nodes.setdefault(operator_name(node.op), []).append(node)
        shares = (self._share(name, "", members) for name, members in nodes.items())
        return sorted((share for share in shares if share.macs), key=lambda share: -share.macs)

    def _by_scope(self) -> list[Share]:
        """The scopes that have MACs, the costliest first. Without scopes, the boxes of `draw`."""
        shares = list(self._named_shares())
        if max((share.macs for share in shares if not share.title), default=0) > self.macs / 2:
            shares = list(self._structural_shares())
        named = (share._replace(title=share.title or "/") for share in shares if share.macs)
        return sorted(named, key=lambda share: -share.macs)

    def _named_shares(self) -> Iterator[Share]:
        """A share for each outermost scope, but a scope with most of the MACs is split up.

        Scopes whose names differ only in a number are added up, if they cost the same or are many.
        """
        scope: NameScope = ()
        nodes, count = [node for node in self.outline.order if self.node_macs.get(node)], 0
        while nodes:
            inner: dict[NameScope, list[ir.Node]] = {}
            for node in nodes:
                inner.setdefault(self.outline.scopes[node][: len(scope) + 1], []).append(node)
            macs = {each: sum(map(self.node_macs.__getitem__, inner[each])) for each in inner}
            count += len(inner)
            outer, nodes = scope, []
            for title, alike in by_pattern(inner, scope_name):
                if alike[1:] and (count > _MAX_SCOPES or len({macs[s] for s in alike}) == 1):
                    yield self._share(title, "", [node for s in alike for node in inner[s]])
                    continue
                for each in alike:
                    if each != outer and count <= _MAX_SCOPES and macs[each] > self.macs / 2:
                        scope, nodes, count = each, inner[each], count - 1
                    else:
                        yield self._share(scope_name(each), "", inner[each])

    def _structural_shares(self) -> Iterator[Share]:
        outline = self.outline
        for group in Grouping(outline, outline.order, 2 * _MAX_SCOPES, opens_repeats=False).groups:
            if group.node:
                title, name = operator_name(group.node.op), group.node.name
            else:
                title, name = (
                    titles.describe(group, outline, ())[0],
                    titles.box_name(group, outline),
                )
            yield self._share(title, "" if name == title else name, group.nodes)

    def _share(self, title: str, name: str, nodes: Sequence[ir.Node]) -> Share:
        families: Counter[ir.Family] = Counter()
        for node in nodes:
            families[node.op.family] += self.node_macs.get(node, 0)
        family = families.most_common(1)[0][0]
        return Share(title, name, families.total(), weight_bytes(nodes), COLOURS[family].border)

    def _expression(self, size: symbolic.Size | None, unit: str) -> str:
        """`= expression`, if there is one and it is short."""
        text = str(self._aliases.size(size)) if isinstance(size, symbolic.Dim) else ""
        return f"= {text}{unit}" if 0 < len(text) <= _MAX_EXPRESSION else ""


def operator_chip(op: ir.Op, count: int | None = None) -> d.Chip:
    """The name of an operator, in the colour that pictures give it."""
    amount = "" if count is None else f" {count:,}"
    return d.Chip(shorten(operator_name(op), 60) + amount, COLOURS[op.family].border)


def operator_counts(nodes: Sequence[ir.Node]) -> d.Items:
    """The operators of `nodes` with their counts, the most frequent first."""
    examples = {operator_name(node.op): node.op for node in nodes}
    counts = tally(operator_name(node.op) for node in nodes)
    return d.Items([operator_chip(examples[name], count) for name, count in counts.items()])


def _evaluate(size: symbolic.Size | None, sizes: Mapping[str, int]) -> int:
    try:
        return 0 if size is None else symbolic.evaluate(size, sizes)
    except Error:  # Such as a division by a size that is 0 here.
        return 0
