"""Two ways to run a step along time: as a Loop, or written out once for each time."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from irfront.errors import NotApplicable
from irfront.ir.term import Term, concat
from irfront.ops.terms.bodies import Captured, loop

Outcome: TypeAlias = tuple[list[Term], list[Term]]
"""States, and outputs."""
Step: TypeAlias = Callable[[Captured, list[Term], Captured], Outcome]
"""From one time's slices of the series, the states and the parameters to new states and outputs."""

_LONGEST_UNROLLED = 256


def recur(
    step: Step,
    series: Sequence[Term | None],
    states: list[Term],
    parameters: Sequence[Term | None] = (),
    *,
    unroll: bool,
) -> Outcome:
    """The last states, and each output stacked over time, which is the first axis of `series`."""
    first = next(filter(None, series))
    length = first.shape[0]

    def advance(time: Term, carried: list[Term], captured: Captured) -> Outcome:
        slices = [None if term is None else term.gather(time) for term in captured[: len(series)]]
        return step(slices, carried, captured[len(series) :])

    captures = [*series, *parameters]
    if not unroll:
        return loop(first.size(length), states, advance, captures=captures)
    if not isinstance(length, int) or not 1 <= length <= _LONGEST_UNROLLED:
        raise NotApplicable(
            f"without Loop, the length {length} must be pinned to between 1 and {_LONGEST_UNROLLED}"
        )
    rows = []
    for time in range(length):
        states, outputs = advance(first.size(time), states, captures)
        rows.append([output.unsqueeze(0) for output in outputs])
    return states, [concat(column) for column in zip(*rows, strict=True)]
