"""Matches a pattern against many strings at once, without backtracking.

The strings are laid end to end, each followed by a gap. A set of positions in them is an integer
with one bit for each, and a pattern leads from the positions at its start to those at its end.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import or_
from typing import Literal, TypeAlias

import numpy as np
from attrs import frozen

from irfront.ir.dtypes import BOOL, INT64, UINT8, Array
from irfront.ops.support.regex.characters import CharSet, perl_class, spans

Anchor: TypeAlias = Literal["start", "end", "line start", "line end", "boundary", "no boundary"]


@frozen
class Character:
    """One character of a set."""

    has: CharSet


@frozen
class Chain:
    """Each part after the other."""

    parts: tuple["Pattern", ...]


@frozen
class Choice:
    """Any one of the parts."""

    parts: tuple["Pattern", ...]


@frozen
class Repeat:
    """The body at least `least` times, and at most `most` times if that is given."""

    body: "Pattern"
    least: int
    most: int | None


Pattern: TypeAlias = Anchor | Character | Chain | Choice | Repeat
_Step: TypeAlias = Callable[[int], int]

_STRINGS_AT_ONCE = 1024
_NEWLINE, _WORD = spans("\n"), perl_class("w")


def full_matches(pattern: Pattern, strings: Sequence[str]) -> Array:
    """Whether each of `strings` matches `pattern` from its start to its end."""
    matches = np.empty(len(strings), BOOL)
    for start in range(0, len(strings), _STRINGS_AT_ONCE):
        batch = slice(start, start + _STRINGS_AT_ONCE)
        matches[batch] = _Text(strings[batch]).matches(pattern)
    return matches


class _Text:
    def __init__(self, strings: Sequence[str]) -> None:
        joined = "".join(f"{string} " for string in strings).encode("utf-32-le", "surrogatepass")
        self._alphabet, self._letters = np.unique(np.frombuffer(joined, "<u4"), return_inverse=True)
        self._gaps = np.cumsum([len(string) + 1 for string in strings], dtype=INT64) - 1
        is_gap = np.zeros(len(self._letters), BOOL)
        is_gap[self._gaps] = True
        self._ends, self._starts = _bits(is_gap), _bits(np.roll(is_gap, 1))
        self._before = cache(self._find)

    def matches(self, pattern: Pattern) -> Array:
        reached = self._step(pattern)(self._starts).to_bytes(len(self._letters) // 8 + 1, "little")
        flags = np.unpackbits(np.frombuffer(reached, UINT8), bitorder="little")
        return np.asarray(flags[self._gaps], BOOL)

    def _find(self, has: CharSet) -> int:
        """The positions just before a character of the set."""
        is_member = np.array([has(chr(code)) for code in self._alphabet.tolist()])
        return _bits(is_member[self._letters]) & ~self._ends

    def _step(self, pattern: Pattern) -> _Step:
        match pattern:
            case Character(has):
                before = self._before(has)
                return lambda at: (at & before) << 1
            case Chain(parts):
                return _chain([self._step(part) for part in parts])
            case Choice(parts):
                options = [self._step(part) for part in parts]
                return lambda at: reduce(or_, [option(at) for option in options])
            case Repeat(body, least, None):
                loop = _once_or_more(self._step(body))
                if not least:
                    return _optional(loop)
                return _chain([*(self._step(body) for _ in range(least - 1)), loop])
            case Repeat(body, least, int(most)):
                copies = [self._step(body) for _ in range(most)]
                return _chain([*copies[:least], *map(_optional, copies[least:])])
        allowed = self._anchors()[str(pattern)]
        return lambda at: at & allowed

    def _anchors(self) -> dict[str, int]:
        newlines, words = self._before(_NEWLINE), self._before(_WORD)
        return {
            "start": self._starts,
            "end": self._ends,
            "line start": self._starts | newlines << 1,
            "line end": self._ends | newlines,
            "boundary": words ^ words << 1,
            "no boundary": ~(words ^ words << 1),
        }


def _bits(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _chain(steps: Sequence[_Step]) -> _Step:
    def follow(at: int) -> int:
        for step in steps:
            at = at and step(at)
        return at

    return follow


def _optional(step: _Step) -> _Step:
    return lambda at: at | step(at)


def _once_or_more(step: _Step) -> _Step:
    """What it has reached once it has passed on, so nested loops visit no position twice."""
    seen = 0

    def loop(at: int) -> int:
        nonlocal seen
        known = seen
        while at := step(at) & ~seen:
            seen |= at
        return seen ^ known

    return loop
