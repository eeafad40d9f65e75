"""The bases of operators that treat each element on its own."""

from collections.abc import Set
from typing import ClassVar

import numpy as np
from attrs import frozen

from irfront.ir.dtypes import FLOATS, NUMBERS, Array, DType
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.traits import Family, Trait
from irfront.ir.types import TensorType, Type
from irfront.ops.type_rules.checks import broadcast_shapes, require_dtype, same_dtype


@frozen
class Elementwise(Op):
    """An op whose output element depends only on the input elements at its position.

    A kernel that asks for the keyword `out` may be handed an array of the output's type to write
    to, even one of its inputs. It need not use it.
    """

    traits = Trait.ELEMENTWISE
    family = Family.ELEMENTWISE

    dtypes: ClassVar[Set[DType]] = FLOATS
    """The element types that it takes."""


@frozen
class Unary(Elementwise):
    """A function of one tensor that keeps its type. Subclasses set `ufunc` or define `compute`."""

    ufunc: ClassVar[np.ufunc]

    def infer(self, x: Value) -> Type:
        require_dtype(x, self.dtypes)
        return x.type

    def compute(self, x: Array, *, out: Array | None = None) -> Array:
        result: Array = self.ufunc(x, out=out)
        return result


@frozen
class Binary(Elementwise):
    """A function of two tensors with one element type, which broadcast against each other."""

    dtypes: ClassVar[Set[DType]] = NUMBERS
    ufunc: ClassVar[np.ufunc]

    def infer(self, a: Value, b: Value) -> Type:
        require_dtype(a, self.dtypes)
        return a.type if a.type is b.type else broadcast_type(same_dtype(a, b), a, b)

    def compute(self, a: Array, b: Array, *, out: Array | None = None) -> Array:
        result: Array = self.ufunc(a, b, out=out)
        return result


def broadcast_type(dtype: DType, *values: Value) -> Type:
    """The type of a tensor of `dtype` with the shape that `values` broadcast to."""
    shape = broadcast_shapes(*[value.shape for value in values])
    first = values[0]
    return first.type if first.shape is shape and first.dtype == dtype else TensorType(dtype, shape)


def room_for(x: Array, out: Array | None) -> Array | None:
    """`out`, if it can hold a result like `x`, which a kernel may have widened."""
    return out if out is not None and out.dtype == x.dtype else None
