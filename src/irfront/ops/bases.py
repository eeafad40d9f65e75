"""Bases that operators of several families share."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve, frozen

from irfront.errors import Error
from irfront.ir.dtypes import Array
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.propagation.contents import contents_of
from irfront.ir.traits import Family, Trait
from irfront.ops.type_rules.checks import normal_axis, require_possible_axis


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
