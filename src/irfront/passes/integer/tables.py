"""Finds elementwise functions of one tensor, and evaluates them for each of its codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irfront import ir
from irfront.errors import NotApplicable
from irfront.ops.accelerator.integer import Lookup
from irfront.passes.integer.fixed_point import FixedPoint, finest_step
from irfront.passes.matching import same_shape

_MOST_NODES = 32


def unary_function(value: ir.Value) -> tuple[ir.Value, list[ir.Node]] | None:
    """The one tensor from which elementwise nodes and scalars compute `value`, and those nodes."""
    nodes: dict[ir.Node, None] = {}
    sources: set[ir.Value] = set()

    def visit(value: ir.Value | None, depth: int) -> None:
        if value is None or (value.known is not None and value.known.size == 1):
            return
        node = value.producer
        if node is None or depth > _MOST_NODES or not _is_elementwise(value):
            sources.add(value)
        elif node not in nodes:
            for operand in node.inputs:
                visit(operand, depth + 1)
            nodes[node] = None

    visit(value, 0)
    if len(sources) != 1 or not nodes:
        return None
    (source,) = sources
    # Where the rank is unknown, any constant but a scalar may add axes by broadcasting.
    keeps_shape = same_shape(source, value) or all(
        operand is source or operand.producer in nodes or operand.shape == ()
        for node in nodes
        for operand in filter(None, node.inputs)
    )
    return (source, list(nodes)) if keeps_shape else None


def tabulate(x: FixedPoint, source: ir.Value, nodes: Sequence[ir.Node]) -> ir.Array:
    """What `nodes` give for each code of `x`, which stands for `source`, from the lowest."""
    if x.error or x.codes.dtype.itemsize > 2 or not x.is_per_tensor:
        raise NotApplicable("a table needs 8- or 16-bit codes with one scale")
    limits = np.iinfo(x.codes.dtype)
    reals = (np.arange(limits.min, limits.max + 1) - x.zero_point) * x.scale
    with np.errstate(all="ignore"):
        arrays: dict[ir.Slot, Any] = {source: reals.astype(source.dtype)}
        for node in nodes:
            operands = [v and np.asarray(arrays.get(v, v.known)).squeeze() for v in node.inputs]
            result = arrays[node.outputs[0]] = ir.call_kernel(node.op, operands, outputs=1)[0]
    return np.broadcast_to(result, reals.shape)


def fine_lookup(x: FixedPoint, source: ir.Value, nodes: Sequence[ir.Node]) -> FixedPoint:
    """The function from an int32 table, for a result that is not quantized right away."""
    reals = tabulate(x, source, nodes).astype(ir.FLOAT64)
    if not np.isfinite(reals).all():
        raise NotApplicable("its function is not finite for every code")
    step = finest_step(np.abs(reals).max())
    table = np.rint(reals / step).astype(ir.INT32)
    return FixedPoint(x.codes.apply(Lookup(table)), step, 0, np.abs(table).max(), step)


def _is_elementwise(value: ir.Value) -> bool:
    node = value.producer
    if node is None or len(node.outputs) > 1:
        return False
    return ir.Trait.ELEMENTWISE in node.op.traits and node.is_pure
