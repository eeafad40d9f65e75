"""Polynomials as a person would write them in Python."""

from functools import lru_cache
from itertools import groupby

from irfront.errors import printable, quote
from irfront.symbolic.algebra.polynomials import Atom, Monomial, Poly
from irfront.symbolic.algebra.views import with_remainders

_INFIX = {"floordiv": "//", "mod": "%"}


@lru_cache(maxsize=4096)
def text_of(poly: Poly) -> str:
    """The text of a whole size. Only here does a name that is no identifier go unquoted."""
    atom = poly.atom
    return printable(atom.name) if atom and atom.kind == "symbol" else _expression(poly)


def _expression(poly: Poly) -> str:
    """The text of a size within a longer text."""
    poly = with_remainders(poly)
    match poly.variable_terms:
        case ():
            return str(poly.offset)
        case (((atom,), 1),) if atom.kind == "floordiv" and atom.args[1].is_constant:
            dividend, divisor = atom.args
            shift = poly.offset * divisor.offset
            if dividend.offset and abs(shift) < 2**63:  # (n - 1) // 2, not (n + 1) // 2 - 1
                return _infix("floordiv", dividend + shift, divisor)
    (monomial, coefficient), *others = sorted(poly.terms, key=lambda term: term[1] < 0)
    text = _term(monomial, abs(coefficient), negated=coefficient < 0)
    for monomial, coefficient in others:
        text += f" {'-' if coefficient < 0 else '+'} {_term(monomial, abs(coefficient))}"
    return text


def _term(monomial: Monomial, magnitude: int, *, negated: bool = False) -> str:
    if len(monomial) == 1 and magnitude == 1 and not negated:
        return _atom(monomial[0])
    factors = [str(magnitude)] if magnitude != 1 or not monomial else []
    for atom, repeats in groupby(monomial):
        base = f"({_atom(atom)})" if atom.kind in _INFIX else _atom(atom)
        power = len(list(repeats))
        factors.append(base if power == 1 else f"{base}**{power}")
    return "-" * negated + " * ".join(factors)


def _atom(atom: Atom) -> str:
    if atom.kind == "symbol":
        return atom.name if atom.name.isidentifier() else quote(atom.name)
    if atom.kind in _INFIX:
        return _infix(atom.kind, atom.args[0], atom.args[1])
    return f"{atom.kind}({', '.join(map(_expression, atom.args))})"


def _infix(kind: str, left: Poly, right: Poly) -> str:
    return f"{_operand(left)} {_INFIX[kind]} {_operand(right)}"


def _operand(poly: Poly) -> str:
    is_tight = poly.is_constant or (poly.atom and poly.atom.kind not in _INFIX)
    return _expression(poly) if is_tight else f"({_expression(poly)})"
