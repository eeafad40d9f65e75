"""Bases that operators of several families share."""

from typing import Any

from attrs import evolve, frozen

from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ops.checks import normal_axis, require_possible_axis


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
