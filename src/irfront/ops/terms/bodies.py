"""Writes a Loop, an If or a recurrence as a Python function of terms.

A body is a graph of its own, so its function may use only the terms that it is handed. List in
`captures` what it needs from outside, including a tensor for each symbolic size that it uses.

    def step(index, carried, captured):
        (total,), (x,) = carried, captured
        total = total + x.gather(index)
        return [total], [total]

    (total,), (running,) = loop(x.size(x.shape[0]), [zero], step, captures=[x])
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.type_rules.widening import Widening, capture, captures_among

Captured: TypeAlias = list[Any]
"""The captures as terms of the body, in order. One that was `None` stays so."""
LoopBody: TypeAlias = Callable[
    [ir.Term, list[ir.Term], Captured], tuple[Sequence[ir.Term], Sequence[ir.Term]]
]
Branch: TypeAlias = Callable[[Captured], Sequence[ir.Term]]

Outcome: TypeAlias = tuple[list[ir.Term], list[ir.Term]]
"""States, and outputs."""
Step: TypeAlias = Callable[[Captured, list[ir.Term], Captured], Outcome]
"""From one time's slices of the series, the states and the parameters to new states and outputs."""

_LONGEST_UNROLLED = 256


def loop(
    trips: ir.Term,
    initial: Sequence[ir.Term],
    step: LoopBody,
    *,
    captures: Sequence[ir.Term | None] = (),
) -> tuple[list[ir.Term], list[ir.Term]]:
    """The last carried values and the stacked scan outputs after `trips` (an int64 scalar) steps.

    `step(index, carried, captured)` returns the next carried values and this step's scan outputs.
    It is called again if a carried value changes shape.
    """
    b, outer = trips.b, _values(captures)

    def build(types: Sequence[ir.Type]) -> ir.Graph:
        body = _open(b, "body")
        index = body.input(b.names.fresh("index"), ir.TensorType(ir.INT64, ()))
        going = body.input(b.names.fresh("going"), ir.TensorType(ir.BOOL, ()))
        carried = [ir.Term(body, body.input(b.names.fresh("carried"), type_)) for type_ in types]
        following, scanned = step(ir.Term(body, index), carried, _captured(body, captures))
        return body.finish([going, *(term.value for term in (*following, *scanned))])

    operands = [*(term.value for term in initial), *outer]
    body = Widening().body(b, operands, carried=len(initial), first_result=1, build=build)
    op = ops.Loop(body, captures=len(outer))
    values = b.emit_many(op, trips.value, None, *operands, outputs=len(body.outputs) - 1)
    results = [ir.Term(b, value) for value in values]
    return results[: len(initial)], results[len(initial) :]


def branch(
    condition: ir.Term, then: Branch, otherwise: Branch, *, captures: Sequence[ir.Term | None] = ()
) -> list[ir.Term]:
    """The results of `then(captured)` if `condition` holds, else those of `otherwise(captured)`."""
    b, outer = condition.b, _values(captures)

    def build(name: str, function: Branch) -> ir.Graph:
        body = _open(b, name)
        return body.finish([term.value for term in function(_captured(body, captures))])

    op = ops.If(build("then", then), build("else", otherwise), captures=len(outer))
    values = b.emit_many(op, condition.value, *outer, outputs=len(op.then_branch.outputs))
    return [ir.Term(b, value) for value in values]


def _open(b: ir.Builder, name: str) -> ir.Builder:
    body = ir.Builder(name, parent=b)
    body.origin = b.origin
    return body


def _values(captures: Sequence[ir.Term | None]) -> list[ir.Value]:
    return captures_among(term.value for term in captures if term is not None)


def _captured(body: ir.Builder, captures: Sequence[ir.Term | None]) -> Captured:
    inner = capture(body, _values(captures))
    return [None if t is None else ir.Term(body, inner.get(t.value, t.value)) for t in captures]


def recur(
    step: Step,
    series: Sequence[ir.Term | None],
    states: list[ir.Term],
    parameters: Sequence[ir.Term | None] = (),
    *,
    unroll: bool,
) -> Outcome:
    """The last states, and each output stacked over time, which is the first axis of `series`."""
    first = next(filter(None, series))
    length = first.shape[0]

    def advance(time: ir.Term, carried: list[ir.Term], captured: Captured) -> Outcome:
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
    return states, [ir.concat(column) for column in zip(*rows, strict=True)]
