"""How often a loop is sure to repeat, so that `run` can refuse an endless one at once."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from irfront import ir, ops, symbolic
from irfront.ops.type_rules.operands import only_entry


def never_stops(body: ir.Graph, captured: Mapping[ir.Value, ir.Array]) -> bool:
    """Whether the condition that the body of a Loop returns is true in every iteration."""
    going = _source(body.outputs[0])
    return going is body.inputs[1] or bool(_number(going, captured))


def certain_trips(
    body: ir.Graph, limit: float, starts: bool, initial: Sequence[Any], captures: Sequence[Any]
) -> float:
    """How often the body of a Loop is sure to run. An operand is `None` if it is not known."""
    if not starts or limit <= 0:
        return 0
    captured = _captured(body, captures)
    if never_stops(body, captured):
        return limit
    return min(limit, _counted_trips(body, _counters(body, initial, captured), captured))


class _Counter(NamedTuple):
    """An integer that is `start + step * k` in iteration `k`."""

    start: int
    step: int


def _counters(
    body: ir.Graph, initial: Sequence[Any], captured: Mapping[ir.Value, ir.Array]
) -> dict[ir.Value, _Counter]:
    """The iteration number, and the carried integers that each iteration changes by a constant."""
    counters = {body.inputs[0]: _Counter(0, 1)}
    for value, result, item in zip(body.inputs[2:], body.outputs[1:], initial, strict=False):
        if isinstance(item, np.ndarray) and item.size == 1 and item.dtype.kind == "i":
            source, step = _as_sum(result, captured)
            if source is value:
                counters[value] = _Counter(item.item(), step)
    return counters


def _counted_trips(
    body: ir.Graph, counters: Mapping[ir.Value, _Counter], captured: Mapping[ir.Value, ir.Array]
) -> int:
    """At least how often the body runs if its condition is like `i + 1 < n`; otherwise 1."""
    test = _source(body.outputs[0]).producer
    if test and ir.is_a(test.op, ops.Less, ops.LessOrEqual):
        low, high = test.inputs
    elif test and ir.is_a(test.op, ops.Greater, ops.GreaterOrEqual):
        high, low = test.inputs
    else:
        return 1
    for count, end, direction in ((low, high, 1), (high, low, -1)):
        source, offset = _as_sum(count, captured)
        if source not in counters or (last := _number(end, captured)) is None:
            continue
        start, step = counters[source]
        smallest, largest = ir.value_range(count.dtype)
        if step * direction > 0 and smallest <= start + offset <= largest:
            return max((last - start - offset) // step, 1)
    return 1


def _as_sum(value: ir.Value, captured: Mapping[ir.Value, ir.Array]) -> tuple[ir.Value, int]:
    """`value` as another value plus a known integer, which may be 0."""
    value = _source(value)
    node = value.producer
    if node and ir.is_a(node.op, ops.Add, ops.Sub) and ir.is_integer(value.dtype):
        a, b = node.inputs
        is_sum = ir.is_a(node.op, ops.Add)
        if (number := _number(b, captured)) is not None:
            return _source(a), number if is_sum else -number
        if is_sum and (number := _number(a, captured)) is not None:
            return _source(b), number
    return value, 0


def nested_trips(body: ir.Graph, captures: Sequence[Any]) -> float:
    """How often the innermost loop in `body` is sure to repeat each time that `body` runs."""
    captured = _captured(body, captures)
    most: float = 1
    trips: float
    for node in ir.nodes_needed_for(body.outputs, body.nodes):
        if not isinstance(op := node.op, ops.If | ops.Loop | ops.Scan):
            continue
        passed = [captured.get(v) for v in node.inputs[len(node.inputs) - op.captures :]]
        if isinstance(op, ops.If):
            truth = _number(node.inputs[0], captured)
            inner, trips = op.then_branch if truth else op.else_branch, int(truth is not None)
        elif isinstance(op, ops.Loop):
            count, condition = node.input(0), node.input(1)
            limit = math.inf if count is None else _number(count, captured) or 0
            starts = condition is None or bool(_number(condition, captured))
            initial = [captured.get(v, v.known) for v in op.own(node.inputs[2:])]
            inner, trips = op.body, certain_trips(op.body, limit, starts, initial, passed)
        else:
            shape, axes = op.split(node.inputs)[1][0].shape, op.scan_input_axes or (0,)
            inner, trips = op.body, (shape and _evaluated(shape[axes[0]], captured)) or 0
        if trips:
            most = max(most, trips * nested_trips(inner, passed))
    return most


def _captured(body: ir.Graph, captures: Sequence[Any]) -> dict[ir.Value, ir.Array]:
    """The arrays that the inputs of `body` hold in every iteration."""
    pairs = zip(reversed(body.inputs), reversed(captures), strict=False)
    return {value: item for value, item in pairs if isinstance(item, np.ndarray)}


def _number(value: ir.Value, captured: Mapping[ir.Value, ir.Array]) -> int | None:
    """The one element of a value in a body, if constants and the captured arrays settle it."""
    array = captured.get(_source(value), value.known)
    if array is None:
        return _evaluated(only_entry(value), captured)
    return int(array.item()) if array.size == 1 else None


def _evaluated(size: symbolic.Size | None, captured: Mapping[ir.Value, ir.Array]) -> int | None:
    """A size in a body, if the shapes of the captured arrays settle it."""
    if isinstance(size, symbolic.Dim):
        shapes = (zip(v.shape or (), x.shape, strict=False) for v, x in captured.items())
        size = symbolic.substitute(size, symbolic.unify(chain.from_iterable(shapes)))
    return size if isinstance(size, int) else None


def _source(value: ir.Value) -> ir.Value:
    """`value` before any Identity nodes."""
    while value.producer is not None and ir.is_a(value.producer.op, ops.Identity):
        value = value.producer.inputs[0]
    return value
