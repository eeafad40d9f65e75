"""The types that the values carried by a loop have when it ends."""

from collections.abc import Mapping, Sequence
from functools import cache

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.type_rules.applications import Application, require_fit
from irfront.ops.type_rules.joins import Merge, join, paired_sizes, present


def carried_types(
    call: Application,
    initial: Sequence[ir.Value],
    formals: Sequence[ir.Value],
    results: Sequence[ir.Value],
    trips: symbolic.Size,
) -> list[ir.Type]:
    """The type of each carried value after `trips` runs of a body.

    `call` applies the body to the `initial` values, and is left knowing only what all runs share.
    `formals` and `results` begin with the carried values among the body's inputs and outputs.
    """
    carried = list(zip(initial, formals, results, strict=False))
    steps: list[tuple[symbolic.Size, symbolic.Size | None]] = []
    for _, formal, result in carried:
        require_fit(formal, result.type)
        if formal.known is not None or formal.contents is not None:
            raise Error(
                f"the body treats {quote(formal.name)} as constant, but the loop carries it"
            )
        steps += paired_sizes(formal.type, result.type)
    starts = {before: call.size(before) for before, _ in steps}
    while call.forget(_changing_symbols(call, steps)):
        pass

    @cache
    def either(a: symbolic.Size, b: symbolic.Size) -> symbolic.Size:
        return a if call.implies_equal(a, b) else symbolic.fresh("size")

    types = []
    for first, formal, result in carried:
        exact = {
            call.size_or_symbol(after): end
            for before, after in paired_sizes(formal.type, result.type)
            if after is not None
            and (end := _grown(call, starts[before], before, after, trips)) is not None
        }
        types.append(_final_type(first.type, call.type(result.type), exact, trips, either))
    return types


def _changing_symbols(
    call: Application, steps: Sequence[tuple[symbolic.Size, symbolic.Size | None]]
) -> set[str]:
    """The symbols of the sizes that one run of the body may change."""
    changing: set[str] = set()
    for before, after in steps:
        if isinstance(before, int) and isinstance(after, int) and before != after:
            raise Error(
                f"the body turns a carried size of {before} into {after}: "
                "give the body's input a symbolic size there"
            )
        old, new = call.size(before), None if after is None else call.size(after)
        if before != after and (old is None or new is None or not call.implies_equal(old, new)):
            changing |= symbolic.symbols_of(before)
    return changing


def _grown(
    call: Application,
    start: symbolic.Size | None,
    before: symbolic.Size,
    after: symbolic.Size,
    trips: symbolic.Size,
) -> symbolic.Size | None:
    """The last value of a size that changes by the same amount in each run."""
    if start is None or call.size(after) is not None:
        return None
    try:
        step = call.size(after - before)
        end = None if step is None or not call.is_defined(step) else start + step * trips
    except symbolic.SizeOverflow:
        return None
    return None if isinstance(end, int) and not 0 <= end <= ir.MAX_SIZE else end


def _final_type(
    first: ir.Type,
    last: ir.Type,
    exact: Mapping[symbolic.Size, symbolic.Size],
    trips: symbolic.Size,
    either: Merge,
) -> ir.Type:
    """`exact` gives those sizes of `last` that are known for any number of trips, even none."""
    if not isinstance(last, ir.OptionalType):
        first = present(first)
    if symbolic.is_at_most(1, trips):
        return ir.map_sizes(last, lambda size: exact.get(size, size))
    if trips == 0:
        return join(first, last, lambda size, _: size)
    return join(first, last, lambda a, b: exact[b] if b in exact else either(a, b))
