"""Translates the types inside a subgraph into the symbols of the graph around it.

A body is a function whose input types bind its symbols. Any other symbol in it stands for a size
that holds for one run of the body only, so none of those may appear outside.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve

from irfront.errors import Error, quote
from irfront.ir.data import same_bits
from irfront.ir.dtypes import Array
from irfront.ir.graph import Graph
from irfront.ir.node import Value
from irfront.ir.propagation.contents import as_contents, contents_of
from irfront.ir.propagation.ratios import Ratio
from irfront.ir.types import SequenceType, Type, map_sizes
from irfront.ops.type_rules.joins import join, paired_sizes, ranks_differ
from irfront.symbolic.dims import Dim, Size, substitute, symbols_of
from irfront.symbolic.facts import Facts, fresh, is_at_most, is_equal, simplified, using
from irfront.symbolic.unification import Pair, unify


class Application:
    """A body applied to arguments: a value, a type, or an item of a sequence for each input."""

    def __init__(self, body: Graph, arguments: Sequence["Value | Type | ItemOf"]) -> None:
        if len(arguments) != len(body.inputs):
            raise Error(
                f"the body {quote(body.name)} has {len(body.inputs)} input(s), "
                f"but is given {len(arguments)}"
            )
        self.body = body
        self._sizes: dict[str, Size] = {}
        self._unknown: dict[Size, Size] = {}
        pairs = [list(_pairs(*both)) for both in zip(body.inputs, arguments, strict=True)]
        self._given = {outer for group in pairs for _, outer in group}
        self._bind([pair for group in pairs for pair in group])
        for formal, group in zip(body.inputs, pairs, strict=True):
            for inner, outer in group:
                size = self.size(inner)
                if size is not None and outer is not None and is_equal(size, outer) is False:
                    raise Error(f"{_takes(formal)}, but is given {outer} in place of {inner}")

    def size(self, inner: Size) -> Size | None:
        """A size of the body in outer terms, or `None` if the arguments leave it open."""
        if not symbols_of(inner) <= self._sizes.keys():
            return None
        try:
            return substitute(inner, self._sizes)
        except Error:  # It is too large to write, or undefined for these arguments.
            return None

    def type(self, inner: Type) -> Type:
        """A type of the body in outer terms, with a new symbol for each size that is left open."""
        return map_sizes(inner, self.size_or_symbol)

    def contents(self, inner: Value) -> Array | None:
        """The contents of a small value of the body in outer terms."""
        entries = contents_of(inner)
        if entries is None:
            return None
        # A ratio contains the body's symbols, so it must not leave the body.
        plain = (None if isinstance(entry, Ratio) else entry for entry in entries.flat)
        outer = (self.size(entry) if isinstance(entry, Dim) else entry for entry in plain)
        return as_contents(outer).reshape(entries.shape)

    def implies_equal(self, a: Size, b: Size) -> bool:
        """Whether two outer sizes are equal whenever the body runs without error."""
        if is_equal(a, b):
            return True
        with using(self._required):
            return is_equal(a, b) is True

    def is_defined(self, outer: Size) -> bool:
        """Whether an outer size has a value even if the body never runs to check what it needs."""
        if isinstance(outer, int) or outer in self._given:
            return True
        if outer.operator == "broadcast":
            return False
        divides = outer.operator in ("floordiv", "mod")
        if divides and not is_at_most(1, outer.operands[1]):
            return False
        return all(map(self.is_defined, outer.operands))

    def forget(self, symbols: Iterable[str]) -> bool:
        """Let these symbols of the body take any size. Returns whether one of them had a size."""
        settled = self._sizes.keys() & set(symbols)
        for symbol in settled:
            del self._sizes[symbol]
        self._unknown.clear()
        vars(self).pop("_required", None)
        return bool(settled)

    @cached_property
    def _required(self) -> Facts:
        requirements = []
        for need in self.body.constraints:
            left, right = self.size(need.left), self.size(need.right)
            if left is not None and right is not None and is_equal(left, right) is None:
                requirements.append(evolve(need, left=left, right=right))
        return Facts(requirements)

    def _bind(self, pairs: list[Pair]) -> None:
        # The body's own symbols stand alone in its inputs. The others belong to the outer graph.
        lone = {inner.name for inner, _ in pairs if isinstance(inner, Dim) and inner.name}
        self._sizes = unify(pair for pair in pairs if isinstance(pair[0], Dim) and pair[0].name)
        # A size that is the same on both sides is the outer graph's, however it is written.
        for inner, outer in pairs:
            if isinstance(inner, Dim) and outer is not None and is_equal(inner, outer):
                for name in related_symbols(inner) - lone:
                    self._sizes[name] = Dim(name)

    def size_or_symbol(self, inner: Size) -> Size:
        """A size of the body in outer terms, or else the new symbol that stands for it."""
        size = self.size(inner)
        if size is not None and not (isinstance(size, int) and size < 0):
            return size
        if inner not in self._unknown:
            self._unknown[inner] = fresh("size")
        return self._unknown[inner]


class ItemOf:
    """Any item of a sequence, as the argument of a body."""

    def __init__(self, sequence: SequenceType) -> None:
        self.sequence = sequence


def related_symbols(size: Size) -> frozenset[str]:
    """The symbols of `size`, and those that the current facts may put in their place."""
    own = symbols_of(size)
    return own.union(*(symbols_of(simplified(part)) for part in (size, *map(Dim, own))))


def require_fit(formal: Value, actual: Type) -> None:
    """A body's input must be able to take a value of the type `actual`, sizes aside."""
    try:
        join(formal.type, actual, lambda size, _: size)
    except Error:
        raise Error(f"{_takes(formal)}, but is given {actual}") from None
    if ranks_differ(formal.type, actual):
        raise Error(f"{_takes(formal)}, but is given {actual}")


def _pairs(formal: Value, argument: Value | Type | ItemOf) -> Iterator[Pair]:
    if isinstance(argument, ItemOf):
        require_fit(formal, argument.sequence.element)
        yield from paired_sizes(SequenceType(formal.type), evolve(argument.sequence, length=None))
        return
    actual = argument.type if isinstance(argument, Value) else argument
    require_fit(formal, actual)
    yield from paired_sizes(formal.type, actual)
    if isinstance(argument, Value):
        yield from _content_pairs(formal, argument)


def _content_pairs(formal: Value, argument: Value) -> Iterator[Pair]:
    stated, given = formal.known, argument.known
    if stated is not None and given is not None and not same_bits(stated, given):
        raise Error(f"{_takes(formal)} holding {stated.tolist()}, but is given {given.tolist()}")
    entries = None if formal.contents is None else contents_of(argument)
    if formal.contents is not None and entries is not None:
        for inner, outer in zip(np.ravel(formal.contents), np.ravel(entries), strict=False):
            if isinstance(inner, Dim) and isinstance(outer, int | Dim):
                yield inner, outer


def _takes(formal: Value) -> str:
    return f"the body's input {quote(formal.name)} is {formal.type}"
