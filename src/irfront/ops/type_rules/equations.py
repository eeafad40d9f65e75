"""Reads the equations of Einsum."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from attrs import frozen

from irfront.errors import Error, quote
from irfront.symbolic.dims import Size
from irfront.symbolic.facts import require_broadcast, require_equal

Labels: TypeAlias = tuple[str, ...]

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_MOST_LABELS = 52  # NumPy's limit


@frozen
class Equation:
    """A label for each axis of the inputs and of the output. An ellipsis gets labels too."""

    inputs: tuple[Labels, ...]
    output: Labels

    def sizes(self, shapes: Iterable[Sequence[Size]]) -> dict[str, Size]:
        """The size for each label. Between operands, but not within one, sizes broadcast."""
        sizes: dict[str, Size] = {}
        for labels, shape in zip(self.inputs, shapes, strict=True):
            own: dict[str, Size] = {}
            for label, size in zip(labels, shape, strict=True):
                problem = f"the axes labelled {label} differ in size"
                own[label] = require_equal(own.get(label, size), size, problem)
                sizes[label] = require_broadcast(sizes.get(label, 1), own[label], problem)
        return sizes


def split_equation(text: str, operands: int) -> tuple[list[str], str]:
    """The terms of the inputs, and that of the output even if it is left implicit."""
    left, arrow, output = text.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, output)):
        raise Error(f"{quote(text)} is not an equation")
    if len(terms) != operands:
        raise Error(f"{quote(text)} has {len(terms)} term(s) for {operands} input(s)")
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        return terms, "..." * ("." in left) + "".join(sorted(c for c in counts if counts[c] == 1))
    for letter in filter(str.isalpha, output):
        if letter not in counts or output.count(letter) > 1:
            raise Error(f"the output label {letter} must occur once there, and in an input")
    return terms, output


def read_equation(text: str, ranks: Sequence[int]) -> Equation:
    """What `text` means for inputs of these ranks."""
    terms, output = split_equation(text, len(ranks))
    inputs, widest = [], 0
    for term, rank in zip(terms, ranks, strict=True):
        spare = rank - len(term.replace("...", ""))
        if spare < 0 or (spare and "." not in term):
            raise Error(f"the term {quote(term)} does not suit an input of rank {rank}")
        inputs.append(_labels(term, spare))
        widest = max(widest, spare)
    if len(set().union(*inputs)) > _MOST_LABELS:
        raise Error(f"an equation may span at most {_MOST_LABELS} different axes")
    return Equation(tuple(inputs), _labels(output, widest))


def _labels(term: str, spare: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    # Counting from the end aligns ellipses of different lengths as broadcasting does.
    hidden = [f"...[{axis}]" for axis in range(-spare, 0)] if ellipsis else []
    return (*before, *hidden, *after)
