"""A cost in numbers: at an example size, by operator and by scope."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from irfront.analysis.cost import Cost
from irfront.display.aliases import Aliases
from irfront.display.structure import titles
from irfront.display.structure.folding import Folding, weight_bytes
from irfront.display.structure.outline import Outline
from irfront.display.structure.scopes import NameScope, scope_name
from irfront.display.terminal_text import Sections, aligned, fit, legend_lines, wrapped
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
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.ir.traits import Family
from irfront.symbolic.dims import Size, evaluate, symbols_of
from irfront.symbolic.search import find_sizes

_MAX_FORMULA = 48
_MAX_SCOPES = 10


class Share(NamedTuple):
    """What some nodes take of the whole. `name` is a node's, or what opens a group in `draw`."""

    title: str
    name: str
    macs: int
    weight_bytes: int
    family: Family


class CostTable:
    """The figures of a cost at the `example` sizes. One that has no value there counts as 0."""

    def __init__(self, cost: Cost, aliases: Aliases) -> None:
        self.cost, self._aliases = cost, aliases
        formulas = (size for each in cost.nodes.values() for size in (each.macs, each.live_bytes))
        symbols = frozenset[str]().union(*map(symbols_of, {*formulas, cost.peak_bytes}))
        sizes = _example_sizes(cost._graph, symbols, cost._sizes, aliases)
        self.example = {s: n for s, n in sizes.items() if s in symbols or s in cost._sizes}
        self._number = cache(lambda size: _evaluate(size, sizes))
        self.node_macs = {node: self._number(each.macs) for node, each in cost.nodes.items()}
        self.live_bytes = {node: self._number(each.live_bytes) for node, each in cost.nodes.items()}
        self.macs, self.peak_bytes = self._number(cost.macs), self._number(cost.peak_bytes)
        self.uncounted_nodes = set(cost.uncounted)
        self.outline = Outline(cost._graph)
        self.peak_node = max(self.live_bytes, key=self.live_bytes.__getitem__, default=None)

    def uncounted(self) -> list[str]:
        """The operators of the nodes that the figures cover only in part, with their counts."""
        counts = tally(operator_name(node.op) for node in self.cost.uncounted)
        return [f"{shorten(name, 60)} {count:,}" for name, count in counts.items()]

    def sizes(self) -> list[str]:
        """The example, as `name=size`. Equal data-dependent sizes share an entry."""
        texts = []
        inputs = self.outline.graph.symbols
        for (size, _), run in groupby(self.example.items(), lambda e: (e[1], e[0] in inputs and e)):
            names = [self._aliases.symbol(symbol) for symbol, _ in run]
            texts.append(f"{shorten('='.join(names), 80)}={size}")
        return texts

    def figures(self) -> dict[str, tuple[str, str]]:
        """Each total by its caption: a number, and a remark such as its formula."""
        place = f"at {shorten(self.peak_node.label, 70)}" if self.peak_node else ""
        cost = self.cost
        return {
            "MACs": (format_count(self.macs), self._formula(cost.macs, "")),
            "Parameters": (
                format_count(cost.parameters),
                f"({format_bytes(cost.parameter_bytes)})",
            ),
            "Peak memory": (
                format_bytes(self.peak_bytes),
                " ".join(filter(None, [self._formula(cost.peak_bytes, " bytes"), place])),
            ),
        }

    def by_operator(self) -> list[Share]:
        """The operators that have MACs, the costliest first."""
        nodes: dict[str, list[Node]] = {}
        for node in self.node_macs:
            nodes.setdefault(operator_name(node.op), []).append(node)
        shares = (self._share(name, "", members) for name, members in nodes.items())
        return sorted((share for share in shares if share.macs), key=lambda share: -share.macs)

    def by_scope(self) -> list[Share]:
        """The scopes that have MACs, the costliest first. Failing those, a picture's boxes."""
        shares = list(self._named_shares())
        if max((share.macs for share in shares if not share.title), default=0) > self.macs / 2:
            shares = list(self._structural_shares())
        named = (share._replace(title=share.title or "/") for share in shares if share.macs)
        return sorted(named, key=lambda share: -share.macs)

    def sections(self, rows: int) -> Sections:
        """The figures as text, with at most `rows` lines under a caption."""
        operators = [
            f"{shorten(share.title, 40)} {format_share(share.macs / self.macs)}"
            for share in self.by_operator()
        ]
        scopes = [
            (
                format_share(s.macs / self.macs),
                format_count(s.macs),
                shorten(s.title, 44),
                shorten(s.name, 44),
            )
            for s in self.by_scope()
        ]
        return {
            "Not counted": wrapped(self.uncounted(), rows),
            "Cost at": wrapped(self.sizes(), rows),
            **{caption: [" ".join(texts).rstrip()] for caption, texts in self.figures().items()},
            "By operator": wrapped(operators, rows) if len(operators) > 1 else [],
            "By scope": aligned(scopes, rows, numeric=2) if len(scopes) > 1 else [],
        }

    def _named_shares(self) -> Iterator[Share]:
        """A scope with most of the MACs is split. Those that differ in a number share a row, if
        they cost the same or are many."""
        scope: NameScope = ()
        nodes, count = [node for node in self.outline.order if self.node_macs.get(node)], 0
        while nodes:
            inner: dict[NameScope, list[Node]] = {}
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
        for group in Folding(outline, outline.order, 2 * _MAX_SCOPES, opens_repeats=False).groups:
            if group.node:
                title, name = operator_name(group.node.op), group.node.name
            else:
                title, name = titles.describe(group, outline, ())[0], titles.handle(group, outline)
            yield self._share(title, "" if name == title else name, group.nodes)

    def _share(self, title: str, name: str, nodes: Sequence[Node]) -> Share:
        families: Counter[Family] = Counter()
        for node in nodes:
            families[node.op.family] += self.node_macs.get(node, 0)
        family = families.most_common(1)[0][0]
        return Share(title, name, families.total(), weight_bytes(nodes), family)

    def _formula(self, size: Size, unit: str) -> str:
        """`= formula`, if there is one and it is short."""
        text = "" if isinstance(size, int) else str(self._aliases.size(size))
        return f"= {text}{unit}" if 0 < len(text) <= _MAX_FORMULA else ""


def cost_text(cost: Cost) -> str:
    """What `print` shows of a cost."""
    aliases = Aliases(cost._graph)
    table = CostTable(cost, aliases)
    return fit(lambda rows: table.sections(rows) | {"Symbols": legend_lines(aliases, rows)})


def _example_sizes(
    graph: Graph, symbols: Iterable[str], fixed: Mapping[str, int], aliases: Aliases
) -> dict[str, int]:
    """Usual sizes that meet the requirements: a batch of 1, images of 224, and else 128."""
    constraints = graph.constraints
    others = set(symbols).union(*(each.symbols for each in constraints))
    ordered = (*graph.symbols, *filter(others.__contains__, aliases.aliased), *sorted(others))
    letters = {symbol: aliases.axes.get(symbol) for symbol in ordered}

    def usual(image: int, length: int = 128) -> dict[str, int]:
        by_letter: dict[str | None, int] = {"N": 1, "H": image, "W": image, "L": length}
        return {s: fixed.get(s, by_letter.get(letter, 128)) for s, letter in letters.items()}

    # A length that must be well over 128 is that of a waveform, which gets a second.
    for sizes in (*map(usual, (224, 256, 512)), usual(224, 16_000)):
        if all(each.holds(sizes) for each in constraints):
            return sizes
    attempts = (find_sizes(usual(224), each, fixed) for each in (constraints, graph.requirements))
    return next(filter(None, attempts), usual(224))


def _evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    try:
        return evaluate(size, sizes)
    except Error:  # Such as a division by a size that is 0 here.
        return 0
