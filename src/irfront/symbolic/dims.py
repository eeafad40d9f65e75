"""Sizes: plain integers, and exact integer expressions over named symbols.

Simplification keeps the value wherever the original is defined: `(n * m) // n` is `m`, although
`n` may be 0. A result past the limits in `algebra.polynomials` (1,000 terms, degree 32, nesting
depth 24, 256 bits per number, 20,000 parts when written out) raises `SizeOverflow`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NoReturn, TypeAlias, TypeGuard

import numpy as np

from irfront.errors import Error
from irfront.symbolic.algebra import evaluation, operations
from irfront.symbolic.algebra.polynomials import (
    MAX_DEGREE,
    MAX_TERMS,
    Monomial,
    Poly,
    SizeOverflow,
    check_limit,
    collect,
    constant,
    from_atom,
    symbol,
)
from irfront.symbolic.algebra.printing import text_of
from irfront.symbolic.algebra.views import with_remainders

__all__ = [
    "Dim",
    "RunningSum",
    "Size",
    "SizeOverflow",
    "broadcast",
    "ceil_div",
    "evaluate",
    "is_static",
    "maximum",
    "minimum",
    "product",
    "substitute",
    "symbols_of",
    "trunc_div",
]

Operator = Literal["symbol", "add", "mul", "floordiv", "mod", "min", "max", "broadcast"]
_Operand: TypeAlias = "int | np.integer[Any] | Dim"
_Function = Callable[..., Poly]


def _binary(function: _Function, *, reflected: bool = False) -> Callable[[Dim, _Operand], Size]:
    def method(self: Dim, other: _Operand) -> Size:
        if not isinstance(other, (Dim, int, np.integer)):
            return NotImplemented
        return _compute(function, other, self) if reflected else _compute(function, self, other)

    return method


class Dim:
    """A size that is not a constant. `Dim("batch")` is a symbol: any integer from 0 up.

    Arithmetic follows Python's integers, and a constant result is a plain `int`. `==` compares
    the form of two sizes. A `Dim` has no order, no truth value and no `int()`.
    """

    __slots__ = ("_poly",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise Error(f"the name of a size must be a non-empty string, not {name!r}")
        self._poly = symbol(str(name))

    @property
    def name(self) -> str | None:
        """The name of a lone symbol; `None` for anything else."""
        atom = self._poly.atom
        return atom.name if atom and atom.kind == "symbol" else None

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the symbols that this size depends on."""
        return self._poly.symbols

    @property
    def operator(self) -> Operator:
        """The outermost operation. "floordiv" and "mod" round as Python does."""
        return _structure(self._poly)[0]

    @property
    def operands(self) -> tuple[Size, ...]:
        """What `operator` applies to: none for a symbol, two for a division, else two or more."""
        return tuple(to_size(operations.canonical(part)) for part in _structure(self._poly)[1])

    def evaluate(self, values: Mapping[str, int]) -> int:
        """The number that this is, given a number for each of its symbols."""
        return evaluation.Evaluator(values).evaluate(self._poly)

    def substitute(self, values: Mapping[str, Size]) -> Size:
        """This size with some of its symbols replaced, all at once."""
        polys = {name: to_poly(values[name]) for name in self.symbols if name in values}
        return to_size(operations.rebuild(self._poly, polys)) if polys else self

    __add__ = __radd__ = _binary(Poly.__add__)
    __mul__ = __rmul__ = _binary(Poly.__mul__)
    __sub__ = _binary(Poly.__sub__)
    __rsub__ = _binary(Poly.__sub__, reflected=True)
    __floordiv__ = _binary(operations.floordiv)
    __rfloordiv__ = _binary(operations.floordiv, reflected=True)
    __mod__ = _binary(operations.mod)
    __rmod__ = _binary(operations.mod, reflected=True)

    def __neg__(self) -> Size:
        return self * -1

    def __pow__(self, exponent: int | np.integer[Any]) -> Size:
        if not isinstance(exponent, (int, np.integer)):
            return NotImplemented
        if exponent < 0:
            raise Error(f"a size has no negative powers, but {self} is raised to {exponent}")
        check_limit(int(exponent), MAX_DEGREE, "degree")
        return product([self] * int(exponent))

    def __eq__(self, other: object) -> bool:
        return self._poly.terms == other._poly.terms if isinstance(other, Dim) else NotImplemented

    def __hash__(self) -> int:
        return self._poly._hash

    def __bool__(self) -> NoReturn:
        raise TypeError(f"the size {self} is not a constant, so it is neither true nor false")

    def __reduce__(self) -> tuple[Any, ...]:
        return to_size, (self._poly,)

    def __repr__(self) -> str:
        return text_of(self._poly)


Size: TypeAlias = int | Dim


def to_poly(size: _Operand) -> Poly:
    """A size as a polynomial, the form that the algebra works on."""
    return size._poly if isinstance(size, Dim) else constant(operator.index(size))


def to_size(poly: Poly) -> Size:
    """The inverse of `to_poly`."""
    if poly.is_constant:
        return poly.offset
    dim = Dim.__new__(Dim)
    dim._poly = poly
    return dim


@lru_cache(maxsize=8192)
def _compute(function: _Function, *sizes: _Operand) -> Size:
    return to_size(function(*map(to_poly, sizes)))


def _structure(poly: Poly) -> tuple[Operator, Sequence[Poly]]:
    poly = with_remainders(poly)
    if poly.atom:
        return poly.atom.kind, poly.atom.args
    if len(poly.terms) > 1:
        return "add", [Poly((term,)) for term in poly.terms]
    ((monomial, coefficient),) = poly.terms
    return "mul", [constant(coefficient)] * (coefficient != 1) + [*map(from_atom, monomial)]


def _minimum(*polys: Poly) -> Poly:
    return operations.extremum("min", polys)


def _maximum(*polys: Poly) -> Poly:
    return operations.extremum("max", polys)


def _broadcast(*polys: Poly) -> Poly:
    return operations.broadcast(polys)


def minimum(first: Size, /, *others: Size) -> Size:
    """The least of the sizes."""
    sizes = (first, *others)
    return min(sizes) if is_static(sizes) else _compute(_minimum, *sizes)


def maximum(first: Size, /, *others: Size) -> Size:
    """The greatest of the sizes."""
    sizes = (first, *others)
    return max(sizes) if is_static(sizes) else _compute(_maximum, *sizes)


def broadcast(a: Size, b: Size) -> Size:
    """`b` if `a` is 1, else `a`. It is defined only where the two are equal or one of them is 1."""
    return _compute(_broadcast, a, b)


def ceil_div(a: Size, b: Size) -> Size:
    """`a / b`, rounded up."""
    return -_compute(operations.floordiv, -a, b)


def trunc_div(a: Size, b: Size) -> Size:
    """`a / b`, rounded toward zero as in C."""
    return _compute(operations.trunc_div, a, b)


def product(sizes: Iterable[Size]) -> Size:
    """The product of the sizes; 1 if there are none."""
    result: Size = 1
    for size in sizes:
        result *= size if isinstance(size, Dim) else operator.index(size)
    return result


class RunningSum:
    """A sum that may outgrow a `Size`. To add takes no longer as it grows."""

    def __init__(self, sizes: Iterable[Size] = ()) -> None:
        self._terms: dict[Monomial, int] = {}
        self.add(sizes)

    def add(self, sizes: Iterable[Size], factor: int = 1) -> None:
        """Add `factor` times each of `sizes`."""
        for size in sizes:
            for monomial, coefficient in to_poly(size).terms:
                if total := self._terms.pop(monomial, 0) + factor * coefficient:
                    self._terms[monomial] = total

    def total(self, most_terms: int = MAX_TERMS) -> Size | None:
        """The sum so far, or `None` if it has more terms or is too complex for a size."""
        with suppress(SizeOverflow):
            if len(self._terms) <= most_terms:
                return to_size(collect(self._terms.items()))
        return None


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """The number that `size` is, given a number for each of its symbols."""
    return size.evaluate(values) if isinstance(size, Dim) else size


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with some of its symbols replaced."""
    return size.substitute(values) if isinstance(size, Dim) else size


def symbols_of(size: Size) -> frozenset[str]:
    """The names of the symbols that `size` depends on."""
    return size.symbols if isinstance(size, Dim) else frozenset()


def is_static(shape: Iterable[Size] | None) -> TypeGuard[tuple[int, ...]]:
    """Whether the rank and every size are known numbers."""
    return shape is not None and Dim not in map(type, shape)
