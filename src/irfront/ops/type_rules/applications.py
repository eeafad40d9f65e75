"""Translates the types inside a subgraph into the symbols of the graph around it.

A body is a function whose input types bind its symbols. Any other symbol in it stands for a size
that holds for one run of the body only, so none of those may appear outside.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.type_rules.joins import join, paired_sizes, ranks_differ


class Application:
    """A body applied to arguments: a value, a type, or an item of a sequence for each input."""

    def __init__(self, body: ir.Graph, arguments: Sequence["ir.Value | ir.Type | ItemOf"]) -> None:
        if len(arguments) != len(body.inputs):
            raise Error(
                f"the body {quote(body.name)} has {len(body.inputs)} input(s), "
                f"but is given {len(arguments)}"
            )
        self.body = body
        self._sizes: dict[str, symbolic.Size] = {}
        self._unknown: dict[symbolic.Size, symbolic.Size] = {}
        pairs = [list(_pairs(*both)) for both in zip(body.inputs, arguments, strict=True)]
        self._given = {outer for group in pairs for _, outer in group}
        self._bind([pair for group in pairs for pair in group])
        for formal, group in zip(body.inputs, pairs, strict=True):
            for inner, outer in group:
                size = self.size(inner)
                if (
                    size is not None
                    and outer is not None
                    and symbolic.is_equal(size, outer) is False
                ):
                    raise Error(f"{_takes(formal)}, but is given {outer} in place of {inner}")

    def size(self, inner: symbolic.Size) -> symbolic.Size | None:
        """A size of the body in outer terms, or `None` if the arguments leave it open."""
        if not symbolic.symbols_of(inner) <= self._sizes.keys():
            return None
        try:
            return symbolic.substitute(inner, self._sizes)
        except Error:  # It is too large to write, or undefined for these arguments.
            return None

    def type(self, inner: ir.Type) -> ir.Type:
        """A type of the body in outer terms, with a new symbol for each size that is left open."""
        return ir.map_sizes(inner, self.size_or_symbol)

    def contents(self, inner: ir.Value) -> ir.Array | None:
        """The contents of a small value of the body in outer terms."""
        entries = ir.contents_of(inner)
        if entries is None:
            return None
        # A ratio contains the body's symbols, so it must not leave the body.
        plain = (None if isinstance(entry, ir.Ratio) else entry for entry in entries.flat)
        outer = (self.size(entry) if isinstance(entry, symbolic.Dim) else entry for entry in plain)
        return ir.as_contents(outer).reshape(entries.shape)

    def implies_equal(self, a: symbolic.Size, b: symbolic.Size) -> bool:
        """Whether two outer sizes are equal whenever the body runs without error."""
        if symbolic.is_equal(a, b):
            return True
        with symbolic.using(self._required):
            return symbolic.is_equal(a, b) is True

    def is_defined(self, outer: symbolic.Size) -> bool:
        """Whether an outer size has a value even if the body never runs to check what it needs."""
        if isinstance(outer, int) or outer in self._given:
            return True
        if outer.operator == "broadcast":
            return False
        divides = outer.operator in ("floordiv", "mod")
        if divides and not symbolic.is_at_most(1, outer.operands[1]):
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
    def _required(self) -> symbolic.Facts:
        requirements = []
        for need in self.body.constraints:
            left, right = self.size(need.left), self.size(need.right)
            if left is not None and right is not None and symbolic.is_equal(left, right) is None:
                requirements.append(evolve(need, left=left, right=right))
        return symbolic.Facts(requirements)

    def _bind(self, pairs: list[symbolic.Pair]) -> None:
        # The body's own symbols stand alone in its inputs. The others belong to the outer graph.
        lone = {inner.name for inner, _ in pairs if isinstance(inner, symbolic.Dim) and inner.name}
        self._sizes = symbolic.unify(
            pair for pair in pairs if isinstance(pair[0], symbolic.Dim) and pair[0].name
        )
        # A size that is the same on both sides is the outer graph's, however it is written.
        for inner, outer in pairs:
            if (
                isinstance(inner, symbolic.Dim)
                and outer is not None
                and symbolic.is_equal(inner, outer)
            ):
                for name in related_symbols(inner) - lone:
                    self._sizes[name] = symbolic.Dim(name)

    def size_or_symbol(self, inner: symbolic.Size) -> symbolic.Size:
        """A size of the body in outer terms, or else the new symbol that stands for it."""
        size = self.size(inner)
        if size is not None and not (isinstance(size, int) and size < 0):
            return size
        if inner not in self._unknown:
            self._unknown[inner] = symbolic.fresh("size")
        return self._unknown[inner]


class ItemOf:
    """Any item of a sequence, as the argument of a body."""

    def __init__(self, sequence: ir.SequenceType) -> None:
        self.sequence = sequence


def related_symbols(size: symbolic.Size) -> frozenset[str]:
    """The symbols of `size`, and those that the current facts may put in their place."""
    own = symbolic.symbols_of(size)
    return own.union(
        *(
            symbolic.symbols_of(symbolic.simplified(part))
            for part in (size, *map(symbolic.Dim, own))
        )
    )


def require_fit(formal: ir.Value, actual: ir.Type) -> None:
    """A body's input must be able to take a value of the type `actual`, sizes aside."""
    try:
        join(formal.type, actual, lambda size, _: size)
    except Error:
        raise Error(f"{_takes(formal)}, but is given {actual}") from None
    if ranks_differ(formal.type, actual):
        raise Error(f"{_takes(formal)}, but is given {actual}")


def _pairs(formal: ir.Value, argument: ir.Value | ir.Type | ItemOf) -> Iterator[symbolic.Pair]:
    if isinstance(argument, ItemOf):
        require_fit(formal, argument.sequence.element)
        yield from paired_sizes(
            ir.SequenceType(formal.type), evolve(argument.sequence, length=None)
        )
        return
    actual = argument.type if isinstance(argument, ir.Value) else argument
    require_fit(formal, actual)
    yield from paired_sizes(formal.type, actual)
    if isinstance(argument, ir.Value):
        yield from _content_pairs(formal, argument)


def _content_pairs(formal: ir.Value, argument: ir.Value) -> Iterator[symbolic.Pair]:
    stated, given = formal.known, argument.known
    if stated is not None and given is not None and not ir.same_bits(stated, given):
        raise Error(f"{_takes(formal)} holding {stated.tolist()}, but is given {given.tolist()}")
    entries = None if formal.contents is None else ir.contents_of(argument)
    if formal.contents is not None and entries is not None:
        for inner, outer in zip(np.ravel(formal.contents), np.ravel(entries), strict=False):
            if isinstance(inner, symbolic.Dim) and isinstance(outer, int | symbolic.Dim):
                yield inner, outer


def _takes(formal: ir.Value) -> str:
    return f"the body's input {quote(formal.name)} is {formal.type}"
