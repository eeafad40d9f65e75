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
    return _stays_true(body.outputs[0], body, captured)


def _stays_true(value: ir.Value, body: ir.Graph, captured: Mapping[ir.Value, ir.Array]) -> bool:
    going = _source(value)
    return going is body.inputs[1] or bool(_number(going, captured))


def certain_trips(
    body: ir.Graph, limit: float, starts: bool, initial: Sequence[Any], captures: Sequence[Any]
) -> float:
    """How often the body of a Loop is sure to run. An operand is `None` if it is not known."""
    if not starts or limit <= 0:
        return 0
    captured = _captured(body, captures)
    counters = _counters(body, initial, captured)
    joined: dict[ir.Value, float] = {}

    def trips(condition: ir.Value) -> float:
        if _stays_true(condition, body, captured):
            return math.inf
        return joined.get(_source(condition)) or _counted_trips(condition, counters, captured)

    for node in body.nodes:
        if ir.is_a(node.op, ops.And, ops.Or):
            decides = min if ir.is_a(node.op, ops.And) else max
            joined[node.outputs[0]] = decides(map(trips, node.inputs))
    return min(limit, trips(body.outputs[0]))


class _Counter(NamedTuple):
    """A number of this type that begins at `start`, and to which each iteration adds `step`."""

    start: Any
    step: Any
    dtype: ir.DType


def _counters(
    body: ir.Graph, initial: Sequence[Any], captured: Mapping[ir.Value, ir.Array]
) -> dict[ir.Value, _Counter]:
    """The iteration number, and the carried numbers that each iteration changes by a constant."""
    counters = {body.inputs[0]: _Counter(0, 1, ir.INT64)}
    for value, result, item in zip(body.inputs[2:], body.outputs[1:], initial, strict=False):
        if isinstance(item, np.ndarray) and item.size == 1:
            source, step = _as_sum(result, captured)
            if source is value and (item.dtype in ir.INTEGERS or item.dtype in ir.FLOATS):
                counters[value] = _Counter(item.item(), step, item.dtype)
    return counters


def _counted_trips(
    condition: ir.Value,
    counters: Mapping[ir.Value, _Counter],
    captured: Mapping[ir.Value, ir.Array],
) -> float:
    """At least how often a body runs whose `condition` is like `i + 1 < n`; otherwise 1."""
    test, is_negated = _source(condition).producer, False
    if test and ir.is_a(test.op, ops.Not):
        test, is_negated = _source(test.inputs[0]).producer, True
    if test is None:
        return 1
    if ir.is_a(test.op, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual):
        side = 1 if ir.is_a(test.op, ops.Less, ops.LessOrEqual) != is_negated else -1
    elif ir.is_a(test.op, ops.Equal) and is_negated:
        side = 0
    else:
        return 1
    for (count, end), direction in ((test.inputs, side), (test.inputs[::-1], -side)):
        counter, last = _as_counter(count, counters, captured), _number(end, captured)
        if counter and last is not None:
            return _trips_to(last, counter, direction, count.dtype)
    return 1


def _as_counter(
    value: ir.Value, counters: Mapping[ir.Value, _Counter], captured: Mapping[ir.Value, ir.Array]
) -> _Counter | None:
    """`value` as a counter, which may have been cast if it is an integer that the type holds."""
    node = _source(value).producer
    before = node.inputs[0] if node and ir.is_a(node.op, ops.Cast) else value
    source, offset = _as_sum(before, captured)
    if source not in counters or not (value.dtype in ir.INTEGERS or value.dtype in ir.FLOATS):
        return None
    start, step, dtype = counters[source]
    if dtype in ir.FLOATS:
        first = _rounded(start + offset, dtype)
        return _Counter(first, step, dtype) if offset in (0, step) and before is value else None
    ranges = map(ir.value_range, (dtype, value.dtype))
    fits = all(low <= start + offset <= high for low, high in ranges)
    return _Counter(start + offset, step, dtype) if fits else None


def _trips_to(last: Any, counter: _Counter, direction: int, compared_as: ir.DType) -> float:
    """At least how long a counter stays below `last` (direction 1), above it (-1) or off it (0)."""
    start, step, dtype = counter
    if direction == 0 and dtype == compared_as and dtype in ir.INTEGERS:
        # It may pass `last`, wrap around, and meet it later or never.
        modulus = 256**dtype.itemsize
        common = math.gcd(step, modulus)
        if (last - start) % common:
            return math.inf
        period = modulus // common
        return int((last - start) // common * pow(step // common, -1, period) % period) + 1
    direction = direction or (1 if start < last else -1)
    if not (math.isfinite(start + step) and (last - start) * direction > 0):
        return 1
    if compared_as in ir.FLOATS:  # Rounding may take the count to `last` from anywhere above this.
        last = _before(last, direction, compared_as)
    if dtype in ir.FLOATS:
        # No float gets past one at which a step rounds to nothing. A tie does so at every other.
        for stall in (last, _before(last, direction, dtype)):
            gain = _rounded(stall + step, dtype) - stall
            if gain * direction <= 0 <= (stall - start) * direction:
                return math.inf
        step *= 2  # Rounding at most doubles a step.
    if step == 0:
        return math.inf
    lows, highs = zip(ir.value_range(dtype), ir.value_range(compared_as), strict=True)
    end = last if step * direction > 0 else -direction * math.inf
    trips = (min(max(end, *lows), *highs) - start) // step  # An integer may wrap around.
    return int(trips) if 1 <= trips < math.inf else 1


def _before(number: float, direction: int, dtype: ir.DType) -> float:
    """The float that a count in this direction meets just before `number`."""
    return float(np.nextafter(*np.array([number, -direction * math.inf], dtype)))


def _rounded(number: float, dtype: ir.DType) -> float:
    with np.errstate(over="ignore"):
        return float(np.array(number, dtype))


def _as_sum(value: ir.Value, captured: Mapping[ir.Value, ir.Array]) -> tuple[ir.Value, Any]:
    """`value` as another value plus a known number, which may be 0."""
    value = _source(value)
    node = value.producer
    if node and ir.is_a(node.op, ops.Add, ops.Sub):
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


def _number(value: ir.Value, captured: Mapping[ir.Value, ir.Array]) -> Any:
    """The one element of a value in a body, if constants and the captured arrays settle it."""
    array = captured.get(_source(value), value.known)
    if array is None:
        return _evaluated(only_entry(value), captured)
    return array.item() if array.size == 1 else None


def _evaluated(size: symbolic.Size | None, captured: Mapping[ir.Value, ir.Array]) -> int | None:
    """A size in a body, if the shapes of the captured arrays settle it."""
    if isinstance(size, symbolic.Dim):
        shapes = (zip(v.shape or (), x.shape, strict=False) for v, x in captured.items())
        size = symbolic.substitute(size, symbolic.unify(chain.from_iterable(shapes)))
    return size if isinstance(size, int) else None


def _source(value: ir.Value) -> ir.Value:
    """`value` before any Identity nodes, and Casts to the type that it has."""
    while (node := value.producer) and ir.is_a(node.op, ops.Identity, ops.Cast):
        if ir.is_a(node.op, ops.Cast) and node.inputs[0].dtype != value.dtype:
            break
        value = node.inputs[0]
    return value
