"""Short texts for amounts, names and lists."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from irfront import ir
from irfront.errors import printable

T = TypeVar("T")

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def shorten(text: str, limit: int) -> str:
    """`text` with control characters escaped, and without its middle if it is over `limit`.

    A number is kept whole or left out whole.
    """
    text = printable(text)
    if len(text) <= limit:
        return text
    head = (limit - 3) // 2
    tail = len(text) - (limit - 3 - head)
    for number in _NUMBER.finditer(text):
        head = number.start() if number.start() < head < number.end() else head
        tail = number.end() if number.start() < tail < number.end() else tail
    return f"{text[:head]}...{text[tail:]}"


def plural(count: int, noun: str) -> str:
    """`1 node` or `2 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def operator_name(op: ir.Op) -> str:
    """The name of an operator, after its domain if it has one."""
    return f"{op.domain}.{op.op_type}" if op.domain else op.op_type


def format_share(share: float) -> str:
    """A percentage that is never rounded to 0% or 100%."""
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def format_count(count: int) -> str:
    """A number to three digits, as in `25.6 M`."""
    return f"{count:,}" if count < 100_000 else _scaled(count, 1000, ("k", "M", "G", "T", "P"))


def format_bytes(count: int) -> str:
    """A number of bytes to three digits, as in `97.7 MiB`."""
    if count < 1024:
        return plural(count, "byte")
    return _scaled(count, 1024, ("KiB", "MiB", "GiB", "TiB", "PiB"))


def _scaled(count: int, step: int, units: Sequence[str]) -> str:
    fitting = (p for p in range(1, len(units)) if 2 * count < 1999 * step**p)
    power = next(fitting, len(units))
    return f"{count / step**power:.3g} {units[power - 1]}"


def tally(names: Iterable[str]) -> dict[str, int]:
    """How often each name occurs, the most frequent first."""
    return dict(sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])))


def by_pattern(items: Iterable[T], name_of: Callable[[T], str]) -> list[tuple[str, list[T]]]:
    """Items under their names. Three or more that differ only in numbers share one: `30 x h.*`."""
    alike: dict[str, list[T]] = {}
    for item in items:
        alike.setdefault(re.sub(r"\d+", "0", name_of(item)), []).append(item)
    rows = []
    for members in alike.values():
        if len(members) > 2:
            columns = zip(*(re.split(r"(\d+)", name_of(member)) for member in members), strict=True)
            pattern = "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns)
            rows.append((f"{len(members):,} x {pattern}", members))
        else:
            rows += [(name_of(member), [member]) for member in members]
    return rows


def first(items: Sequence[str], limit: int) -> list[str]:
    """At most `limit` texts, the last of which counts those left out."""
    if len(items) <= limit:
        return list(items)
    return [*items[: limit - 1], f"... {len(items) - limit + 1:,} more"]
