"""Moves the sizes of symbols until they meet some requirements."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import TypeAlias

from irfront.errors import Error
from irfront.symbolic.dims import Dim, evaluate, symbols_of
from irfront.symbolic.facts import Requirement

_NEAR, _FAR = 16, 2048
_MOST_TRIED = 8

_Candidates: TypeAlias = Callable[[str, Requirement, Mapping[str, int]], Iterable[int]]


def fitted(
    wished: Mapping[str, int], requirements: Sequence[Requirement], fixed: Mapping[str, int]
) -> dict[str, int] | None:
    """Sizes near the `wished` ones that meet `requirements`, or `None` if none are found."""
    sizes = {**wished, **fixed}
    moves = dict.fromkeys(sizes, 0)
    related = defaultdict(list)
    for requirement in requirements:
        for symbol in requirement.symbols:
            related[symbol].append(requirement)
    doubtful = dict.fromkeys(requirements)
    for _ in range(8 * len(requirements) + 1):
        while doubtful and (broken := next(iter(doubtful))).holds(sizes):
            del doubtful[broken]
        if not doubtful:
            return sizes
        # Symbols take turns, so that two requirements cannot pull one back and forth for ever.
        movable = broken.symbols - fixed.keys()
        free = [symbol for symbol in reversed(sizes) if symbol in movable]
        # A long search is needless if one of several symbols has a likely size that works.
        for candidates in (_likely, _possible) if len(free) > 1 else (_possible,):
            repairs = [
                (*repair, symbol)
                for symbol in sorted(free, key=moves.__getitem__)[:_MOST_TRIED]
                if (repair := _repair(symbol, broken, related[symbol], sizes, candidates))
            ]
            if repairs:
                break
        else:
            return None
        # An empty tensor meets many requirements, but tests nothing.
        _, size, symbol = min(repairs, key=lambda r: (r[1] == 0, r[0] + moves[r[2]]))
        sizes[symbol] = size
        moves[symbol] += 1
        doubtful |= dict.fromkeys(related[symbol])
    return None


def _repair(
    symbol: str,
    broken: Requirement,
    related: Sequence[Requirement],
    sizes: Mapping[str, int],
    candidates: _Candidates,
) -> tuple[int, int] | None:
    """How few requirements can stay broken if `symbol` changes to mend `broken`, and its size."""
    best, trial = None, dict(sizes)
    for size in candidates(symbol, broken, sizes):
        trial[symbol] = size
        if broken.holds(trial):
            still_broken = sum(not requirement.holds(trial) for requirement in related)
            if still_broken == 0 and size:
                return 0, size
            if best is None or (still_broken < best[0] and size):
                best = still_broken, size
    return best


def _likely(symbol: str, broken: Requirement, sizes: Mapping[str, int]) -> Iterable[int]:
    """The sizes near that of `symbol`, and those of the other symbols in `broken`."""
    others = sorted({sizes[other] for other in broken.symbols} - {0})
    return _equated(symbol, broken, sizes) or chain(_nearest(sizes[symbol], _NEAR), others)


def _possible(symbol: str, broken: Requirement, sizes: Mapping[str, int]) -> Iterable[int]:
    """The sizes that may mend `broken`, nearest first."""
    wished, (left, right) = sizes[symbol], _sides(broken, sizes)
    jumps = (wished + abs(left - right), abs(left), abs(right), *(2**k for k in range(11, 21)))
    return _equated(symbol, broken, sizes) or chain(_nearest(wished, _FAR), jumps, [0])


def _equated(symbol: str, broken: Requirement, sizes: Mapping[str, int]) -> list[int]:
    """The only sizes that can work, if `symbol` stands alone on one side of an equation."""
    if broken.relation != "<=" and Dim(symbol) in (broken.left, broken.right):
        other = broken.right if Dim(symbol) == broken.left else broken.left
        if symbol not in symbols_of(other):
            return [side for side in map(abs, _sides(broken, sizes)) if side != sizes[symbol]] + [1]
    return []


def _sides(requirement: Requirement, sizes: Mapping[str, int]) -> tuple[int, int]:
    try:
        return evaluate(requirement.left, sizes), evaluate(requirement.right, sizes)
    except Error:
        return 0, 0


def _nearest(size: int, reach: int) -> Iterable[int]:
    upwards, downwards = range(size + 1, size + reach), range(size - 1, 0, -1)[:reach]
    return filter(None, chain.from_iterable(zip_longest(upwards, downwards)))
