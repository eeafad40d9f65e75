"""Operators that turn the sizes of a tensor into data."""

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic

__all__ = ["Shape", "Size"]


@frozen
class Shape(ir.Op):
    """The sizes of the axes from `start` up to `end`."""

    traits = ir.Trait.MOVEMENT
    input_roles = {"x": ir.InputRole.SHAPE}
    family = ir.Family.MOVEMENT

    start: int = 0
    end: int | None = None

    def canonical(self, x: ir.Value) -> ir.Op:
        if x.shape is None:
            return self
        start, end, _ = slice(self.start, self.end).indices(len(x.shape))
        return Shape(start, None if end == len(x.shape) else end)

    def infer(self, x: ir.Value) -> ir.TensorType:
        if x.shape is None:
            return ir.TensorType(ir.INT64, (symbolic.fresh("rank"),))
        return ir.TensorType(ir.INT64, (len(x.shape[self.start : self.end]),))

    def track(self, x: ir.Value) -> ir.Array:
        return ir.as_contents(x.dims[self.start : self.end])

    def compute(self, x: ir.Array) -> ir.Array:
        return np.array(x.shape[self.start : self.end], ir.INT64)


@frozen
class Size(ir.Op):
    """The number of elements."""

    traits = ir.Trait.MOVEMENT
    input_roles = {"x": ir.InputRole.SHAPE}
    family = ir.Family.MOVEMENT

    def infer(self, x: ir.Value) -> ir.TensorType:
        _ = x.dtype  # Raises unless `x` is a tensor.
        return ir.TensorType(ir.INT64, ())

    def track(self, x: ir.Value) -> ir.Array | None:
        return None if x.shape is None else ir.as_contents([symbolic.product(x.shape)]).reshape(())

    def compute(self, x: ir.Array) -> ir.Array:
        return np.array(x.size, ir.INT64)

    def formula(self, x: ir.Term) -> ir.Term:
        if symbolic.is_static(x.value.shape):
            return x.size(symbolic.product(x.shape))
        return x.shape_term().reduce(ops.ReduceProd, [0])
