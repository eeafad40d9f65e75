"""Sets of characters, each as the test of whether a character belongs to it."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

from irfront.errors import Error, quote

CharSet: TypeAlias = Callable[[str], bool]

_POSIX = {
    "alnum": ("09", "AZ", "az"),
    "alpha": ("AZ", "az"),
    "ascii": ("\x00\x7f",),
    "blank": ("\t", " "),
    "cntrl": ("\x00\x1f", "\x7f"),
    "digit": ("09",),
    "graph": ("!~",),
    "lower": ("az",),
    "print": (" ~",),
    "punct": ("!/", ":@", "[`", "{~"),
    "space": ("\t\r", " "),
    "upper": ("AZ",),
    "word": ("09", "AZ", "az", "_"),
    "xdigit": ("09", "AF", "af"),
}
_PERL = {"d": _POSIX["digit"], "s": ("\t\n", "\f\r", " "), "w": _POSIX["word"]}
_CATEGORIES = """
    Cc Cf Co Cs Ll Lm Lo Lt Lu Mc Me Mn Nd Nl No Pc Pd Pe Pf Pi Po Ps Sc Sk Sm So Zl Zp Zs
""".split()
_CASED_BELOW = 0x20000


def spans(*bounds: str) -> CharSet:
    """The characters from the first to the last one of any of `bounds`."""
    return lambda char: any(span[0] <= char <= span[-1] for span in bounds)


def union(sets: Sequence[CharSet]) -> CharSet:
    """The characters in any of `sets`."""
    return lambda char: any(has(char) for has in sets)


def complement(has: CharSet) -> CharSet:
    """All other characters."""
    return lambda char: not has(char)


def in_any_case(has: CharSet) -> CharSet:
    """The set with the other cases of its letters."""
    return lambda char: any(map(has, _case_variants().get(_folded(char), char)))


def perl_class(letter: str) -> CharSet:
    r"""`\d`, `\s` or `\w`, which hold only ASCII."""
    return spans(*_PERL[letter])


def posix_class(name: str) -> CharSet:
    """A class such as `[:alpha:]`."""
    if name not in _POSIX:
        raise Error(f"there is no class {quote(name)}")
    return spans(*_POSIX[name])


def unicode_class(name: str) -> CharSet:
    """A general category of Unicode, such as `L` or `Lu`."""
    if name == "Any":
        return lambda char: True
    chosen = {category for category in _CATEGORIES if name in (category, category[0])}
    if not chosen:
        raise Error(f"{quote(name)} is no general category of Unicode, and scripts are unsupported")
    return lambda char: unicodedata.category(char) in chosen


def _folded(char: str) -> str:
    return next(form for form in (char.casefold(), char.lower(), char) if len(form) == 1)


@cache
def _case_variants() -> dict[str, str]:
    variants: defaultdict[str, str] = defaultdict(str)
    for char in map(chr, range(_CASED_BELOW)):
        if (folded := _folded(char)) != char:
            variants[folded] += char
    return {folded: folded + others for folded, others in variants.items()}
