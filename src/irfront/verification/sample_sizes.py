"""Chooses sizes for the symbols of a graph that meet its requirements."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from irfront.errors import Error
from irfront.symbolic.dims import evaluate
from irfront.symbolic.facts import Requirement

_SEARCHED = 4096


def fitted(
    wished: Mapping[str, int], requirements: Sequence[Requirement], fixed: Mapping[str, int]
) -> dict[str, int] | None:
    """Sizes near the `wished` ones that meet `requirements`, or `None` if none are found."""
    sizes = {**wished, **fixed}
    moves = dict.fromkeys(sizes, 0)
    for _ in range(8 * len(requirements) + 1):
        broken = next((r for r in requirements if not r.holds(sizes)), None)
        if broken is None:
            return sizes
        # Symbols take turns, so that two requirements cannot pull one back and forth for ever.
        free = [symbol for symbol in reversed(sizes) if symbol in broken.symbols - fixed.keys()]
        repairs = [
            (*repair, symbol)
            for symbol in sorted(free, key=moves.__getitem__)
            if (repair := _repair(symbol, broken, requirements, sizes))
        ]
        if not repairs:
            return None
        # An empty tensor meets many requirements, but tests nothing.
        _, size, symbol = min(repairs, key=lambda r: (r[1] == 0, r[0] + moves[r[2]]))
        sizes[symbol] = size
        moves[symbol] += 1
    return None


def _repair(
    symbol: str, broken: Requirement, requirements: Sequence[Requirement], sizes: Mapping[str, int]
) -> tuple[int, int] | None:
    """How few requirements can stay broken if `symbol` changes to mend `broken`, and its size."""
    related = [requirement for requirement in requirements if symbol in requirement.symbols]
    best = None
    for size in _candidates(sizes[symbol], broken, sizes):
        trial = {**sizes, symbol: size}
        if broken.holds(trial):
            still_broken = sum(not requirement.holds(trial) for requirement in related)
            if still_broken == 0 and size:
                return 0, size
            if best is None or (still_broken < best[0] and size):
                best = still_broken, size
    return best


def _candidates(wished: int, broken: Requirement, sizes: Mapping[str, int]) -> Iterator[int]:
    try:
        sides = [abs(evaluate(side, sizes)) for side in (broken.left, broken.right)]
    except Error:
        sides = []
    upwards, downwards = range(wished + 1, _SEARCHED), range(wished - 1, 0, -1)
    return chain(upwards, downwards, sides, (2**power for power in range(12, 21)), [0])
