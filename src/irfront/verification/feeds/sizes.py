"""Proposes sizes for the symbols of a graph: ordinary ones, and those where rewrites fail."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, cycle
from typing import TypeAlias

from attrs import asdict

from irfront import ir, ops, symbolic
from irfront.verification.feeds.thresholds import scalar_of

Sizes: TypeAlias = Mapping[str, int]

_MAX_GROUPS = 4
_MAX_CONSTANTS = 6
_MAX_LIMITS = 2
_MAX_BROADCASTS = 8
_LARGEST_CONSTANT = 2**17
_SMALL = 32
"""Ordinary sizes already exceed a limit up to this."""


class SizeProposals:
    """Candidate sizes for the first of `graphs`. The caller fits them to its requirements."""

    def __init__(self, graphs: Sequence[ir.Graph]) -> None:
        graph = graphs[0]
        shapes = (tuple(ir.sizes_in(value.type)) for value in graph.inputs)
        self.batches = {
            s for shape in shapes if len(shape) > 1 for s in symbolic.symbols_of(shape[0])
        }
        """The likely batch sizes: symbols on the first axis of an input of rank 2 or more."""
        self._groups = _grouped_symbols(graph, {"==", "broadcasts with"})
        self._graphs = graphs
        self.moderate = self._spread((2, 3, 4), range(37, 51, 2))
        self.modest = self._spread((2, 3), range(9, 17, 2))
        self.small = self._spread((2, 3, 4), (3, 4, 5, 6, 7))
        self.ones = dict.fromkeys(graph.symbols, 1)
        self.large = self._spread((1,), (256,))

    def past_limits(self) -> Iterator[Sizes]:
        """Sizes past the limits that only one graph has, where a dropped limit would show."""
        for limit in changed_limits(self._graphs):
            size = limit + limit // 16 + 2
            yield from self._each(size, self._spread((1,), (3, 4, 5)))
            if lengths := self.ones.keys() - self.batches:
                yield {**self.ones, **dict.fromkeys(lengths, size)}

    def variations(self) -> Iterator[list[Sizes]]:
        """Lists of alternative sizes, starting with the lists most likely to expose a fault.

        The first entry of a list changes all symbols at once. The others change one symbol each,
        and are fallbacks in case the first is too costly or invalid.
        """
        yield [self.ones]
        yield [self._spread((4, 6), (16, 24, 32, 40)), self._spread((2,), (8,))]
        yield self._all_or_each(131)
        yield [self._spread((5, 7), (10, 14, 6, 18))]
        yield [self.small]
        for group in self._broadcasting():
            yield [{**self.small, **dict.fromkeys(group, 1)}]
        yield from ([sizes] for sizes in self._each(0, self.small))
        first, last = _integers(self._graphs[0]), _integers(self._graphs[-1])
        needs = (need for graph in self._graphs for need in graph.requirements)
        bounds = {side for r in needs for side in (r.left, r.right) if isinstance(side, int)}
        # A constant that only one graph has is probably a limit or tile size of the rewrite.
        yield from map(self._all_or_each, (*_around(first ^ last), *_around(bounds)))
        yield from map(self._all_or_each, (8, 2, 64, 256, 19, *_around(first & last), 1030, 4100))
        yield [self._spread((9, 12), (12, 20, 9, 15))]
        for size in (1, 131):
            yield from ([sizes] for sizes in self._each(size, self.small) if len(self._groups) > 1)

    def _broadcasting(self) -> list[list[str]]:
        """The groups of symbols that may be 1 while the size that they broadcast with is not."""
        graph = self._graphs[0]
        needs = (need for need in graph.requirements if need.relation == "broadcasts with")
        symbols = frozenset[str]().union(*(need.symbols for need in needs))
        groups = [g for g in _grouped_symbols(graph, {"=="}) if not symbols.isdisjoint(g)]
        # Among many groups, several take their turn together.
        count = min(len(groups), _MAX_BROADCASTS)
        return [list(chain(*groups[start::count])) for start in range(count)]

    def _spread(self, for_batches: Iterable[int], for_others: Iterable[int]) -> Sizes:
        """Give different symbols different sizes where possible, to expose swapped axes."""
        batch, other = cycle(for_batches), cycle(for_others)
        sizes: dict[str, int] = {}
        for group in self._groups:
            sizes |= dict.fromkeys(group, next(other if self.batches.isdisjoint(group) else batch))
        return {symbol: sizes[symbol] for symbol in self._graphs[0].symbols}

    def _all_or_each(self, size: int) -> list[Sizes]:
        return [dict.fromkeys(self.ones, size), *self._each(size, self._spread((1,), (3, 4, 5)))]

    def _each(self, size: int, others: Sizes) -> Iterator[Sizes]:
        """For each group of symbols, `others` with that group set to `size`."""
        groups = self._groups
        if len(groups) > _MAX_GROUPS:
            batches = [group for group in groups if not self.batches.isdisjoint(group)]
            rest = [group for group in groups if self.batches.isdisjoint(group)]
            groups = [list(chain(*part)) for part in (batches, rest[:1], rest[1:-1], rest[-1:])]
        return ({**others, **dict.fromkeys(group, size)} for group in reversed(groups) if group)


def changed_limits(graphs: Sequence[ir.Graph]) -> list[int]:
    """The largest few limits on positions, such as a sliding window, that only one graph has."""
    changed = _limits(graphs[0]) ^ _limits(graphs[-1])
    return sorted(n for n in changed if _SMALL < n <= _LARGEST_CONSTANT)[-_MAX_LIMITS:]


def _limits(graph: ir.Graph) -> set[int]:
    """The integers that bound or shift a position, or cut an axis short."""
    found: set[float] = set()
    for node in graph.walk():
        if all(value.known is not None for value in node.outputs if value):
            continue
        numbers = [scalar_of(v) or 0 for v in node.inputs if _is_index(v)]
        if ir.Trait.COMPARISON in node.op.traits or ir.is_a(node.op, ops.Add, ops.Sub, ops.Trilu):
            found.update(numbers)
        elif ir.is_a(node.op, ops.Slice):
            found.update(number for number in numbers if number < 0 or cuts_varying_axis(node))
        attributes = asdict(node.op, recurse=False).items()
        found.update(n for name, n in attributes if "window" in name and isinstance(n, int))
    return {abs(int(number)) for number in found}


def cuts_varying_axis(node: ir.Node) -> bool:
    """Whether a Slice gives a symbolic size that its operand does not have."""
    sizes = (n for n in ir.sizes_in(node.outputs[0].type) if isinstance(n, symbolic.Dim))
    return not set(ir.sizes_in(node.inputs[0].type)).issuperset(sizes)


def _is_index(value: ir.Value | None) -> bool:
    return value is not None and value.known is not None and value.dtype in ir.INDICES


def _grouped_symbols(graph: ir.Graph, relations: Set[str]) -> list[list[str]]:
    """Group the symbols that the graph's requirements put in one of these relations."""
    group_of = {symbol: [symbol] for symbol in graph.symbols}
    for each in graph.requirements:
        if each.relation in relations and _is_plain(each.left) and _is_plain(each.right):
            groups = {id(group_of[s]): group_of[s] for s in sorted(each.symbols) if s in group_of}
            merged = list(chain(*groups.values()))
            group_of |= dict.fromkeys(merged, merged)
    return list({id(group): group for group in group_of.values()}.values())


def _is_plain(size: symbolic.Size) -> bool:
    if not isinstance(size, symbolic.Dim):
        return False
    return bool(size.name) or (size.operator == "broadcast" and all(map(_is_plain, size.operands)))


def _around(numbers: Iterable[int]) -> list[int]:
    """The largest few `numbers` that could be sizes, each with the numbers next to it."""
    largest = sorted((n for n in numbers if 2 < n <= _LARGEST_CONSTANT), reverse=True)
    return [n + step for n in largest[:_MAX_CONSTANTS] for step in (0, 1, -1)]


def _integers(graph: ir.Graph) -> set[int]:
    small = (v.known for v in graph.constants if v.known is not None and v.dtype in ir.INDICES)
    return {abs(number) for array in small if array.size <= 8 for number in array.ravel().tolist()}
