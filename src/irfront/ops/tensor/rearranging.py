"""Operators that move or clear elements by a fixed pattern."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from irfront import ops
from irfront.errors import Error
from irfront.ir.dtypes import BOOL, INT64, STRING, Array
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.traits import Family, InputRole, Trait
from irfront.ir.types import TensorType
from irfront.ops.terms.idioms import diagonals, positions_along
from irfront.ops.type_rules.checks import (
    require_dtype,
    require_min_rank,
    require_rank,
    require_shape,
    require_single,
)
from irfront.ops.type_rules.operands import new_tensor
from irfront.symbolic.facts import require_divisible

__all__ = ["DepthToSpace", "ReverseSequence", "SpaceToDepth", "Trilu"]


@frozen
class _Blocks(Op):
    """In mode "DCR" the channel varies faster than the place in the block; in "CRD", slower."""

    traits = Trait.MOVEMENT
    family = Family.MOVEMENT

    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

    def _image_shape(self, x: Value) -> tuple[Any, ...]:
        if not 0 < self.blocksize < 2**16:
            raise Error(f"blocksize must be from 1 to 65535, not {self.blocksize}")
        return require_rank(x, 4)

    def copied_inputs(self, node: Node) -> Sequence[int]:
        return (0,)


@frozen
class DepthToSpace(_Blocks):
    """Spreads channels over square blocks of pixels."""

    def infer(self, x: Value) -> TensorType:
        batch, channels, height, width = self._image_shape(x)
        side, area = self.blocksize, self.blocksize**2
        require_divisible(channels, area, f"{channels} channels do not fill blocks of {area}")
        return new_tensor(x.dtype, (batch, channels // area, height * side, width * side))

    def formula(self, x: Term) -> Term:
        batch, channels, height, width = x.shape
        side, depth = self.blocksize, channels // self.blocksize**2
        if self.mode == "DCR":
            pixels = x.reshape([batch, side, side, depth, height, width]).transpose(
                0, 3, 4, 1, 5, 2
            )
        else:
            pixels = x.reshape([batch, depth, side, side, height, width]).transpose(
                0, 1, 4, 2, 5, 3
            )
        return pixels.reshape([batch, depth, height * side, width * side])


@frozen
class SpaceToDepth(_Blocks):
    """Stacks square blocks of pixels as channels."""

    def infer(self, x: Value) -> TensorType:
        batch, channels, height, width = self._image_shape(x)
        side = self.blocksize
        for size in (height, width):
            require_divisible(size, side, f"a size of {size} does not split into blocks of {side}")
        return new_tensor(x.dtype, (batch, channels * side**2, height // side, width // side))

    def formula(self, x: Term) -> Term:
        batch, channels, height, width = x.shape
        side = self.blocksize
        rows, columns = height // side, width // side
        order = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        blocks = x.reshape([batch, channels, rows, side, columns, side]).transpose(*order)
        return blocks.reshape([batch, channels * side**2, rows, columns])


@frozen
class Trilu(Op):
    """The triangle of each matrix from the diagonal `k` up, or down; the rest is zero."""

    traits = Trait.MOVEMENT
    input_roles = {"k": InputRole.COUNT}
    family = Family.MOVEMENT

    upper: bool = True

    def infer(self, x: Value, k: Value | None = None) -> TensorType:
        if k is not None:
            require_dtype(k, {INT64})
            require_single(k)
        return TensorType(x.dtype, require_min_rank(x, 2))

    def formula(self, x: Term, k: Term | None = None) -> Term:
        edge = x.size(0) if k is None else k.reshape(())
        cleared = diagonals(x) < edge if self.upper else edge < diagonals(x)
        if x.dtype == BOOL:
            return x & ~cleared
        return cleared.where(x.constant("" if x.dtype == STRING else 0), x)


@frozen
class ReverseSequence(Op):
    """Reverses the first `sequence_lens[i]` time steps of batch item `i`."""

    traits = Trait.MOVEMENT
    family = Family.MOVEMENT

    batch_axis: Literal[0, 1] = 1
    time_axis: Literal[0, 1] = 0

    def infer(self, x: Value, sequence_lens: Value) -> TensorType:
        if self.batch_axis == self.time_axis:
            raise Error("batch_axis and time_axis must differ")
        require_dtype(sequence_lens, {INT64})
        if (shape := require_min_rank(x, 2)) is not None:
            require_shape(sequence_lens, (shape[self.batch_axis],))
        return TensorType(x.dtype, shape)

    def compute(self, x: Array, sequence_lens: Array) -> Array:
        items = x.swapaxes(0, self.batch_axis)
        batch, steps = items.shape[:2]
        if ((sequence_lens < 0) | (sequence_lens > steps)).any():
            raise Error(f"each length must be from 0 to {steps}, not {sequence_lens.tolist()}")
        times, lengths = np.arange(steps), sequence_lens[:, None]
        sources = np.where(times < lengths, lengths - 1 - times, times)
        result: Array = items[np.arange(batch)[:, None], sources]
        return result.swapaxes(0, self.batch_axis)

    def formula(self, x: Term, sequence_lens: Term) -> Term:
        times = positions_along(x, self.time_axis)
        lengths = sequence_lens.unsqueeze(self.time_axis, *range(2, x.rank))
        sources = (times < lengths).where(lengths - 1 - times, times)
        return x.apply(ops.GatherElements(self.time_axis), sources.expand(x.shape))
