"""Operators that write to a copy of a tensor at given indices."""

from typing import Any, Literal

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.bases import AlongAxis, moved_contents
from irfront.ops.tensor.gathering import (
    addressed_rows,
    element_index,
    element_indices_shape,
    row_numbers,
)
from irfront.ops.terms.idioms import positions_along
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_min_rank,
    require_rank,
    require_shape,
    same_dtype,
    with_size,
)

__all__ = ["Scatter", "ScatterElements", "ScatterND", "TensorScatter"]

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@frozen
class ScatterElements(AlongAxis):
    """The input, with each update written where its element of `indices` points along `axis`.

    Without a `reduction`, the last of several updates to one place wins. With "max" and "min",
    a NaN spreads.
    """

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axis: int = 0
    reduction: Reduction = "none"

    def infer(self, x: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.TensorType:
        _check_dtypes(x, updates, self.reduction)
        shape = element_indices_shape(x, indices, self.axis)
        if shape is not None:
            require_shape(updates, shape)
        return ir.TensorType(x.dtype, x.shape)

    def track(self, x: ir.Value, indices: ir.Value, updates: ir.Value) -> Any:
        return _scattered_contents(self, x, indices, updates)

    def compute(self, x: ir.Array, indices: ir.Array, updates: ir.Array) -> ir.Array:
        _check_updates(updates, indices.shape)
        return _scatter(x, element_index(x, indices, self.axis), updates, self.reduction)

    def index_bounds(self, node: ir.Node) -> tuple[symbolic.Size, ...]:
        shape = node.inputs[0].shape
        return () if shape is None else (shape[self.axis],)


@frozen
class Scatter(AlongAxis):
    """The former name of ScatterElements, which a loaded graph has in its place."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axis: int = 0

    def infer(self, x: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.TensorType:
        return ScatterElements(self.axis).infer(x, indices, updates)

    def formula(self, x: ir.Term, indices: ir.Term, updates: ir.Term) -> ir.Term:
        return x.apply(ScatterElements(self.axis), indices, updates)


@frozen
class ScatterND(ir.Op):
    """The input, with updates written to the slices that the last axis of `indices` addresses.

    Several updates to one place are treated as in ScatterElements.
    """

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    reduction: Reduction = "none"

    def infer(self, x: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.TensorType:
        _check_dtypes(x, updates, self.reduction)
        require_dtype(indices, ir.INDICES)
        shape, index_shape = require_min_rank(x, 1), require_min_rank(indices, 1)
        if shape is not None and index_shape is not None:
            *outer, depth = index_shape
            if isinstance(depth, symbolic.Dim) and updates.shape is not None:
                implied = len(outer) + len(shape) - len(updates.shape)
                symbolic.require_equal(
                    depth, implied, "the rank of the updates does not suit the indices"
                )
                depth = implied
            symbolic.require_at_most(
                depth, len(shape), f"{quote(indices.name)} addresses too many axes"
            )
            if not isinstance(depth, symbolic.Dim):
                require_shape(updates, (*outer, *shape[depth:]))
        return ir.TensorType(x.dtype, shape)

    def track(self, x: ir.Value, indices: ir.Value, updates: ir.Value) -> Any:
        return _scattered_contents(self, x, indices, updates)

    def compute(self, x: ir.Array, indices: ir.Array, updates: ir.Array) -> ir.Array:
        rows, positions = addressed_rows(x, indices)
        _check_updates(updates, indices.shape[:-1] + rows.shape[1:])
        updates = updates.reshape(positions.shape + rows.shape[1:])
        return _scatter(rows, (positions,), updates, self.reduction).reshape(x.shape)

    def formula(self, x: ir.Term, indices: ir.Term, updates: ir.Term) -> ir.Term:
        end = indices.rank - 1 + x.rank - updates.rank
        positions = row_numbers(x, indices, 0, end)
        count, width = symbolic.product(positions.shape), symbolic.product(x.shape[end:])
        rows = x.reshape([symbolic.product(x.shape[:end]), width])
        targets = positions.reshape([count, 1])
        if width != 1:
            targets = targets.expand([1, width])
        scatter = ScatterElements(reduction=self.reduction)
        return rows.apply(scatter, targets, updates.reshape([count, width])).reshape(x.shape)

    def index_bounds(self, node: ir.Node) -> tuple[symbolic.Size, ...]:
        shape, index_shape = node.inputs[0].shape or (), node.inputs[1].shape
        depth = symbolic.simplified(index_shape[-1]) if index_shape else None
        return shape[:depth] if isinstance(depth, int) else ()


def _check_dtypes(x: ir.Value, updates: ir.Value, reduction: Reduction) -> None:
    same_dtype(x, updates)
    if reduction == "mean":
        require_dtype(x, ir.NUMBERS)
    elif reduction != "none":
        require_dtype(
            x, ir.NUMBERS | {ir.BOOL} | (ir.COMPLEX if reduction in ("add", "mul") else set())
        )


def _check_updates(updates: ir.Array, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise Error(f"the updates must have shape {list(shape)}, not {list(updates.shape)}")


def _scattered_contents(
    op: ScatterElements | ScatterND, x: ir.Value, indices: ir.Value, updates: ir.Value
) -> Any:
    written = ir.contents_of(updates)
    if op.reduction != "none" or written is None:
        return None
    return moved_contents(op, ir.contents_of(x), indices, written)


def _scatter(
    x: ir.Array, index: tuple[ir.Array, ...], updates: ir.Array, reduction: Reduction
) -> ir.Array:
    if reduction == "none":
        result = x.copy()
        result[index] = updates
        return result
    if reduction == "mean":
        return _scatter_mean(x, index, updates).astype(x.dtype)
    result = ir.widen(x).copy()
    _UFUNCS[reduction].at(result, index, ir.widen(updates))
    return result.astype(x.dtype, copy=False)


def _scatter_mean(x: ir.Array, index: tuple[ir.Array, ...], updates: ir.Array) -> ir.Array:
    """Each term is divided before it is added, so that no sum overflows."""
    wide = np.dtype(f"{x.dtype.kind}8") if x.dtype in ir.INTEGERS else ir.FLOAT64
    x, updates = x.astype(wide), updates.astype(wide)
    counts = _scatter(np.ones_like(x), index, np.ones_like(updates), "add")
    if wide == ir.FLOAT64:
        return _scatter(x / counts, index, updates / counts[index], "add")
    quotients = _scatter(x // counts, index, updates // counts[index], "add")
    remainders = _scatter(x % counts, index, updates % counts[index], "add")
    mean: ir.Array = quotients + remainders // counts
    return mean


@frozen
class TensorScatter(AlongAxis):
    """A cache, with `update` written along `axis` from each batch item's write index on."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axis: int = -2
    mode: Literal["linear", "circular"] = "linear"

    def infer(
        self, cache: ir.Value, update: ir.Value, write_indices: ir.Value | None = None
    ) -> ir.TensorType:
        same_dtype(cache, update)
        if write_indices is not None:
            require_dtype(write_indices, {ir.INT64})
        if self.axis == 0:
            raise Error("axis 0 is the batch, so it cannot be the sequence")
        if cache.shape is not None:
            length = require_rank(update, len(cache.shape))[self.axis]
            require_shape(update, with_size(cache.shape, self.axis, length))
            symbolic.require_at_most(
                length, cache.shape[self.axis], "the update is longer than the cache"
            )
            require_shape(write_indices, cache.shape[:1])
        return ir.TensorType(cache.dtype, cache.shape)

    def compute(
        self, cache: ir.Array, update: ir.Array, write_indices: ir.Array | None = None
    ) -> ir.Array:
        axis = normal_axis(self.axis, cache.ndim)
        batch, capacity, length = len(cache), cache.shape[axis], update.shape[axis]
        starts = np.zeros(batch, ir.INT64) if write_indices is None else write_indices
        if self.mode == "circular":
            starts = starts % max(capacity, 1)
        elif ((starts < 0) | (starts > capacity - length)).any():
            raise Error(f"{length} entries at {starts.tolist()} do not fit a cache of {capacity}")
        positions = (starts[:, None] + np.arange(length)) % max(capacity, 1)
        result = cache.copy()
        items = np.arange(batch)[:, None]
        np.moveaxis(result, axis, 1)[items, positions] = np.moveaxis(update, axis, 1)
        return result

    def formula(
        self, cache: ir.Term, update: ir.Term, write_indices: ir.Term | None = None
    ) -> ir.Term:
        capacity = cache.shape[self.axis]
        positions = positions_along(update, self.axis)
        if write_indices is not None:
            starts = write_indices.unsqueeze(*range(1, cache.rank))
            if self.mode == "linear":
                positions += starts
            else:
                period = cache.size(capacity).maximum(1)
                positions = (positions + starts % period) % period
        return cache.apply(ScatterElements(self.axis), positions.expand(update.shape), update)
