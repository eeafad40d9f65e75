"""Bases that operators of several families share."""

from collections.abc import Sequence, Set
from typing import Any, ClassVar

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.type_rules.checks import (
    broadcast_shapes,
    normal_axis,
    require_dtype,
    require_possible_axis,
    same_dtype,
)


@frozen
class AlongAxis(ir.Op):
    """An op whose `axis` counts the axes of its first input. Subclasses redeclare its default."""

    axis: int

    def canonical(self, *inputs: Any) -> ir.Op:
        x: ir.Value = inputs[0]
        if x.shape is None:
            require_possible_axis(self.axis)
            return self
        if 0 <= self.axis < len(x.shape):
            return self
        return evolve(self, axis=normal_axis(self.axis, len(x.shape)))

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        return evolve(self, axis=perm.index(self.axis)), operands


@frozen
class Movement(ir.Op):
    """An op that only copies elements of its first input, so its kernel can move contents too."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    def track(self, x: ir.Value, *operands: ir.Value | None, outputs: int = 1) -> Any:
        return moved_contents(self, ir.contents_of(x), *operands)

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


def has_static_operands(node: ir.Node) -> bool:
    """Whether the inputs after the first have constant shapes."""
    return all(symbolic.is_static(value.shape) for value in node.inputs[1:] if value)


def moved_contents(op: ir.Op, *arguments: ir.Array | ir.Value | None) -> Any:
    """What the kernel makes of `arguments`: contents, and operands that have to be known."""
    operands = [argument for argument in arguments if isinstance(argument, ir.Value)]
    if arguments[0] is None or any(operand.known is None for operand in operands):
        return None
    try:
        return op.compute(*(a.known if isinstance(a, ir.Value) else a for a in arguments))
    except Error:
        return None  # If the node ever runs, it says why it cannot.


@frozen
class Elementwise(ir.Op):
    """An op whose output element depends only on the input elements at its position.

    A kernel that asks for the keyword `out` may be handed an array of the output's type to write
    to, even one of its inputs. It need not use it.
    """

    traits = ir.Trait.ELEMENTWISE
    family = ir.Family.ELEMENTWISE

    dtypes: ClassVar[Set[ir.DType]] = ir.FLOATS
    """The element types that it takes."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # The kernels of Unary and Binary call a ufunc. Without one, the formula is the kernel.
        has_only_formula = "formula" in vars(cls) and not hasattr(cls, "ufunc")
        if has_only_formula and cls.compute in (Unary.compute, Binary.compute):
            cls.compute = ir.Op.compute  # type: ignore[method-assign]
        super().__init_subclass__(**kwargs)


@frozen
class Unary(Elementwise):
    """A function of one tensor that keeps its type. It needs `ufunc`, `compute` or `formula`."""

    ufunc: ClassVar[np.ufunc]

    def infer(self, x: ir.Value) -> ir.Type:
        require_dtype(x, self.dtypes)
        return x.type

    def compute(self, x: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        result: ir.Array = self.ufunc(x, out=out)
        return result


@frozen
class Binary(Elementwise):
    """A function of two tensors with one element type, which broadcast against each other."""

    dtypes: ClassVar[Set[ir.DType]] = ir.NUMBERS
    ufunc: ClassVar[np.ufunc]

    def infer(self, a: ir.Value, b: ir.Value) -> ir.Type:
        require_dtype(a, self.dtypes)
        return a.type if a.type is b.type else broadcast_type(same_dtype(a, b), a, b)

    def compute(self, a: ir.Array, b: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        result: ir.Array = self.ufunc(a, b, out=out)
        return result


def broadcast_type(dtype: ir.DType, *values: ir.Value) -> ir.Type:
    """The type of a tensor of `dtype` with the shape that `values` broadcast to."""
    shape = broadcast_shapes(*[value.shape for value in values])
    first = values[0]
    return (
        first.type if first.shape is shape and first.dtype == dtype else ir.TensorType(dtype, shape)
    )


def room_for(x: ir.Array, out: ir.Array | None) -> ir.Array | None:
    """`out`, if it can hold a result like `x`, which a kernel may have widened."""
    return out if out is not None and out.dtype == x.dtype else None
