"""Operators that read the elements at given indices."""

import math
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.bases import AlongAxis, Movement
from irfront.ops.kernels.arrays import out_of_range, require_indices
from irfront.ops.tensor.creation import Range
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_min_rank,
    require_rank,
)
from irfront.ops.type_rules.operands import Unknown, before_reshaping, scalar_entry

__all__ = ["Gather", "GatherElements", "GatherND"]


@frozen
class Gather(AlongAxis, Movement):
    """The slices at `indices` along `axis`, whose place the axes of `indices` take."""

    input_roles = {"x": ir.InputRole.TABLE}

    axis: int = 0

    def infer(self, x: ir.Value, indices: ir.Value) -> ir.TensorType:
        require_dtype(indices, ir.INDICES)
        if x.shape is None or indices.shape is None:
            return ir.TensorType(x.dtype, None)
        _require_in_range(indices, x.shape[self.axis])
        return ir.TensorType(
            x.dtype, x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :]
        )

    def compute(self, x: ir.Array, indices: ir.Array) -> ir.Array:
        axis = normal_axis(self.axis, x.ndim)
        require_indices(indices, x.shape[axis])
        vector = indices.ravel()  # A scalar would turn one string into a bare `str`.
        if x.flags.c_contiguous:  # Otherwise `take` copies all of `x` first.
            picked = x.take(vector, axis)
        else:
            picked = np.moveaxis(np.moveaxis(x, axis, 0)[vector], 0, axis)
        return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def index_bounds(self, node: ir.Node) -> tuple[symbolic.Size, ...]:
        shape = node.inputs[0].shape
        return () if shape is None else (shape[self.axis],)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        x, indices = node.inputs
        return (0,) if len(indices.dims) < 2 and x.data is None else ()  # A table stays as it is.

    def reduced_axes(self, node: ir.Node) -> Sequence[int]:
        return (self.axis,)


def _require_in_range(indices: ir.Value, size: symbolic.Size) -> None:
    """Check `indices` if they are constant, or a Range up to a symbolic size."""
    if indices.known is not None:
        require_indices(indices.known, size)
    source = before_reshaping(indices).producer
    if source is not None and ir.is_a(source.op, Range):
        start, limit, delta = map(scalar_entry, source.inputs)
        if delta != 1 or isinstance(start, Unknown) or not isinstance(limit, symbolic.Dim):
            return
        # An empty range may start anywhere.
        if symbolic.is_at_most(start, size) or symbolic.is_at_most(start + 1, limit):
            symbolic.require_at_most(limit, size, lambda: out_of_range(limit - 1, size))


@frozen
class GatherElements(AlongAxis, Movement):
    """For each element of `indices`, the input's element with that index along `axis`."""

    input_roles = {"x": ir.InputRole.TABLE}

    axis: int = 0

    def infer(self, x: ir.Value, indices: ir.Value) -> ir.TensorType:
        return ir.TensorType(x.dtype, element_indices_shape(x, indices, self.axis))

    def compute(self, x: ir.Array, indices: ir.Array) -> ir.Array:
        return x[element_index(x, indices, self.axis)]

    def index_bounds(self, node: ir.Node) -> tuple[symbolic.Size, ...]:
        shape = node.inputs[0].shape
        return () if shape is None else (shape[self.axis],)


def element_indices_shape(x: ir.Value, indices: ir.Value, axis: int) -> ir.Shape | None:
    """The shape of `indices`, which on all other axes than `axis` must fit into `x`."""
    require_dtype(indices, ir.INDICES)
    if x.shape is None:
        return indices.shape
    shape = require_rank(indices, len(x.shape))
    for other, (count, size) in enumerate(zip(shape, x.shape, strict=True)):
        if other != axis:
            symbolic.require_at_most(
                count, size, f"the indices exceed the input along axis {other}"
            )
    return shape


def element_index(x: ir.Array, indices: ir.Array, axis: int) -> tuple[ir.Array, ...]:
    """The NumPy index of the elements that `indices` names along `axis`."""
    axis = normal_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise Error(f"the indices must have rank {x.ndim}, not {indices.ndim}")
    require_indices(indices, x.shape[axis])
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@frozen
class GatherND(Movement):
    """The slices that the last axis of `indices` addresses, after `batch_dims` shared axes."""

    input_roles = {"x": ir.InputRole.TABLE}

    batch_dims: int = 0

    def infer(self, x: ir.Value, indices: ir.Value) -> ir.TensorType:
        require_dtype(indices, ir.INDICES)
        shared = self.batch_dims
        if shared < 0:
            raise Error(f"batch_dims cannot be {shared}")
        shape, index_shape = require_min_rank(x, shared + 1), require_min_rank(indices, shared + 1)
        if shape is None or index_shape is None:
            return ir.TensorType(x.dtype, None)
        *outer, depth = index_shape
        for axis in range(shared):
            outer[axis] = symbolic.require_equal(
                shape[axis], outer[axis], f"batch axis {axis} differs"
            )
        symbolic.require_at_most(
            depth, len(shape) - shared, f"{quote(indices.name)} addresses too many axes"
        )
        if isinstance(depth, symbolic.Dim):
            return ir.TensorType(x.dtype, None)
        if indices.known is not None:
            for axis in range(depth):
                require_indices(indices.known[..., axis], shape[shared + axis])
        return ir.TensorType(x.dtype, (*outer, *shape[shared + depth :]))

    def compute(self, x: ir.Array, indices: ir.Array) -> ir.Array:
        shared, outer = self.batch_dims, indices.shape[:-1]
        if x.shape[:shared] != outer[:shared]:
            raise Error("the batch axes of the input and of the indices differ")
        rows, positions = addressed_rows(x, indices, shared)
        return rows[positions].reshape(outer + rows.shape[1:])

    def formula(self, x: ir.Term, indices: ir.Term) -> ir.Term:
        depth = symbolic.simplified(indices.shape[-1])
        if isinstance(depth, symbolic.Dim):
            return _gather_at_any_depth(x, indices, self.batch_dims)
        end = self.batch_dims + depth
        rows = x.reshape([symbolic.product(x.shape[:end]), *x.shape[end:]])
        return rows.gather(row_numbers(x, indices, self.batch_dims, end))

    def index_bounds(self, node: ir.Node) -> tuple[symbolic.Size, ...]:
        shape, index_shape = node.inputs[0].shape or (), node.inputs[1].shape
        depth = symbolic.simplified(index_shape[-1]) if index_shape else None
        return shape[self.batch_dims :][:depth] if isinstance(depth, int) else ()


def addressed_rows(x: ir.Array, indices: ir.Array, shared: int = 0) -> tuple[ir.Array, ir.Array]:
    """`x` with the axes that `indices` addresses merged into one, and the vector of its rows."""
    outer, end = indices.shape[:-1], shared + indices.shape[-1]
    if end > x.ndim:
        raise Error(f"the indices address {end} axes, but the input has {x.ndim}")
    batches = np.arange(math.prod(outer[:shared]))
    positions = batches.repeat(math.prod(outer[shared:]))
    for axis, size in enumerate(x.shape[shared:end]):
        column = indices[..., axis].ravel().astype(np.intp, copy=False)
        require_indices(column, size)
        positions = positions * size + np.where(column < 0, column + size, column)
    return x.reshape(math.prod(x.shape[:end]), *x.shape[end:]), positions


def _gather_at_any_depth(x: ir.Term, indices: ir.Term, shared: int) -> ir.Term:
    """Where the rank of the result is unknown, each slice is read from the flat input."""
    *outer, depth = indices.shape
    tuples = indices.pad([0] * indices.rank, [*[0] * len(outer), x.rank - shared - depth])
    starts = row_numbers(x, tuples, shared, x.rank).unsqueeze(-1)
    inner = x.shape_term().slice(0, shared + depth, None)
    offsets = x.arange(inner.reduce(ops.ReduceProd, [0]))
    elements = x.reshape([symbolic.product(x.shape)]).gather(starts + offsets)
    return elements.reshape(ir.concat([x.sizes(outer), inner]))


def row_numbers(x: ir.Term, indices: ir.Term, shared: int, end: int) -> ir.Term:
    """Each tuple of `indices` as one index into the axes of `x` before `end`, once merged."""
    outer, depth = indices.shape[:-1], end - shared
    if depth == 0:
        positions = x.size(0).expand(outer)
    else:
        tuples, sizes = indices.cast(ir.INT64), x.shape[shared:end]
        tuples = (tuples < 0).where(tuples + x.sizes(sizes), tuples)
        strides = x.sizes(symbolic.product(sizes[axis + 1 :]) for axis in range(depth))
        positions = (tuples * strides).sum([len(outer)])
    if shared:
        items = x.arange(symbolic.product(outer[:shared])) * symbolic.product(x.shape[shared:end])
        positions += items.reshape([*outer[:shared], *[1] * (len(outer) - shared)])
    return positions
