"""Reads a pattern in RE2's syntax."""

import re
import sys

from irfront.errors import Error, quote
from irfront.ops.support.regex.characters import (
    CharSet,
    complement,
    in_any_case,
    perl_class,
    posix_class,
    spans,
    unicode_class,
    union,
)
from irfront.ops.support.regex.matching import Anchor, Chain, Character, Choice, Pattern, Repeat

_MAX_COPIES = 1000
_MAX_DEPTH = 64

_COUNT = "(0|[1-9][0-9]{0,8})"
_REPEAT = rf"(?:([*+?])|\{{{_COUNT}(,{_COUNT}?)?\}})\??"
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ANCHORS: dict[str, Anchor] = {"A": "start", "z": "end", "b": "boundary", "B": "no boundary"}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))


def parse(text: str) -> Pattern:
    """The pattern that `text` spells, or an `Error` that says what is wrong with it."""
    try:
        return _Parser(text).whole()
    except Error as error:
        raise Error(f"the pattern {quote(text)} cannot be read: {error}") from None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._flags: set[str] = set()

    def whole(self) -> Pattern:
        pattern = self._choice(depth=0)
        if self._take(r"\)"):
            raise Error("a ) closes no group")
        if _copies(pattern) > _MAX_COPIES:
            raise Error(f"it repeats something more than {_MAX_COPIES} times")
        return pattern

    def _peek(self, token: str) -> re.Match[str] | None:
        return re.compile(token, re.DOTALL).match(self._text, self._at)

    def _take(self, token: str) -> re.Match[str] | None:
        if found := self._peek(token):
            self._at = found.end()
        return found

    def _choice(self, depth: int) -> Pattern:
        if depth > _MAX_DEPTH:
            raise Error(f"its groups are nested more than {_MAX_DEPTH} deep")
        options = [self._chain(depth)]
        while self._take(r"\|"):
            options.append(self._chain(depth))
        return Choice(tuple(options))

    def _chain(self, depth: int) -> Pattern:
        parts: list[Pattern] = []
        while self._peek("[^|)]"):
            if misplaced := self._take(_REPEAT):
                raise Error(f"{misplaced[0]} follows nothing that it can repeat")
            atoms = self._atoms(depth)
            parts += atoms
            # A repeat reaches over a change of flags, to the atom before it.
            can_repeat = parts and (atoms or not isinstance(parts[-1], Repeat))
            if can_repeat and (repeat := self._take(_REPEAT)):
                parts[-1] = _repeated(parts[-1], repeat)
        return Chain(tuple(parts))

    def _atoms(self, depth: int) -> list[Pattern]:
        """One atom; but none for a change of flags, and one for each character of a quotation."""
        if self._take(r"\("):
            return self._group(depth)
        if quoted := self._take(r"\\Q(.*?)(?:\\E|\Z)"):
            return [Character(self._cased(spans(char))) for char in quoted[1]]
        if anchor := self._take(r"\\([AzbB])"):
            return [_ANCHORS[anchor[1]]]
        if self._take(r"\^"):
            return ["line start" if "m" in self._flags else "start"]
        if self._take(r"\$"):
            return ["line end" if "m" in self._flags else "end"]
        if self._take(r"\."):
            return [Character(complement(spans() if "s" in self._flags else spans("\n")))]
        if self._take(r"\["):
            return [Character(self._brackets())]
        return [Character(self._escaped_class() or self._cased(spans(self._character())))]

    def _group(self, depth: int) -> list[Pattern]:
        outer = self._flags
        if change := self._take(r"\?([imsU]*)(?:-([imsU]+))?([:)])"):
            self._flags = (outer | set(change[1])) - set(change[2] or "")
            if change[3] == ")":
                return []
        elif not self._take(r"\?P?<\w+>") and self._peek(r"\?"):
            raise Error(f"RE2 has no group that starts with ({self._text[self._at : self._at + 2]}")
        body = self._choice(depth + 1)
        if not self._take(r"\)"):
            raise Error("a group is not closed")
        self._flags = outer
        return [body]

    def _brackets(self) -> CharSet:
        is_negated = self._take(r"\^")
        sets = [self._bracketed()]
        while not self._take(r"\]"):
            sets.append(self._bracketed())
        return complement(union(sets)) if is_negated else union(sets)

    def _bracketed(self) -> CharSet:
        if named := self._take(r"\[:(\^?)(.*?):\]"):
            return self._cased(posix_class(named[2]), is_negated=bool(named[1]))
        if escaped := self._escaped_class():
            return escaped
        first = self._character()
        last = self._character() if self._take(r"-(?=[^\]])") else first
        if last < first:
            raise Error(f"the range {quote(f'{first}-{last}')} runs backwards")
        return self._cased(spans(first + last))

    def _escaped_class(self) -> CharSet | None:
        if perl := self._take(r"\\([dswDSW])"):
            return self._cased(perl_class(perl[1].lower()), is_negated=perl[1].isupper())
        if named := self._take(r"\\([pP])(?:\{(\^?)(.*?)\}|(.))"):
            is_negated = (named[1] == "P") != bool(named[2])
            return self._cased(unicode_class(named[3] or named[4] or ""), is_negated=is_negated)
        return None

    def _character(self) -> str:
        if plain := self._take(r"[^\\]") or self._take(r"\\(?![0-9A-Za-z])[\x00-\x7f]"):
            return plain[0][-1]
        if control := self._take(r"\\([afnrtv])"):
            return _CONTROLS[control[1]]
        if octal := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(octal[1], 8))
        if digits := self._take(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]+)\})"):
            if (code := int(digits[1] or digits[2], 16)) > sys.maxunicode:
                raise Error(f"{digits[0]} is no character")
            return chr(code)
        if unknown := self._take(r"\\."):
            raise Error(f"the escape {quote(unknown[0])} is not supported")
        raise Error("it ends too early")

    def _cased(self, has: CharSet, *, is_negated: bool = False) -> CharSet:
        """Other cases join a set before it is negated."""
        has = in_any_case(has) if "i" in self._flags else has
        return complement(has) if is_negated else has


def _repeated(body: Pattern, repeat: re.Match[str]) -> Pattern:
    """Whether a repeat is greedy makes no difference to a match of the whole string."""
    sign, least, comma, most = repeat.groups()
    if sign:
        return Repeat(body, *_SIGNS[sign])
    if most and int(most) < int(least):
        raise Error(f"the count {repeat[0]} runs backwards")
    return Repeat(body, int(least), None if comma and not most else int(most or least))


def _copies(pattern: Pattern) -> int:
    """How often nested counts repeat the most repeated part."""
    match pattern:
        case Chain(parts) | Choice(parts):
            return max(map(_copies, parts), default=1)
        case Repeat(body, least, most):
            return (most or least or 1) * _copies(body)
    return 1
