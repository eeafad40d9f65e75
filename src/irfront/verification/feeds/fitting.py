"""Moves the sizes of symbols until they meet some requirements."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest

from irfront.errors import Error
from irfront.symbolic.dims import Dim, evaluate, symbols_of
from irfront.symbolic.facts import Requirement

_SEARCHED = 2048
_MOST_TRIED = 8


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
        repairs = [
            (*repair, symbol)
            for symbol in sorted(free, key=moves.__getitem__)[:_MOST_TRIED]
            if (repair := _repair(symbol, broken, related[symbol], sizes))
        ]
        if not repairs:
            return None
        # An empty tensor meets many requirements, but tests nothing.
        _, size, symbol = min(repairs, key=lambda r: (r[1] == 0, r[0] + moves[r[2]]))
        sizes[symbol] = size
        moves[symbol] += 1
        doubtful |= dict.fromkeys(related[symbol])
    return None


def _repair(
    symbol: str, broken: Requirement, related: Sequence[Requirement], sizes: Mapping[str, int]
) -> tuple[int, int] | None:
    """How few requirements can stay broken if `symbol` changes to mend `broken`, and its size."""
    best, trial = None, dict(sizes)
    for size in _candidates(symbol, broken, sizes):
        trial[symbol] = size
        if broken.holds(trial):
            still_broken = sum(not requirement.holds(trial) for requirement in related)
            if still_broken == 0 and size:
                return 0, size
            if best is None or (still_broken < best[0] and size):
                best = still_broken, size
    return best


def _candidates(symbol: str, broken: Requirement, sizes: Mapping[str, int]) -> Iterable[int]:
    """The sizes that may mend `broken`, nearest first."""
    try:
        left, right = evaluate(broken.left, sizes), evaluate(broken.right, sizes)
    except Error:
        left = right = 0
    wished, sides = sizes[symbol], [abs(left), abs(right)]
    if broken.relation != "<=" and Dim(symbol) in (broken.left, broken.right):
        other = broken.right if Dim(symbol) == broken.left else broken.left
        if symbol not in symbols_of(other):
            return [side for side in sides if side != wished] + [1]
    upwards, downwards = range(wished + 1, wished + _SEARCHED), range(wished - 1, 0, -1)
    gap = abs(left - right)
    jumps = (wished + gap, *sides, *(2**power for power in range(11, 21)))
    nearest = (
        size for pair in zip_longest(upwards, downwards[:_SEARCHED]) for size in pair if size
    )
    return chain(nearest, jumps, [0])
