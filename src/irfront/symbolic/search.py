"""Finds numbers for symbols that meet some requirements, by changing one symbol at a time.

In one symbol, a requirement is a bound, a congruence or a mixture of the two. Bounds are found by
bisection and congruences are solved. What remains repeats with the divisors in the formulas, so
one period on either side of each bound is all that has to be tried.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import merge
from itertools import groupby
from math import gcd, lcm

from irfront.errors import Error
from irfront.symbolic.algebra.polynomials import Poly
from irfront.symbolic.dims import Dim, Size, evaluate, substitute, to_poly
from irfront.symbolic.requirements import Requirement
from irfront.symbolic.unification import as_line

_LARGEST = 2**31
_MIN_REACH, _MAX_REACH = 8, 2048
"""How many candidates are tried on either side of a bound."""
_SYMBOLS_TRIED = 8
_MOVES_PER_REQUIREMENT = 8


def find_sizes(
    wished: Mapping[str, int], requirements: Sequence[Requirement], fixed: Mapping[str, int]
) -> dict[str, int] | None:
    """Sizes near the `wished` ones that meet `requirements`, or `None` if none are found."""
    sizes = {**wished, **fixed}
    position = {symbol: index for index, symbol in enumerate(sizes)}
    moves = Counter[str]()
    related = defaultdict(list)
    for requirement in requirements:
        for symbol in requirement.symbols:
            related[symbol].append(requirement)
    unchecked = dict.fromkeys(requirements)
    known: dict[object, tuple[int, int] | None] = {}  # A search that fails goes round in circles.
    for _ in range(_MOVES_PER_REQUIREMENT * len(requirements) + 1):
        while unchecked and (broken := next(iter(unchecked))).holds(sizes):
            del unchecked[broken]
        if not unchecked:
            return sizes
        free = {symbol for symbol in broken.symbols if symbol not in fixed}
        repairs = []
        # Symbols take turns, so that two requirements cannot pull one back and forth for ever.
        for symbol in sorted(free, key=lambda s: (moves[s], -position[s]))[:_SYMBOLS_TRIED]:
            needed = [broken]
            if len(free) == 1:  # No other symbol could mend these later.
                needed = [r for r in related[symbol] if r.symbols - free <= fixed.keys()]
            if (state := (symbol, broken, *sizes.values())) not in known:
                known[state] = _repair(symbol, needed, related[symbol], sizes)
            if repair := known[state]:
                repairs.append((*repair, symbol))
        if not repairs:
            return None
        # An empty tensor meets many requirements, but tests nothing.
        _, size, symbol = min(repairs, key=lambda r: (r[1] == 0, r[0] + moves[r[2]]))
        sizes[symbol] = size
        moves[symbol] += 1
        unchecked |= dict.fromkeys(related[symbol])
    return None


def _repair(
    symbol: str,
    needed: Sequence[Requirement],
    related: Sequence[Requirement],
    sizes: Mapping[str, int],
) -> tuple[int, int] | None:
    """How few of `related` a size of `symbol` breaks while it meets `needed`, and that size."""
    trial = {name: sizes[name] for requirement in related for name in requirement.symbols}
    best = None
    for size in _candidates(symbol, needed, related, dict(trial)):
        trial[symbol] = size
        if all(requirement.holds(trial) for requirement in needed):
            broken = sum(not requirement.holds(trial) for requirement in related)
            if best is None or (size and broken < best[0]):
                best = broken, size
            if not broken:
                break
    return best


def _candidates(
    symbol: str,
    needed: Sequence[Requirement],
    related: Sequence[Requirement],
    sizes: Mapping[str, int],
) -> Iterator[int]:
    """The sizes of `symbol` that may meet `needed`: the nearest first, and 0 last."""
    wished = sizes[symbol]
    others = {name: sizes[name] for r in needed for name in r.symbols if name != symbol}
    centers, offset, step = {wished, 1, *others.values()}, 0, 1
    for requirement in needed:
        with suppress(Error):  # The other sizes leave it undefined.
            left, right = (substitute(s, others) for s in (requirement.left, requirement.right))
            if requirement.relation == "==" and (congruence := _congruence(left, right)):
                offset, step = _intersect(offset, step, *congruence)
                continue
            gaps = [left - right]
            if requirement.relation == "broadcasts with":
                gaps += [left - 1, right - 1]
            centers.update(size for gap in gaps for size in _sign_changes(gap, symbol, wished))
    sides = (side for r in related if r.relation != "<=" for side in (r.left, r.right))
    period = lcm(*(_period(to_poly(side), symbol) for side in sides))
    reach = step * min(max(period // step + 1, _MIN_REACH), _MAX_REACH)

    def distance(size: int) -> tuple[int, int]:
        return abs(size - wished), -size

    def around(center: int) -> list[int]:
        first = center - (center - offset) % step - reach
        return sorted((n for n in range(first, center + reach + 1, step) if n > 0), key=distance)

    yield from (size for size, _ in groupby(merge(*map(around, centers), key=distance)))
    yield 0


def _congruence(left: Size, right: Size) -> tuple[int, int, int] | None:
    """`(a, b, m)` if `left == right` implies `(a * n + b) % m == 0` for its one symbol `n`."""
    for side, rest in ((left, right), (right, left)):
        if isinstance(side, Dim) and side.operator == "mod" and isinstance(rest, int):
            dividend, modulus = side.operands
            if isinstance(modulus, int) and isinstance(dividend, Dim):
                line = as_line(dividend)
                return line and (line[0], line[1] - rest, abs(modulus))
    return None


def _intersect(offset: int, step: int, a: int, b: int, modulus: int) -> tuple[int, int]:
    """Narrow the sizes `offset + k * step` to those with `(a * n + b) % modulus == 0`, if any."""
    shared = gcd(a * step, modulus)
    cycle = modulus // shared
    k = -(a * offset + b) // shared * pow(a * step // shared, -1, cycle) % cycle
    return offset + k * step, step * cycle


def _sign_changes(gap: Size, symbol: str, start: int) -> Iterator[int]:
    """A size above `start`, and one below it, at which `gap` changes its sign."""

    def sign(size: int) -> int | None:
        with suppress(Error):
            number = evaluate(gap, {symbol: size})
            return (number > 0) - (number < 0)
        return None

    initial = sign(start)
    for span in (range(start, _LARGEST), range(start, 0, -1)):
        if span and sign(span[-1]) != initial:
            yield span[bisect_left(span, True, key=lambda size: sign(size) != initial)]


def _period(poly: Poly, symbol: str) -> int:
    """A step of `symbol` after which each division by a number in `poly` rounds the same way."""
    periods = []
    for atom in poly.atoms:
        if atom.args and symbol in atom.symbols:
            inner = lcm(*(_period(arg, symbol) for arg in atom.args))
            divides = atom.kind == "floordiv" and atom.args[1].is_constant
            periods.append(inner * atom.args[1].offset if divides else inner)
    return lcm(*periods)
