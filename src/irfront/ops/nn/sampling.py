"""Operators that read images at computed positions."""

import math
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.ops.kernels.conversion import as_floats
from irfront.ops.kernels.interpolation import (
    Mode,
    Pixels,
    Taps,
    blends_in_float64,
    bounded,
    require_blendable,
    restored,
    taps_around,
)
from irfront.ops.terms import interpolation
from irfront.ops.terms.idioms import clamp
from irfront.ops.type_rules.checks import require_dtype, require_min_rank, require_rank
from irfront.ops.type_rules.operands import Unknown, as_size, unknown_entries, vector_entries

__all__ = ["AffineGrid", "GridSample"]


@frozen(kw_only=True)
class GridSample(ir.Op):
    """Reads images at the positions in a grid, where -1 and 1 stand for their edges.

    The padding applies to each pixel that is read, as in PyTorch. A position that is NaN counts
    as far outside. Blended integers are truncated and saturated.
    """

    input_roles = {"grid": ir.InputRole.POSITION}

    mode: Mode = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def infer(self, x: ir.Value, grid: ir.Value) -> ir.TensorType:
        require_blendable(
            require_dtype(x, ir.NUMBERS | ir.COMPLEX | {ir.BOOL, ir.STRING}), self.mode
        )
        require_dtype(grid, ir.FLOATS)
        shape = require_min_rank(x, 3) or require_min_rank(grid, 3)
        if shape is None:
            return ir.TensorType(x.dtype, None)
        batch, channels, *spatial = require_rank(x, len(shape))
        grids, *points, coordinates = require_rank(grid, len(shape))
        batch = symbolic.require_equal(batch, grids, "there must be one grid for each image")
        symbolic.require_equal(
            coordinates, len(spatial), "the grid needs a coordinate for each image axis"
        )
        return ir.TensorType(x.dtype, (batch, channels, *points))

    def compute(self, x: ir.Array, grid: ir.Array) -> ir.Array:
        batch, channels, *spatial = x.shape
        points = grid.shape[1:-1]
        grid = grid.astype(ir.FLOAT64) if blends_in_float64(x.dtype, self.mode) else ir.widen(grid)
        coordinates = grid.reshape(batch, math.prod(points), len(spatial))[..., ::-1]
        positions = [self._positions(coordinates[..., k], size) for k, size in enumerate(spatial)]
        if self.mode == "nearest":
            nearest = [np.rint(at).astype(ir.INT64) for at in positions]
            y = Pixels(x).at(list(map(self._padded, nearest, spatial)))
        else:
            taps = [taps_around(at, self.mode) for at in positions]
            padded = [
                Taps(self._padded(indices, size), weights)
                for (indices, weights), size in zip(taps, spatial, strict=True)
            ]
            y = restored(Pixels(as_floats(x)).blend(padded), x.dtype, np.trunc)
        return y.transpose(0, 2, 1).reshape(batch, channels, *points)

    def formula(self, x: ir.Term, grid: ir.Term) -> ir.Term:
        grid = grid.cast(ir.FLOAT64) if blends_in_float64(x.dtype, self.mode) else grid.widen()
        images = interpolation.counting_along(x, x.shape[0], 0, x.rank - 1)
        lengths = [x.size(size) for size in x.shape[2:]]
        positions = []
        for k, length in enumerate(lengths):
            unit = grid.gather(len(lengths) - 1 - k, x.rank - 1) + 1
            size = interpolation.untracked_cast(length, grid.dtype)
            positions.append(
                interpolation.bounded(
                    unit / 2 * (size - 1) if self.align_corners else (unit * size - 1) / 2
                )
            )
        if self.mode == "nearest":
            nearest = [at.apply(ops.Round()).cast(ir.INT64) for at in positions]
            indices = [_padded(self, *pair) for pair in zip(nearest, lengths, strict=True)]
            return interpolation.read_pixels(x, images, indices).move_axis(-1, 1)
        taps = []
        for at, length in zip(positions, lengths, strict=True):
            wanted, weights = interpolation.taps_around(at, self.mode)
            taps.append(interpolation.Taps(_padded(self, wanted, length), weights))
        blended = interpolation.blend_pixels(interpolation.blendable(x), images, taps)
        return interpolation.restored(blended, x.dtype, rounds=False).move_axis(-1, 1)

    def _positions(self, coordinates: ir.Array, size: int) -> ir.Array:
        if self.align_corners:
            return bounded((coordinates + 1) / 2 * (size - 1))
        return bounded(((coordinates + 1) * size - 1) / 2)

    def _padded(self, indices: ir.Array, size: int) -> ir.Array:
        """The pixels that stand for those outside. Any that stay outside read as zero."""
        if self.padding_mode == "zeros":
            return indices
        if self.padding_mode == "border":
            return indices.clip(0, size - 1)
        mirror = 2 * size - (2 if self.align_corners else 1)
        wrapped = indices % max(mirror if self.align_corners else mirror + 1, 1)
        return np.asarray(np.minimum(wrapped, mirror - wrapped))


@frozen
class AffineGrid(ir.Op):
    """The grid for GridSample that applies an affine map to 2-D or 3-D images.

    With `align_corners`, the only position on an axis of size 1 is 0, as in PyTorch. ONNX
    Runtime takes one of the corners.
    """

    align_corners: bool = False

    def infer(self, theta: ir.Value, size: ir.Value) -> ir.TensorType:
        require_dtype(theta, ir.FLOATS)
        require_dtype(size, {ir.INT64})
        batch, rows, columns = require_rank(theta, 3)
        (length,) = require_rank(size, 1)
        symbolic.require_equal(
            columns, rows + 1, "theta must have one more column than it has rows"
        )
        symbolic.require_equal(
            length, rows + 2, "size must have two more entries than theta has rows"
        )
        symbolic.require_at_most(2, rows, "the grid must be 2-D or 3-D")
        symbolic.require_at_most(rows, 3, "the grid must be 2-D or 3-D")
        rank = next((rank for rank in (2, 3) if symbolic.is_equal(rows, rank)), None)
        if rank is None:
            return ir.TensorType(theta.dtype, None)
        entries = vector_entries(size) or unknown_entries(size, rank + 2)
        images, _, *spatial = entries
        if not isinstance(images, Unknown):
            batch = symbolic.require_equal(
                batch, images, "size must start with the number of matrices"
            )
        return ir.TensorType(theta.dtype, (batch, *(as_size(s, "a size") for s in spatial), rank))

    def formula(self, theta: ir.Term, size: ir.Term) -> ir.Term:
        """Works on a flat list of points, so that even their rank may be known only at run time."""
        batch, rank, _ = theta.shape
        axes = theta.arange(rank)
        lengths = size.gather(-1 - axes)  # innermost first, like the coordinates
        strides = (axes < axes.unsqueeze(1)).where(lengths, 1).reduce(ops.ReduceProd, [1])
        points = theta.arange(lengths.reduce(ops.ReduceProd, [0])).unsqueeze(1)
        matrices = theta.widen().transpose(0, 2, 1)
        steps = (points / strides.maximum(1) % lengths.maximum(1)).cast(matrices.dtype)
        spans = lengths.cast(matrices.dtype)
        units = (2 * steps + 1 - spans) / ((spans - 1).maximum(1) if self.align_corners else spans)
        grid = units @ matrices.gather(axes, 1) + matrices.gather([-1], 1)
        shape = ir.concat([theta.sizes([batch]), size.slice(0, 2, None), theta.sizes([rank])])
        return grid.reshape(shape).cast(theta.dtype)


def _padded(op: GridSample, indices: ir.Term, length: ir.Term) -> ir.Term:
    if op.padding_mode == "zeros":
        return indices
    if op.padding_mode == "border":
        return clamp(indices, 0, length - 1)
    period = (2 * (length - 1) if op.align_corners else 2 * length).maximum(1)
    return (indices % period).minimum(((0 if op.align_corners else -1) - indices) % period)
