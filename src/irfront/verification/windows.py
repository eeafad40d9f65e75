"""Checks limits on positions that no trial can afford to pass, such as a window of 32,768.

Both graphs run with a small number in place of the limit, so that ordinary sizes are beyond it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import asdict, evolve

from irfront import ir, ops, symbolic
from irfront.errors import RunError
from irfront.interpreter import Kernel
from irfront.verification.attempt import Attempt
from irfront.verification.cost import TooCostly
from irfront.verification.feeds.sizes import SizeProposals, Sizes
from irfront.verification.pairing import GraphPair
from irfront.verification.report import is_evidence_in
from irfront.verification.run import Evaluator

_LEAST, _MOST = 1000, 2**24
"""Sites can afford smaller limits, and a larger one stands for none."""
_STAND_IN, _NEAR = 3, 2
"""The numbers next to a limit move with it, since `x < n` is also written as `x <= n - 1`."""
_MAX_LIMITS = 3


def doubts_about_windows(
    pair: GraphPair, tried: Sequence[Sizes], fixed: Sizes, attempts: Callable[[], Iterable[Attempt]]
) -> Iterator[str]:
    """Why the graphs may differ at sizes beyond those `tried`. The `fixed` sizes cannot vary."""
    for limit in _distinct(_limits(pair)):
        if lengths := _short_lengths(pair, limit, tried, fixed):
            for attempt in attempts():
                with suppress(RunError, TooCostly):
                    scaled = attempt.repeated(_scaling(limit))
                    if scaled.problems:
                        yield (
                            f"no run could afford sizes beyond the limit {limit:,}, "
                            f"and with {_STAND_IN} in its place the results differ"
                        )
                        return
                    if is_evidence_in(scaled.verdict):
                        sizes = scaled.judge.run.sizes
                        lengths = [n for n in lengths if sizes.get(n, 0) <= _STAND_IN + 2 * _NEAR]
                if not lengths:
                    break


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
    """The numbers by which either graph masks positions, or cuts an axis short."""
    for changes in pair.changes.walk():
        for node in (*changes.before.nodes, *changes.after.nodes):
            yield from _windows_of(node.op).values()
            if ir.is_a(node.op, ops.Slice):
                yield from _numbers_in(node)
            elif _masks(node):
                operands = node.inputs[1:] if ir.is_a(node.op, ops.Trilu) else node.inputs
                if all(v.data is not None or v in changes.static for v in operands if v):
                    shifts = (v.producer for v in operands if v and v.producer)
                    yield from (n for each in (node, *shifts) for n in _numbers_in(each))


def _masks(node: ir.Node) -> bool:
    compares = ir.Trait.COMPARISON in node.op.traits and node.outputs[0].dtype == ir.BOOL
    return compares or ir.is_a(node.op, ops.Trilu)


def _numbers_in(node: ir.Node) -> list[int]:
    known = (np.ravel(node.inputs[k].known) for k in _limit_positions(node))  # type: ignore[arg-type]
    sign = (lambda n: -n) if ir.is_a(node.op, ops.Slice) else abs
    return [sign(number) for each in known for number in each.tolist()]


def _limit_positions(node: ir.Node) -> list[int]:
    """The constant integer operands that bound or shift a position."""
    if ir.is_a(node.op, ops.Slice):
        is_limited = not set(ir.sizes_in(node.inputs[0].type)).issuperset(
            size for size in ir.sizes_in(node.outputs[0].type) if isinstance(size, symbolic.Dim)
        )
        positions: Iterable[int] = [1] * is_limited
    elif ir.Trait.COMPARISON in node.op.traits or ir.is_a(node.op, ops.Add, ops.Sub, ops.Trilu):
        positions = range(len(node.inputs)) if node.outputs[0].known is None else ()
    else:
        return []
    values = ((k, node.inputs[k]) for k in positions)
    return [
        k for k, v in values if v and v.known is not None and v.dtype in ir.INDICES
        if v.known.size == 1
    ]  # fmt: skip


def _windows_of(op: ir.Op) -> Mapping[str, int]:
    fields = asdict(op, recurse=False).items()
    return {name: size for name, size in fields if "window" in name and isinstance(size, int)}


def _scaling(limit: int) -> Evaluator:
    def scaled(number: int) -> int:
        is_near = abs(abs(number) - limit) <= _NEAR
        return number - (limit - _STAND_IN) * (1 if number > 0 else -1) * is_near

    def evaluate(node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        windows = {name: scaled(size) for name, size in _windows_of(node.op).items()}
        if windows != _windows_of(node.op) and not node.op.runs_as_formula:
            return ir.call_kernel(evolve(node.op, **windows), arguments, outputs=len(node.outputs))
        arguments = list(arguments)
        for k in _limit_positions(node):
            arguments[k] = np.full_like(arguments[k], scaled(arguments[k].item()))
        return kernel(arguments)

    return evaluate
