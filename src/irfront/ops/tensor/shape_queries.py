"""Operators that turn the sizes of a tensor into data."""

import numpy as np
from attrs import frozen

from irfront import ops
from irfront.ir.dtypes import INT64, Array
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.propagation.contents import as_contents
from irfront.ir.term import Term
from irfront.ir.traits import Family, InputRole, Trait
from irfront.ir.types import TensorType
from irfront.symbolic.dims import is_static, product
from irfront.symbolic.facts import fresh

__all__ = ["Shape", "Size"]


@frozen
class Shape(Op):
    """The sizes of the axes from `start` up to `end`."""

    traits = Trait.MOVEMENT
    input_roles = {"x": InputRole.SHAPE}
    family = Family.MOVEMENT

    start: int = 0
    end: int | None = None

    def canonical(self, x: Value) -> Op:
        if x.shape is None:
            return self
        start, end, _ = slice(self.start, self.end).indices(len(x.shape))
        return Shape(start, None if end == len(x.shape) else end)

    def infer(self, x: Value) -> TensorType:
        if x.shape is None:
            return TensorType(INT64, (fresh("rank"),))
        return TensorType(INT64, (len(x.shape[self.start : self.end]),))

    def track(self, x: Value) -> Array:
        return as_contents(x.dims[self.start : self.end])

    def compute(self, x: Array) -> Array:
        return np.array(x.shape[self.start : self.end], INT64)


@frozen
class Size(Op):
    """The number of elements."""

    traits = Trait.MOVEMENT
    input_roles = {"x": InputRole.SHAPE}
    family = Family.MOVEMENT

    def infer(self, x: Value) -> TensorType:
        _ = x.dtype  # Raises unless `x` is a tensor.
        return TensorType(INT64, ())

    def track(self, x: Value) -> Array | None:
        return None if x.shape is None else as_contents([product(x.shape)]).reshape(())

    def compute(self, x: Array) -> Array:
        return np.array(x.size, INT64)

    def formula(self, x: Term) -> Term:
        if is_static(x.value.shape):
            return x.size(product(x.shape))
        return x.shape_term().reduce(ops.ReduceProd, [0])
