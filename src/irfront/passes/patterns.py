"""Patterns: descriptions of how a value is computed, which rules match against a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from attrs import evolve, field, frozen

from irfront import ops
from irfront.errors import Error, quote
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOATS, epsilon
from irfront.ir.fields import field_converters
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.op import Op

_COMMUTATIVE = (
    *(ops.Add, ops.Mul, ops.Max, ops.Min, ops.Sum, ops.Mean, ops.Equal),
    *(ops.And, ops.Or, ops.Xor, ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor),
)
_EXACT_UP_TO = 128
"""Even bfloat16 holds every multiple of a half up to this."""


@frozen
class Match:
    """True if the pattern matched. Then `match["x"]` is the value that the name `x` stands for."""

    values: Mapping[str, Value] = field(factory=dict)
    nodes: tuple[Node, ...] = ()
    """The nodes that matched, the last one of the computation first."""
    why_not: str = ""
    """Where the attempt that got furthest failed."""

    def __bool__(self) -> bool:
        return not self.why_not

    def __getitem__(self, name: str) -> Value:
        if name not in self.values:
            raise Error(self.why_not or f"the pattern has no name {quote(name)}")
        return self.values[name]


Search: TypeAlias = Callable[[Value, Match], Iterator[Match]]
"""Yields each way to extend a match over a value, and each failure on the way."""


class Pattern:
    """Made by `value`, `constant` and `op`, and combined with `+ - * / **` and `|` (either).

    x = Pattern.value("x")
    swish = x * Pattern.op(ops.Sigmoid, x)
    """

    def __init__(self, search: Search) -> None:
        self._search = search

    @staticmethod
    def value(name: str) -> Pattern:
        """Any value, but the same one wherever `name` appears."""
        return Pattern(lambda value, match: iter([match])).named(name)

    @staticmethod
    def constant(number: float | None = None) -> Pattern:
        """A known tensor of one element: any, or `number` as closely as its type allows."""

        def search(value: Value, match: Match) -> Iterator[Match]:
            if value.known is None or value.known.size != 1:
                yield evolve(match, why_not=f"{quote(value.name)} is not a single known number")
            elif number is not None and not _is_close(value, value.known.item(), number):
                yield evolve(
                    match, why_not=f"{quote(value.name)} is {value.known.item()}, not {number}"
                )
            else:
                yield match

        return Pattern(search)

    @staticmethod
    def op(cls: type[Op], *operands: Pattern | float, **attributes: Any) -> Pattern:
        """The first output of such a node. The operands of Add, Mul and the like may be swapped."""
        patterns = [_as_pattern(operand) for operand in operands]
        converters = field_converters(cls)
        if unknown := attributes.keys() - converters.keys():
            raise Error(f"{cls.__name__} has no attribute {quote(min(unknown))}")
        wanted = {name: converters[name](value) for name, value in attributes.items()}

        def search(value: Value, match: Match) -> Iterator[Match]:
            node = value.producer
            if node is None or not isinstance(node.op, cls) or value is not node.outputs[0]:
                source = f"comes from {node.label}" if node else "has no producer"
                yield evolve(match, why_not=f"{quote(value.name)} {source}, not {cls.__name__}")
            elif problem := _unlike(node, wanted, len(patterns)):
                yield evolve(match, why_not=problem)
            else:
                match = evolve(match, nodes=(*match.nodes, node))
                yield from _search_all(patterns, node.inputs, match)
                if isinstance(node.op, _COMMUTATIVE) and len(patterns) == 2:
                    yield from _search_all(patterns, node.inputs[::-1], match)

        return Pattern(search)

    def named(self, name: str) -> Pattern:
        """This pattern, with its value kept in the match as `name`."""

        def search(value: Value, match: Match) -> Iterator[Match]:
            bound = match.values.get(name, value)
            if bound is value:
                yield from self._search(value, evolve(match, values={**match.values, name: value}))
            else:
                both = f"{quote(bound.name)} and {quote(value.name)}"
                yield evolve(match, why_not=f"{name} would have to be both {both}")

        return Pattern(search)

    def match(self, value: Value, *, alone_in: Builder | Graph | None = None) -> Match:
        """Match the computation of `value`.

        With `alone_in` (a rule's builder, or the graph), the values inside the match must have no
        other users. Replacing a match is right without that, but their nodes would stay.
        """
        failure = Match(why_not="no match")
        for match in self._search(value, Match()):
            if match and alone_in is not None:
                match = evolve(match, why_not=_other_user(match, value, alone_in))
            if match:
                return match
            if len(match.nodes) > len(failure.nodes) or not failure.nodes:
                failure = match
        return evolve(failure, values={})

    def __or__(self, other: Pattern) -> Pattern:
        def search(value: Value, match: Match) -> Iterator[Match]:
            yield from self._search(value, match)
            yield from other._search(value, match)

        return Pattern(search)

    def __add__(self, other: Pattern | float) -> Pattern:
        return Pattern.op(ops.Add, self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return Pattern.op(ops.Sub, self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Pattern.op(ops.Mul, self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return Pattern.op(ops.Div, self, other)

    def __pow__(self, other: Pattern | float) -> Pattern:
        return Pattern.op(ops.Pow, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Pattern:
        return Pattern.op(ops.Sub, other, self)

    def __rtruediv__(self, other: float) -> Pattern:
        return Pattern.op(ops.Div, other, self)


def _as_pattern(operand: Pattern | float) -> Pattern:
    return operand if isinstance(operand, Pattern) else Pattern.constant(operand)


def _search_all(
    patterns: list[Pattern], values: tuple[Value, ...], match: Match
) -> Iterator[Match]:
    if not patterns or not match:
        yield match
        return
    for extended in patterns[0]._search(values[0], match):
        yield from _search_all(patterns[1:], values[1:], extended)


def _unlike(node: Node, attributes: Mapping[str, Any], operands: int) -> str:
    if len(node.inputs) != operands or None in node.inputs:
        return f"{node.label} does not have exactly {operands} operand(s)"
    for name, wanted in attributes.items():
        if getattr(node.op, name) != wanted:
            return f"{node.label} has {name}={getattr(node.op, name)!r}, not {wanted!r}"
    return ""


def _is_close(value: Value, actual: Any, number: float) -> bool:
    # Whole numbers and halves need no rounding, and `x ** 2.001` is NaN where `x ** 2` is not.
    if value.dtype not in FLOATS or (number % 0.5 == 0 and abs(number) <= _EXACT_UP_TO):
        return bool(actual == number)
    # Exporters write constants such as sqrt(2 / pi) to six or seven digits.
    ulps = 8 if value.dtype.itemsize > 2 else 1
    return bool(abs(actual - number) <= ulps * epsilon(value.dtype) * abs(number))


def _other_user(match: Match, result: Value, within: Builder | Graph) -> str:
    nodes = dict.fromkeys(match.nodes)
    inside = Counter(value for node in nodes for value in node.inputs)
    for value in (
        value for node in nodes for value in node.outputs if value and value is not result
    ):
        if isinstance(within, Graph):
            reads = [v for user in within.users(value) for v in user.inputs] + [*within.outputs]
            shared = reads.count(value) > inside[value]
        else:
            shared = within.is_shared(value, beyond=inside[value])
        if shared:
            return f"{quote(value.name)} is also used outside the match"
    return ""
