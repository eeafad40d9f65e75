"""Finds the input numbers at which a graph changes behavior, so that feeds can aim at them."""

from collections.abc import Iterable, Iterator

import ml_dtypes
import numpy as np

from irfront import ir, ops

_MAX_PER_CONSTANT = 8
_LARGEST = 1e15
"""A larger bound just means "unbounded", and its square would overflow."""
_HALVES = (0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 4.5, -4.5)


def thresholds(graphs: Iterable[ir.Graph]) -> list[float]:
    """The input numbers that put a node such as Clip or Less exactly at its threshold."""
    found = (x for graph in graphs for node in graph.walk() for x in _limits(node))
    return [x for x in dict.fromkeys(found) if x == 0 or 1 / _LARGEST <= abs(x) <= _LARGEST]


def ties(graphs: Iterable[ir.Graph]) -> list[float]:
    """The input numbers at which a quantizer or a rounding operator hits a tie or saturates.

    Only the first few are returned, since feeds cannot aim at nodes deep inside a network.
    """
    found = (x for graph in graphs for node in graph.walk() for x in _ties(node))
    return [x for x in dict.fromkeys(found) if abs(x) <= _LARGEST][:128]


def scalar_of(value: ir.Value | None) -> float | None:
    """The number in a constant with one element."""
    numbers = _numbers(value)
    return numbers[0] if len(numbers) == 1 else None


def _limits(node: ir.Node) -> Iterator[float]:
    variables = [v for v in node.inputs if v and v.known is None and v.contents is None]
    bounds = list(node.op.discontinuities())
    if ir.Trait.COMPARISON in node.op.traits:
        bounds += [number for value in node.inputs for number in _numbers(value)]
    if variables and bounds:
        yield from _traced_back(variables[0], bounds)


def _ties(node: ir.Node) -> Iterator[float]:
    if ir.Trait.ROUNDING in node.op.traits:
        yield from _traced_back(node.inputs[0], [*_HALVES, 1, -1, 2, -3, 2**23 + 1, 3e9, -3e9])
    elif ir.is_a(node.op, ops.QuantizeLinear) and ir.is_integer(dtype := node.outputs[0].dtype):
        span = 2.0 ** ml_dtypes.iinfo(dtype).bits
        ends = (span / 2 - 0.5, -span / 2 - 0.5, span - 0.5, 1.25 * span, -1.25 * span)
        for scale in map(np.float32, filter(None, _numbers(node.inputs[1]))):
            with np.errstate(all="ignore"):
                points = [(k, np.float32(k) * scale) for k in (*_HALVES, *ends)]
                # Keep only ties that are exact both by division and by the reciprocal.
                exact = [float(x) for k, x in points if x / scale == k == x * (1 / scale)]
            yield from _traced_back(node.inputs[0], [*exact, *(float(x) for _, x in points[-2:])])


def _traced_back(value: ir.Value, points: list[float]) -> list[float]:
    """Undo the scaling and shifting before `value`: the inputs that make it equal `points`."""
    while (node := value.producer) is not None and node.inputs and node.inputs[0] is not None:
        op, constant = node.op, scalar_of(node.input(1))
        if ir.is_a(op, ops.Add, ops.Mul) and constant is None:
            value, constant = node.inputs[1], scalar_of(node.inputs[0])
        else:
            value = node.inputs[0]
        if ir.is_a(op, ops.Add, ops.Sub) and constant is not None:
            points = [x - constant if ir.is_a(op, ops.Add) else x + constant for x in points]
        elif ir.is_a(op, ops.Mul, ops.Div) and constant:
            points = [x / constant if ir.is_a(op, ops.Mul) else x * constant for x in points]
        elif not ir.is_a(op, ops.Cast) and ir.Trait.RESHAPE not in node.op.traits:
            break
    return points


def _numbers(value: ir.Value | None) -> list[float]:
    """The first few distinct elements of a numeric constant."""
    if value is None or not isinstance(value.type, ir.TensorType) or value.dtype not in ir.NUMBERS:
        return []
    if value.known is None:
        is_vector = value.data is not None and value.data.size <= 4096
        elements = value.data.peek() if value.data is not None and is_vector else np.zeros(0)
    else:
        elements = value.known
    return list(dict.fromkeys(elements.astype(float).flat[:64].tolist()))[:_MAX_PER_CONSTANT]
