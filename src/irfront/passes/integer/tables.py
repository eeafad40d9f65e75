"""Finds elementwise functions of one tensor, and evaluates them for each of its codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.accelerator.integer import Lookup
from irfront.passes.integer.fixed_point import FixedPoint, finest_step
from irfront.passes.integer.narrow_floats import is_narrow
from irfront.passes.matching import same_shape

_MOST_NODES = 32


@frozen
class UnaryFunction:
    """Elementwise nodes that compute a tensor from one other, `source`, and from scalars."""

    source: ir.Value
    nodes: Sequence[ir.Node]

    def __call__(self, x: ir.Array) -> ir.Array:
        """The result for any float64 array, without the rounding of narrower floats."""
        return self._evaluate(x, exactly=True)

    def table(self, x: FixedPoint) -> ir.Array:
        """What the nodes give for each code of `x`, which stands for `source`, from the lowest."""
        if not has_few_codes(x):
            raise NotApplicable("a table needs 8- or 16-bit codes with one scale")
        limits = np.iinfo(x.codes.dtype)
        reals = (np.arange(limits.min, limits.max + 1) - x.zero_point) * x.scale
        with np.errstate(over="ignore"):
            return self._evaluate(reals.astype(self.source.dtype), exactly=False)

    @np.errstate(all="ignore")
    def rounding_error(self, reach: float, limits: tuple[float, float]) -> float:
        """How far narrow floats take the result, clamped to `limits`, for inputs up to `reach`."""
        values = [self.source, *(node.outputs[0] for node in self.nodes)]
        if not any(is_narrow(value.dtype) for value in values):
            return 0.0
        # Several points lie between any two neighbors in float16.
        points = np.outer([-reach, reach], np.geomspace(2.0**-20, 1, 2**17))
        rounded = self._evaluate(points.astype(self.source.dtype), exactly=False).astype(float)
        error = float(np.abs(rounded.clip(*limits) - self(points).clip(*limits)).max())
        if not np.isfinite(error):
            raise NotApplicable("its function is not finite for every input")
        return 1.25 * error  # A margin for between the points.

    def _evaluate(self, x: ir.Array, *, exactly: bool) -> ir.Array:
        arrays: dict[ir.Slot, Any] = {self.source: x}

        def read(value: ir.Value) -> ir.Array:
            array = np.asarray(arrays.get(value, value.known))
            array = array if value in arrays else array.squeeze()
            return array.astype(ir.FLOAT64) if exactly and array.dtype in ir.FLOATS else array

        result = x
        with np.errstate(all="ignore"):
            for node in self.nodes:
                operands, y = [v and read(v) for v in node.inputs], node.outputs[0]
                if exactly and ir.is_a(node.op, ops.Cast) and y.dtype in ir.FLOATS:
                    result = arrays[y] = read(node.inputs[0]).astype(ir.FLOAT64)
                else:
                    result = arrays[y] = ir.call_kernel(node.op, operands, outputs=1)[0]
        return np.broadcast_to(result, x.shape)


def unary_function(value: ir.Value) -> UnaryFunction:
    """The longest function of one float tensor that gives `value`. It may have no nodes."""
    nodes: dict[ir.Node, None] = {}

    def visit(value: ir.Value, depth: int) -> None:
        node = value.producer
        if node and node not in nodes and depth <= _MOST_NODES and _is_elementwise(value):
            for operand in _tensors(node):
                visit(operand, depth + 1)
            nodes[node] = None

    visit(value, 0)
    longest, needed, taken = UnaryFunction(value, ()), {value}, list[ir.Node]()
    for node in reversed(nodes):
        if node.outputs[0] in needed:
            needed = needed - {node.outputs[0]} | set(_tensors(node))
            taken.insert(0, node)
            source = next(iter(needed), value)
            if len(needed) == 1 and source.dtype in ir.FLOATS and _keeps_shape(source, taken):
                longest = UnaryFunction(source, tuple(taken))
    return longest


def has_few_codes(x: FixedPoint) -> bool:
    """Whether a table can have an entry for each number that `x` may hold."""
    return not x.error and x.codes.dtype.itemsize <= 2 and x.is_per_tensor


def fine_lookup(x: FixedPoint, table: ir.Array) -> FixedPoint:
    """The entries of a float table in int32, for a result that is not quantized right away."""
    reals = table.astype(ir.FLOAT64)
    if not np.isfinite(reals).all():
        raise NotApplicable("its function is not finite for every code")
    step = finest_step(np.abs(reals).max())
    codes = np.rint(reals / step).astype(ir.INT32)
    return FixedPoint(x.codes.apply(Lookup(codes)), step, 0, np.abs(codes).max(), step)


def _tensors(node: ir.Node) -> list[ir.Value]:
    """The operands that are not constant scalars."""
    return [v for v in filter(None, node.inputs) if v.known is None or v.known.size != 1]


def _keeps_shape(source: ir.Value, nodes: Sequence[ir.Node]) -> bool:
    # Where the rank is unknown, any constant but a scalar may add axes by broadcasting.
    return same_shape(source, nodes[-1].outputs[0]) or all(
        operand is source or operand.producer in nodes or operand.shape == ()
        for node in nodes
        for operand in filter(None, node.inputs)
    )


def _is_elementwise(value: ir.Value) -> bool:
    node = value.producer
    if node is None or len(node.outputs) > 1:
        return False
    return ir.Trait.ELEMENTWISE in node.op.traits and node.is_pure
