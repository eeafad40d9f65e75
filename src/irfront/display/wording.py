"""Short texts for amounts, names and lists."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from irfront.errors import printable
from irfront.symbolic.dims import Size

_FORMULA_LENGTH = 300


def shorten(text: str, limit: int) -> str:
    """`text` with control characters spelled out, and its middle cut if it is over `limit`."""
    text = printable(text)
    if len(text) <= limit:
        return text
    head = (limit - 3) // 2
    return f"{text[:head]}...{text[head + 3 - limit :]}"


def plural(count: int, noun: str) -> str:
    """`1 node` or `2 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_count(count: Size) -> str:
    """A number to three digits, as in `25.6 M`, or a formula."""
    if not isinstance(count, int):
        formula = printable(str(count))
        return formula if len(formula) <= _FORMULA_LENGTH else f"{formula[:_FORMULA_LENGTH]}..."
    return f"{count:,}" if count < 100_000 else _scaled(count, 1000, ("k", "M", "G", "T", "P"))


def format_bytes(count: Size) -> str:
    """A number of bytes to three digits, as in `97.7 MiB`, or a formula."""
    if not isinstance(count, int):
        return f"{format_count(count)} bytes"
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


def first(items: Sequence[str], limit: int) -> list[str]:
    """At most `limit` texts, the last of which counts those left out."""
    if len(items) <= limit:
        return list(items)
    return [*items[: limit - 1], f"... {len(items) - limit + 1:,} more"]


def columns(text: str) -> int:
    """How many columns of a terminal `text` takes."""
    visible = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
