"""Operators whose data decide how many elements they select."""

import numpy as np
from attrs import evolve, frozen

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.kernels.arrays import require_indices, zero_of
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_rank, with_size
from irfront.ops.type_rules.operands import before_reshaping

__all__ = ["Compress", "NonZero", "Unique"]


@frozen
class NonZero(ir.Op):
    """The indices of the elements that are not zero: a row for each axis, a column for each.

    A scalar has no axes, so it gives no rows, as specified. ONNX Runtime gives one.
    """

    traits = ir.Trait.DISCONTINUOUS | ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    def infer(self, x: ir.Value) -> ir.TensorType:
        rank = symbolic.fresh("rank") if x.shape is None else len(x.shape)
        return ir.TensorType(ir.INT64, (rank, _count_nonzero(x)))

    def compute(self, x: ir.Array) -> ir.Array:
        return np.argwhere(_is_nonzero(x)).T.astype(ir.INT64, order="C")

    def formula(self, x: ir.Term) -> ir.Term:
        """Only for a vector that is known to hold no zero."""
        if x.rank != 1 or not symbolic.is_equal(_count_nonzero(x.value), x.shape[0]):
            raise NotApplicable("the data decide the size of its result")
        return x.arange(x.shape[0]).unsqueeze(0)


def _is_nonzero(x: ir.Array) -> ir.Array:
    return x if x.dtype == ir.BOOL else np.asarray(x != zero_of(x.dtype))


def _count_nonzero(x: ir.Value) -> symbolic.Size:
    if x.known is not None:
        return int(np.count_nonzero(_is_nonzero(x.known)))
    if 0 in (x.shape or ()):
        return 0
    source = before_reshaping(x)
    if source.shape is not None and (fill := _fill(source)) is not None:
        # PyTorch counts in this way where it writes no Range.
        return symbolic.product(source.shape) if _is_nonzero(fill).item() else 0
    return symbolic.symbol_for((NonZero, source), "nonzero")


def _fill(x: ir.Value) -> ir.Array | None:
    """The one element that `x` repeats, if it is known."""
    node = x.producer
    if node and ir.is_a(node.op, ops.ConstantOfShape):
        return node.op.fill()
    known = node.inputs[0].known if node and ir.is_a(node.op, ops.Expand) else None
    return known if known is not None and known.size == 1 else None


@frozen
class _AlongAxisOrFlat(ir.Op):
    """An op that flattens its input unless it is given an `axis`."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axis: int | None = None

    def canonical(self, x: ir.Value, *others: ir.Value) -> ir.Op:
        if self.axis is None or x.shape is None:
            return self
        return evolve(self, axis=normal_axis(self.axis, len(x.shape)))

    def _length(self, shape: ir.Shape) -> symbolic.Size:
        return symbolic.product(shape) if self.axis is None else shape[self.axis]

    def _selected(self, x: ir.Value, count: symbolic.Size) -> ir.TensorType:
        if self.axis is None:
            return ir.TensorType(x.dtype, (count,))
        return ir.TensorType(x.dtype, x.shape and with_size(x.shape, self.axis, count))

    def _with_axis(self, x: ir.Array) -> tuple[ir.Array, int]:
        return (x.ravel(), 0) if self.axis is None else (x, normal_axis(self.axis, x.ndim))


@frozen
class Compress(_AlongAxisOrFlat):
    """The slices along `axis` for which `condition` holds.

    A condition that holds beyond the end of the axis is an error; ONNX Runtime ignores that part.
    """

    def infer(self, x: ir.Value, condition: ir.Value) -> ir.TensorType:
        require_dtype(condition, {ir.BOOL})
        require_rank(condition, 1)
        if condition.known is not None and x.shape is not None:
            require_indices(np.flatnonzero(condition.known), self._length(x.shape))
        return self._selected(x, _count_nonzero(condition))

    def formula(self, x: ir.Term, condition: ir.Term) -> ir.Term:
        positions = condition.apply(NonZero()).squeeze(0)
        if self.axis is None:
            return x.apply(ops.Reshape(), x.sizes([-1])).gather(positions)
        return x.gather(positions, self.axis)


@frozen
class Unique(_AlongAxisOrFlat):
    """The distinct slices along `axis`, their first indices, the inverse indices and the counts.

    All NaNs count as one value, which sorts last.
    """

    traits = ir.Trait.DISCONTINUOUS | ir.Trait.MOVEMENT

    sorted: bool = True

    def infer(self, x: ir.Value) -> tuple[ir.TensorType, ...]:
        length = symbolic.fresh("size") if x.shape is None else self._length(x.shape)
        if x.known is not None:
            count: symbolic.Size = len(self.compute(x.known)[1])
        else:
            count = length if length in (0, 1) else symbolic.fresh("unique")
        vectors = (ir.TensorType(ir.INT64, (size,)) for size in (count, length, count))
        return self._selected(x, count), *vectors

    def compute(self, x: ir.Array) -> tuple[ir.Array, ...]:
        x, axis = self._with_axis(x)
        _, *found = np.unique(
            _slice_ranks(np.moveaxis(x, axis, 0)),
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        first, inverse, counts = (vector.astype(ir.INT64) for vector in found)
        if not self.sorted:
            order = np.argsort(first)
            first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
        return x.take(first, axis), first, inverse, counts


def _slice_ranks(slices: ir.Array) -> ir.Array:
    """A number for each slice, which compares as the slices do element by element."""
    if slices.size == 0:
        return np.zeros(len(slices), ir.INT64)
    comparable = slices.astype(np.float32) if slices.dtype.kind == "V" else slices
    ranks = np.unique(comparable.ravel(), return_inverse=True)[1].reshape(len(slices), -1)
    if ranks.shape[1] > 1:
        ranks = np.unique(ranks, axis=0, return_inverse=True)[1]
    return ranks.ravel()
