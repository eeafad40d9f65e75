"""Matches the sizes that a type states with actual ones, to learn what its symbols stand for."""

from collections.abc import Collection, Container, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from irfront.errors import Error, UnknownNameError, quote
from irfront.symbolic.dims import Dim, Size, maximum, substitute, symbols_of, to_poly
from irfront.symbolic.facts import is_equal

Pair: TypeAlias = tuple[Size, Size | None]
"""A stated size and the actual one in its place, which is `None` if it is unknown."""


def unify(pairs: Iterable[Pair], known: Container[str] = ()) -> dict[str, Size]:
    """The size that `pairs` give each symbol that is not `known` yet.

    A symbol is read from the first pair in which it stands alone, or else from the first of a form
    such as `8 * n + 1`. Use `fits` to check the pairs against the result.
    """
    alone: dict[str, Size] = {}
    solved: dict[str, Size] = {}
    for stated, actual in pairs:
        if not isinstance(stated, Dim) or actual is None or len(stated.symbols) > 1:
            continue
        (name,) = stated.symbols
        if name in known or name in alone:
            continue
        if stated.name:
            alone[name] = actual
        elif name not in solved and (line := as_line(stated)):
            slope, offset = line
            solved[name] = maximum((actual - offset) // slope, 0)
    return solved | alone


def fits(stated: Size, actual: Size | None, sizes: Mapping[str, Size]) -> bool | None:
    """Whether `stated`, with `sizes` for its symbols, equals `actual`; `None` if unknown."""
    if actual is None or not symbols_of(stated) <= sizes.keys():
        return None
    return is_equal(substitute(stated, sizes), actual)


def as_line(size: Dim) -> tuple[int, int] | None:
    """The slope and the offset of `size`, if it is a multiple of a symbol plus a constant."""
    poly = to_poly(size)
    match poly.variable_terms:
        case (((atom,), slope),) if atom.kind == "symbol":
            return slope, poly.offset
    return None


def require_symbols(names: Iterable[str], symbols: Collection[str]) -> None:
    """Raise `UnknownNameError` if a user gave a name that is not one of `symbols`."""
    for name in sorted(set(names).difference(symbols), key=str):
        raise UnknownNameError("symbol", name, symbols)


def require_sizes(sizes: Mapping[str, object], symbols: Collection[str]) -> None:
    """Raise unless a user's `sizes` map some of `symbols` to integers from 0 up."""
    if not isinstance(sizes, Mapping):
        raise Error(f"sizes must be a dict from the names of symbols to integers, not {sizes!r}")
    require_symbols(sizes, symbols)
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 0:
            raise Error(f"the size of {quote(name)} must be an integer >= 0, not {size!r}")
