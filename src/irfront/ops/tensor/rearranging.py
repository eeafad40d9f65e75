"""Operators that move or clear elements by a fixed pattern."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.terms.idioms import diagonals, positions_along
from irfront.ops.type_rules.checks import (
    require_dtype,
    require_min_rank,
    require_rank,
    require_shape,
    require_single,
)
from irfront.ops.type_rules.operands import new_tensor

__all__ = ["DepthToSpace", "ReverseSequence", "SpaceToDepth", "Trilu"]


@frozen
class _Blocks(ir.Op):
    """In mode "DCR" the channel varies faster than the place in the block; in "CRD", slower."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

    def _image_shape(self, x: ir.Value) -> tuple[Any, ...]:
        if not 0 < self.blocksize < 2**16:
            raise Error(f"blocksize must be from 1 to 65535, not {self.blocksize}")
        return require_rank(x, 4)

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen
class DepthToSpace(_Blocks):
    """Spreads channels over square blocks of pixels."""

    def infer(self, x: ir.Value) -> ir.TensorType:
        batch, channels, height, width = self._image_shape(x)
        side, area = self.blocksize, self.blocksize**2
        symbolic.require_divisible(
            channels, area, f"{channels} channels do not fill blocks of {area}"
        )
        return new_tensor(x.dtype, (batch, channels // area, height * side, width * side))

    def formula(self, x: ir.Term) -> ir.Term:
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

    def infer(self, x: ir.Value) -> ir.TensorType:
        batch, channels, height, width = self._image_shape(x)
        side = self.blocksize
        for size in (height, width):
            symbolic.require_divisible(
                size, side, f"a size of {size} does not split into blocks of {side}"
            )
        return new_tensor(x.dtype, (batch, channels * side**2, height // side, width // side))

    def formula(self, x: ir.Term) -> ir.Term:
        batch, channels, height, width = x.shape
        side = self.blocksize
        rows, columns = height // side, width // side
        order = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        blocks = x.reshape([batch, channels, rows, side, columns, side]).transpose(*order)
        return blocks.reshape([batch, channels * side**2, rows, columns])


@frozen
class Trilu(ir.Op):
    """The triangle of each matrix from the diagonal `k` up, or down; the rest is zero."""

    traits = ir.Trait.MOVEMENT
    input_roles = {"k": ir.InputRole.COUNT}
    family = ir.Family.MOVEMENT

    upper: bool = True

    def infer(self, x: ir.Value, k: ir.Value | None = None) -> ir.TensorType:
        if k is not None:
            require_dtype(k, {ir.INT64})
            require_single(k)
        return ir.TensorType(x.dtype, require_min_rank(x, 2))

    def formula(self, x: ir.Term, k: ir.Term | None = None) -> ir.Term:
        edge = x.size(0) if k is None else k.reshape(())
        cleared = diagonals(x) < edge if self.upper else edge < diagonals(x)
        if x.dtype == ir.BOOL:
            return x & ~cleared
        return cleared.where(x.constant("" if x.dtype == ir.STRING else 0), x)


@frozen
class ReverseSequence(ir.Op):
    """Reverses the first `sequence_lens[i]` time steps of batch item `i`."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    batch_axis: Literal[0, 1] = 1
    time_axis: Literal[0, 1] = 0

    def infer(self, x: ir.Value, sequence_lens: ir.Value) -> ir.TensorType:
        if self.batch_axis == self.time_axis:
            raise Error("batch_axis and time_axis must differ")
        require_dtype(sequence_lens, {ir.INT64})
        if (shape := require_min_rank(x, 2)) is not None:
            require_shape(sequence_lens, (shape[self.batch_axis],))
        return ir.TensorType(x.dtype, shape)

    def compute(self, x: ir.Array, sequence_lens: ir.Array) -> ir.Array:
        items = x.swapaxes(0, self.batch_axis)
        batch, steps = items.shape[:2]
        if ((sequence_lens < 0) | (sequence_lens > steps)).any():
            raise Error(f"each length must be from 0 to {steps}, not {sequence_lens.tolist()}")
        times, lengths = np.arange(steps), sequence_lens[:, None]
        sources = np.where(times < lengths, lengths - 1 - times, times)
        result: ir.Array = items[np.arange(batch)[:, None], sources]
        return result.swapaxes(0, self.batch_axis)

    def formula(self, x: ir.Term, sequence_lens: ir.Term) -> ir.Term:
        times = positions_along(x, self.time_axis)
        lengths = sequence_lens.unsqueeze(self.time_axis, *range(2, x.rank))
        sources = (times < lengths).where(lengths - 1 - times, times)
        return x.apply(ops.GatherElements(self.time_axis), sources.expand(x.shape))
