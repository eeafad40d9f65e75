"""Patterns: descriptions of how a value is computed, which rules match against a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import zip_longest
from numbers import Real
from types import EllipsisType
from typing import Any, TypeAlias

from attrs import evolve, field, frozen

from irfront import ir, ops
from irfront.errors import Error, NotApplicable, quote
from irfront.ops.opaque import Opaque

_EXACT_UP_TO = 128
"""Up to here, even bfloat16 holds each multiple of 0.5 exactly."""


@frozen
class Match:
    """True if the pattern matched. Then `match["x"]` is the value that the name `x` stands for."""

    values: Mapping[str, ir.Value] = field(factory=dict)
    """The value for each name in the pattern."""
    nodes: tuple[ir.Node, ...] = ()
    """The nodes that matched, the last one of the computation first."""
    why_not: str = ""
    """Why the longest partial match failed."""

    def __bool__(self) -> bool:
        return not self.why_not

    def __getitem__(self, name: str) -> ir.Value:
        if name not in self.values:
            raise Error(self.why_not or f"the pattern has no name {quote(name)}")
        return self.values[name]

    def get(self, name: str) -> ir.Value | None:
        """The value that `name` stands for, or `None` for an optional operand that is omitted."""
        return self.values.get(name)


Search: TypeAlias = Callable[[ir.Value, Match], Iterator[Match]]
"""Yields each way to extend a match over a value, and each failure on the way."""


class Pattern:
    """Made by `value`, `constant`, `weight` and `op`; combined with `+ - * / **` and `|` (either).

    x = Pattern.value("x")
    swish = x * Pattern.op(ops.Sigmoid, x)
    """

    def __init__(self, search: Search, *, _optional: bool = False) -> None:
        self._search = search
        self._optional = _optional

    @staticmethod
    def value(name: str) -> Pattern:
        """Any value, but the same one wherever `name` appears."""
        return Pattern(lambda value, match: iter([match])).named(name)

    @staticmethod
    def constant(number: float | None = None) -> Pattern:
        """A known tensor of one element: any, or `number` as closely as its type allows."""
        if not isinstance(number, Real | None):
            raise Error(f"Pattern.constant takes a number, not {number!r}")

        def search(value: ir.Value, match: Match) -> Iterator[Match]:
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
    def weight(name: str) -> Pattern:
        """A constant of any size, kept in the match as `name`. Matching does not read it."""

        def is_constant(value: ir.Value) -> bool:
            return value.data is not None or value.known is not None

        return Pattern.value(name).where(is_constant)

    @staticmethod
    def op(
        cls: ir.OpSelector | Collection[ir.OpSelector],
        *operands: Pattern | float | EllipsisType | None,
        **attributes: Any,
    ) -> Pattern:
        """The first output of a node of this operator: a class, a name, or several of these.

        An operand of `None` must be omitted, and a last one of `...` allows any further ones.
        Those of Add, Mul and the like may be swapped. An attribute is a value or a predicate.
        """
        choices: Any = cls if isinstance(cls, tuple | list | set | frozenset) and cls else [cls]
        tests = [test for choice in choices for test in _operator_tests(choice, attributes)]
        names = " or ".join(sorted({test.name for test in tests}))
        is_open = bool(operands) and operands[-1] is ...
        listed = operands[:-1] if is_open else operands
        patterns = [None if operand is None else _as_pattern(operand) for operand in listed]

        def search(value: ir.Value, match: Match) -> Iterator[Match]:
            node = value.producer
            test = next(
                (test for test in tests if node and ir.is_selected(node.op, test.selector)), None
            )
            if node is None or test is None or value is not node.outputs[0]:
                source = f"comes from {node.label}" if node else "has no producer"
                yield evolve(match, why_not=f"{quote(value.name)} {source}, not {names}")
            elif problem := _wrong_operands(node, patterns, is_open) or test.wrong_attribute(node):
                yield evolve(match, why_not=problem)
            else:
                match = evolve(match, nodes=(*match.nodes, node))
                yield from _search_all(patterns, node.inputs, match)
                if ir.Trait.COMMUTATIVE in node.op.traits and len(node.inputs) == 2:
                    yield from _search_all(patterns, node.inputs[::-1], match)

        return Pattern(search)

    def named(self, name: str) -> Pattern:
        """This pattern, with its value kept in the match as `name`."""
        if not isinstance(name, str):
            raise Error(f"the name of a pattern must be a string, not {name!r}")

        def search(value: ir.Value, match: Match) -> Iterator[Match]:
            bound = match.values.get(name, value)
            if bound is value:
                yield from self._search(value, evolve(match, values={**match.values, name: value}))
            else:
                both = f"{quote(bound.name)} and {quote(value.name)}"
                yield evolve(match, why_not=f"{name} would have to be both {both}")

        return Pattern(search, _optional=self._optional)

    def where(self, predicate: Callable[[ir.Value], object]) -> Pattern:
        """This pattern, for the values of which `predicate` is true."""
        if not callable(predicate):
            raise Error(f"where takes a function of a value, not {predicate!r}")

        def search(value: ir.Value, match: Match) -> Iterator[Match]:
            for found in self._search(value, match):
                problem = found and _refusal(predicate, value)
                yield evolve(found, why_not=f"{quote(value.name)} {problem}") if problem else found

        return Pattern(search, _optional=self._optional)

    def optional(self) -> Pattern:
        """This pattern as an operand that may be omitted. `Match.get` then gives `None`."""
        return Pattern(self._search, _optional=True)

    def match(self, value: ir.Value, *, alone_in: ir.Builder | ir.Graph | None = None) -> Match:
        """Match the computation of `value`.

        With `alone_in` (a rule's builder, or the graph), the values inside the match must have no
        other users. Replacing a match is right without that, but their nodes would stay.
        """
        if not isinstance(value, ir.Value):
            raise Error(f"a pattern matches a Value, such as node.outputs[0], not {value!r}")
        if not isinstance(alone_in, ir.Builder | ir.Graph | None):
            raise Error(f"alone_in takes a rule's builder or a graph, not {alone_in!r}")
        failure = Match(why_not="no match")
        for match in self._search(value, Match()):
            if match and alone_in is not None:
                match = evolve(match, why_not=_other_user(match, value, alone_in))
            if match:
                return match
            if len(match.nodes) > len(failure.nodes) or not failure.nodes:
                failure = match
        return evolve(failure, values={})

    def __or__(self, other: Pattern | float) -> Pattern:
        second = _as_pattern(other)

        def search(value: ir.Value, match: Match) -> Iterator[Match]:
            yield from self._search(value, match)
            yield from second._search(value, match)

        return Pattern(search, _optional=self._optional or second._optional)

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


@frozen
class _OperatorTest:
    """One operator that `Pattern.op` accepts, with what it asks of the attributes."""

    selector: ir.OpSelector
    attributes: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.selector if isinstance(self.selector, str) else self.selector.__name__

    def wrong_attribute(self, node: ir.Node) -> str:
        for name, wanted in self.attributes.items():
            actual = node.op.attributes.get(name, getattr(node.op, name, None))
            if _is_predicate(wanted):
                if problem := _refusal(wanted, actual):
                    return f"{node.label} has {name}={actual!r}, which {problem}"
            elif actual != wanted and not _is_same_axis(node, name, wanted):
                return f"{node.label} has {name}={actual!r}, not {wanted!r}"
        return ""


def _operator_tests(choice: ir.OpSelector, attributes: Mapping[str, Any]) -> list[_OperatorTest]:
    # With its domain, a name also finds operators that irfront does not know.
    if isinstance(choice, str) and "." in choice and not ir.classes_named(choice):
        return [_OperatorTest(choice, attributes)]
    ir.check_selector(choice)
    if isinstance(choice, str):
        return [
            test for cls in ir.classes_named(choice) for test in _operator_tests(cls, attributes)
        ]
    converters, wanted = ir.field_converters(choice), {}
    for name, value in attributes.items():
        if name not in converters:
            raise Error(f"{choice.__name__} has no attribute {quote(name)}")
        try:
            wanted[name] = value if _is_predicate(value) else converters[name](value)
        except Error as error:
            raise Error(f"{choice.__name__}: {name} {error}") from None
    return [_OperatorTest(choice, wanted)]


def _is_same_axis(node: ir.Node, name: str, wanted: Any) -> bool:
    """A node counts its axes from 0, but a pattern may say `axis=-1`."""
    if name not in ("axis", "axes") or isinstance(node.op, Opaque):
        return False
    try:
        return evolve(node.op, **{name: wanted}).canonical(*node.inputs) == node.op
    except Error:
        return False


def _is_predicate(wanted: object) -> bool:
    # A class is callable too, but `to=np.float32` is a value.
    return callable(wanted) and not isinstance(wanted, type)


def _refusal(predicate: Callable[[Any], object], subject: object) -> str:
    name = getattr(predicate, "__name__", "")
    text = f"does not meet the condition {name}" if name.isidentifier() else "fails its condition"
    try:
        return "" if predicate(subject) else text
    except NotApplicable as reason:
        return f"{text}: {reason}"


def _as_pattern(operand: object) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if isinstance(operand, Real):
        return Pattern.constant(operand)  # type: ignore[arg-type]
    raise Error(f"an operand must be a Pattern, a number, None or a last `...`, not {operand!r}")


def _wrong_operands(node: ir.Node, patterns: Sequence[Pattern | None], is_open: bool) -> str:
    inputs = node.inputs[: len(patterns)] if is_open else node.inputs
    for position, (pattern, value) in enumerate(zip_longest(patterns, inputs)):
        if pattern is None and value is not None:
            return f"{node.label} has an operand {position}, which the pattern does not"
        if pattern is not None and value is None and not pattern._optional:
            return f"{node.label} has no operand {position}"
    return ""


def _search_all(
    patterns: Sequence[Pattern | None], values: Sequence[ir.Value | None], match: Match
) -> Iterator[Match]:
    if not patterns or not values or not match:
        yield match
        return
    pattern, value = patterns[0], values[0]
    for extended in pattern._search(value, match) if pattern and value else [match]:
        yield from _search_all(patterns[1:], values[1:], extended)


def _is_close(value: ir.Value, actual: Any, number: float) -> bool:
    # Whole numbers and halves need no rounding, and `x ** 2.001` is NaN where `x ** 2` is not.
    if value.dtype not in ir.FLOATS or (number % 0.5 == 0 and abs(number) <= _EXACT_UP_TO):
        return bool(actual == number)
    # Exporters write constants such as sqrt(2 / pi) to six or seven digits.
    ulps = 8 if value.dtype.itemsize > 2 else 1
    return bool(abs(actual - number) <= ulps * ir.epsilon(value.dtype) * abs(number))


def _other_user(match: Match, result: ir.Value, within: ir.Builder | ir.Graph) -> str:
    nodes = dict.fromkeys(match.nodes)
    inside = Counter(value for node in nodes for value in node.inputs)
    for value in (
        value for node in nodes for value in node.outputs if value and value is not result
    ):
        if isinstance(within, ir.Graph):
            reads = [v for user in within.users(value) for v in user.inputs] + [*within.outputs]
            shared = reads.count(value) > inside[value]
        else:
            shared = within.is_shared(value, beyond=inside[value])
        if shared:
            return f"{quote(value.name)} is also used outside the match"
    return ""
