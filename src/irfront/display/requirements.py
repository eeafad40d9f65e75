"""The requirements of a graph, as a person would say them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from attrs import evolve

from irfront.display.aliases import Aliases
from irfront.display.wording import listing, plural
from irfront.errors import Error
from irfront.ir.graph import Graph
from irfront.symbolic.dims import Dim, Size, substitute
from irfront.symbolic.facts import Facts, Requirement, is_at_most, is_equal, using

_HUGE = 2**20
"""An upper bound from here on comes from the range of a number type, and goes unsaid."""
_MAX_FACTOR = 1024
_MAX_LENGTH = 70


def in_words(graph: Graph, aliases: Aliases) -> list[str]:
    """Lines such as `H and W: multiples of 32 work`. Trivial bounds are left out."""
    bounds = [r for r in graph.requirements if _is_bound(r)]
    relations = [r for r in graph.requirements if not _is_bound(r)]
    factors: dict[str, int] = {}
    unexplained = []
    for symbols, related in _connected(relations):
        if factor := _working_factor(symbols, related, bounds):
            factors |= dict.fromkeys(symbols, factor)
        else:
            unexplained += related
    phrases: dict[str, list[str]] = {}
    for symbol in graph.symbols:
        if phrase := _phrase(factors.get(symbol), *_range(symbol, bounds)):
            phrases.setdefault(phrase, []).append(aliases.symbol(symbol))
    lines = [f"{listing(symbols)}: {phrase}" for phrase, symbols in phrases.items()]
    texts = (str(aliased(requirement, aliases)) for requirement in unexplained)
    short = [text for text in texts if len(text) <= _MAX_LENGTH]
    if long := len(unexplained) - len(short):
        symbols = set[str]().union(*(requirement.symbols for requirement in unexplained))
        named = listing([aliases.symbol(symbol) for symbol in graph.symbols if symbol in symbols])
        short.append(f"{plural(long, 'long condition')} on {named}")
    return lines + short


def aliased(requirement: Requirement, aliases: Aliases) -> Requirement:
    """`requirement` in terms of the aliases."""
    left, right = aliases.size(requirement.left), aliases.size(requirement.right)
    return evolve(requirement, left=left, right=right)


def _phrase(factor: int | None, low: int, high: int) -> str:
    if low > 1 and high < _HUGE:
        limits = f"from {low} to {high}"
    else:
        limits = f"at least {low}" if low > 1 else f"at most {high}" if high < _HUGE else ""
    if factor in (None, 1):
        return limits
    multiples = f"multiples of {factor} work"
    return f"{multiples}, if {limits}" if limits else multiples


def _is_bound(requirement: Requirement) -> bool:
    """Whether it compares a lone symbol with a number."""
    sides = [side for side in (requirement.left, requirement.right) if isinstance(side, Dim)]
    return requirement.relation == "<=" and len(sides) == 1 and sides[0].name is not None


def _range(symbol: str, bounds: Iterable[Requirement]) -> tuple[int, int]:
    own = [bound for bound in bounds if symbol in bound.symbols]
    low = max((bound.left for bound in own if isinstance(bound.left, int)), default=1)
    return low, min((bound.right for bound in own if isinstance(bound.right, int)), default=2**63)


def _connected(requirements: Iterable[Requirement]) -> list[tuple[set[str], list[Requirement]]]:
    """The requirements in groups that share no symbol, each with its symbols."""
    groups: list[tuple[set[str], list[Requirement]]] = []
    for requirement in requirements:
        joined = [group for group in groups if group[0] & requirement.symbols]
        groups = [group for group in groups if not group[0] & requirement.symbols]
        symbols = set(requirement.symbols).union(*(symbols for symbols, _ in joined))
        groups.append((symbols, [*(r for _, members in joined for r in members), requirement]))
    return groups


def _working_factor(
    symbols: set[str], requirements: Sequence[Requirement], bounds: Sequence[Requirement]
) -> int | None:
    """The least number whose multiples within `bounds` provably meet `requirements`."""
    ranges = {symbol: _range(symbol, bounds) for symbol in sorted(symbols)}
    for factor in range(1, _MAX_FACTOR + 1):
        least = {symbol: max(1, -(-low // factor)) for symbol, (low, _) in ranges.items()}
        if any(factor * least[symbol] > high for symbol, (_, high) in ranges.items()):
            continue
        # A symbol is any integer from 0 up, so these are all the multiples from the least on.
        multiples = {symbol: factor * (Dim(symbol) + least[symbol]) for symbol in ranges}
        samples = (
            {symbol: factor * (least[symbol] + step * k) for k, symbol in enumerate(ranges, 1)}
            for step in range(8)
        )
        if all(r.holds(sample) for sample in samples for r in requirements):
            with suppress(Error), using(Facts()):
                if all(_is_proved(requirement, multiples) for requirement in requirements):
                    return factor
    return None


def _is_proved(requirement: Requirement, sizes: Mapping[str, Size]) -> bool:
    left, right = substitute(requirement.left, sizes), substitute(requirement.right, sizes)
    if requirement.relation == "<=":
        return is_at_most(left, right) is True
    may_be_one = requirement.relation == "broadcasts with" and 1 in (left, right)
    return may_be_one or is_equal(left, right) is True
