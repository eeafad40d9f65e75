"""Checks limits on positions that no trial can afford to pass, such as a window of 32,768.

Both graphs run with a small number in place of the limit, so that ordinary sizes are beyond it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import asdict, evolve

from irfront import ir, ops, symbolic
from irfront.errors import RunError
from irfront.interpreter import Kernel
from irfront.verification.attempt import Attempt
from irfront.verification.cost import TooCostly
from irfront.verification.feeds.sizes import SizeProposals, Sizes, cuts_varying_axis
from irfront.verification.pairing import GraphPair
from irfront.verification.report import is_evidence_in
from irfront.verification.run import Evaluator

_LEAST, _MOST = 1000, 2**24
"""Sites can afford smaller limits, and a larger one stands for none."""
_STAND_IN, _NEAR = 3, 2
"""The numbers next to a limit move with it, since `x < n` is also written as `x <= n - 1`."""
_MAX_LIMITS = 3


def differing_limit(
    pair: GraphPair, tried: Sequence[Sizes], fixed: Sizes, attempts: Callable[[], Iterable[Attempt]]
) -> int | None:
    """A limit beyond the sizes `tried` at which the graphs differ. The `fixed` ones cannot vary."""
    for limit in _distinct(_limits(pair)):
        if lengths := _short_lengths(pair, limit, tried, fixed):
            for attempt in attempts():
                with suppress(RunError, TooCostly):
                    scaled = attempt.repeated(_scaling(limit, pair.static))
                    if scaled.problems:
                        return limit
                    if is_evidence_in(scaled.verdict):
                        sizes = scaled.judge.run.sizes
                        lengths = [n for n in lengths if sizes.get(n, 0) <= _STAND_IN + 2 * _NEAR]
                if not lengths:
                    break
    return None


def _short_lengths(pair: GraphPair, limit: int, tried: Sequence[Sizes], fixed: Sizes) -> list[str]:
    """The symbols, other than batches, that may be beyond `limit` but have not been."""
    proposals, needs = SizeProposals(pair.graphs), pair.before.requirements

    def can_pass(name: str) -> bool:
        beyond = symbolic.Requirement(limit + 1, "<=", symbolic.Dim(name))
        wish = {**proposals.ones, name: limit + 1}
        return symbolic.find_sizes(wish, (*needs, beyond), fixed) is not None

    free = [name for name in pair.before.symbols if name not in fixed]
    lengths = [name for name in free if name not in proposals.batches] or free
    return [n for n in lengths if all(each.get(n, 0) <= limit for each in tried) and can_pass(n)]


def _distinct(limits: Iterable[int]) -> list[int]:
    found: list[int] = []
    for limit in sorted({n for n in limits if _LEAST < n <= _MOST}, reverse=True):
        if not found or found[-1] - limit > _NEAR:
            found.append(limit)
    return found[:_MAX_LIMITS]


def _limits(pair: GraphPair) -> Iterator[int]:
    """The numbers by which the first graph limits positions, and those of the second's masks.

    A lowering also calculates indices from fixed sizes and pads, which are no limits.
    """
    values = (value for node in pair.before.walk() for value in node.inputs if value)
    sizes = {n for value in values for n in ir.sizes_in(value.type) if isinstance(n, int)}
    for changes in pair.changes.walk():
        masks = [node for node in changes.after.nodes if _masks(node)]
        shifts = [v.producer for node in masks for v in node.inputs if v and v.producer]
        yield from _numbers_in(changes.before.nodes, changes.static)
        added = _numbers_in([*masks, *shifts], changes.static)
        yield from (n for n in added if sizes.isdisjoint(range(n - _NEAR, n + _NEAR + 1)))


def _numbers_in(nodes: Iterable[ir.Node], static: Set[ir.Value]) -> Iterator[int]:
    for node in nodes:
        yield from _windows_of(node.op).values()
        known = (np.ravel(node.inputs[k].known) for k in _limit_positions(node, static))  # type: ignore[arg-type]
        yield from (abs(int(each[0])) for each in known)


def _masks(node: ir.Node) -> bool:
    compares = ir.Trait.COMPARISON in node.op.traits and node.outputs[0].dtype == ir.BOOL
    return compares or ir.is_a(node.op, ops.Trilu, ops.Slice) or bool(_windows_of(node.op))


def _limit_positions(node: ir.Node, static: Set[ir.Value]) -> list[int]:
    """The constant operands that bound, shift or divide a position."""
    positions: Iterable[int] = ()
    if ir.is_a(node.op, ops.Slice):
        positions = (1, 2) if cuts_varying_axis(node) else ()
    elif ir.is_a(node.op, ops.Trilu):
        positions = range(1, len(node.inputs))
    elif _takes_limits(node) and node.outputs[0] in static and node.outputs[0].known is None:
        positions = range(len(node.inputs))
    return [k for k in positions if _is_whole_number(node.inputs[k])]


def _takes_limits(node: ir.Node) -> bool:
    """Floats count only where they are compared, since a factor or a base is no limit."""
    if ir.is_a(node.op, ops.Add, ops.Sub, ops.Div, ops.Mod):
        return node.outputs[0].dtype in ir.INDICES
    return ir.Trait.COMPARISON in node.op.traits


def _is_whole_number(value: ir.Value | None) -> bool:
    if value is None or value.known is None or value.known.size != 1:
        return False
    return value.dtype in (*ir.INDICES, *ir.FLOATS) and float(value.known.item()).is_integer()


def _windows_of(op: ir.Op) -> Mapping[str, int]:
    fields = asdict(op, recurse=False).items()
    return {name: size for name, size in fields if "window" in name and isinstance(size, int)}


def _scaling(limit: int, static: Set[ir.Value]) -> Evaluator:
    def scaled(number: int) -> int:
        is_near = abs(abs(number) - limit) <= _NEAR
        return number - (limit - _STAND_IN) * (1 if number > 0 else -1) * is_near

    def evaluate(node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        windows = {name: scaled(size) for name, size in _windows_of(node.op).items()}
        if windows != _windows_of(node.op) and not node.op.runs_as_formula:
            return ir.call_kernel(evolve(node.op, **windows), arguments, outputs=len(node.outputs))
        arguments = list(arguments)
        for k in _limit_positions(node, static):
            arguments[k] = np.full_like(arguments[k], scaled(arguments[k].item()))
        return kernel(arguments)

    return evaluate
