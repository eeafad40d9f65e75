"""Bases that operators of several families share."""

from collections.abc import Sequence, Set
from typing import Any, ClassVar

import numpy as np
from attrs import evolve, frozen

from irfront.errors import Error
from irfront.ir.dtypes import FLOATS, NUMBERS, Array, DType
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.propagation.contents import contents_of
from irfront.ir.traits import Family, Trait
from irfront.ir.types import TensorType, Type
from irfront.ops.type_rules.checks import (
    broadcast_shapes,
    normal_axis,
    require_dtype,
    require_possible_axis,
    same_dtype,
)


@frozen
class AlongAxis(Op):
    """An op whose `axis` counts the axes of its first input. Subclasses redeclare its default."""

    axis: int

    def canonical(self, *inputs: Any) -> Op:
        x: Value = inputs[0]
        if x.shape is None:
            require_possible_axis(self.axis)
            return self
        if 0 <= self.axis < len(x.shape):
            return self
        return evolve(self, axis=normal_axis(self.axis, len(x.shape)))


@frozen
class Movement(Op):
    """An op that only copies elements of its first input, so its kernel can move contents too."""

    traits = Trait.MOVEMENT
    family = Family.MOVEMENT

    def track(self, x: Value, *operands: Value | None, outputs: int = 1) -> Any:
        return moved_contents(self, contents_of(x), *operands)

    def copied_inputs(self, node: Node) -> Sequence[int]:
        return (0,)


def moved_contents(op: Op, *arguments: Array | Value | None) -> Any:
    """What the kernel makes of `arguments`: contents, and operands that have to be known."""
    operands = [argument for argument in arguments if isinstance(argument, Value)]
    if arguments[0] is None or any(operand.known is None for operand in operands):
        return None
    try:
        return op.compute(*(a.known if isinstance(a, Value) else a for a in arguments))
    except Error:
        return None  # If the node ever runs, it says why it cannot.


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
