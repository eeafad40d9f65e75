"""Operators that keep the elements in their order, and change at most the shape."""

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable
from irfront.ops.bases import Movement
from irfront.ops.terms.idioms import volume
from irfront.ops.type_rules.checks import (
    check_repeated_axes,
    distinct_axes,
    normal_axes,
    unknown_shape,
)
from irfront.ops.type_rules.operands import (
    SizeOrUnknown,
    Unknown,
    as_numbers,
    axes_entries,
    new_tensor,
    vector_entries,
)

__all__ = ["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"]


@frozen
class Identity(Movement):
    """The input itself, which may be of any type."""

    traits = ir.Trait.RESHAPE | ir.Trait.MOVEMENT

    def infer(self, x: ir.Value) -> ir.Type:
        return x.type

    def compute(self, x: Any) -> Any:
        return x

    def formula(self, x: ir.Term) -> ir.Term:
        return x

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen
class Reshape(Movement):
    """The same elements in another shape. -1 stands for the size that remains.

    Unless `allowzero` is set, 0 stands for the input's size on the same axis.
    """

    traits = ir.Trait.RESHAPE | ir.Trait.MOVEMENT

    allowzero: bool = False

    def infer(self, x: ir.Value, shape: ir.Value) -> ir.TensorType:
        entries = vector_entries(shape)
        if entries is None:
            return ir.TensorType(x.dtype, None)
        self._check(entries)
        stated = [self._stated_size(x, entries, axis) for axis in range(len(entries))]
        if x.shape is not None and stated.count(None) == 1:
            others = symbolic.product(size for size in stated if size is not None)
            if -1 in entries or symbolic.is_at_most(1, others):
                stated[stated.index(None)] = _remaining_size(x.shape, others, entries)
                return new_tensor(x.dtype, (size for size in stated if size is not None))
        cause = (self, x if x.shape is None else x.shape, *entries)
        sizes = [
            symbolic.symbol_for((cause, axis), "size") if size is None else size
            for axis, size in enumerate(stated)
        ]
        if x.shape is not None:
            symbolic.require_equal(
                symbolic.product(x.shape), symbolic.product(sizes), lambda: _misfit(x.dims, entries)
            )
        return new_tensor(x.dtype, sizes)

    def compute(self, x: ir.Array, shape: ir.Array) -> ir.Array:
        entries = shape.tolist()
        self._check(entries)
        if not self.allowzero and 0 in entries:
            entries = [size or _copied_size(x.shape, axis) for axis, size in enumerate(entries)]
        return x.reshape(entries)

    def _check(self, entries: Sequence[SizeOrUnknown]) -> None:
        negative = [entry for entry in entries if isinstance(entry, int) and entry < 0]
        if negative not in ([], [-1]):
            raise Error(f"a shape may hold one -1 and no other negative size, but has {negative}")
        if negative and self.allowzero and 0 in entries:
            raise Error("with allowzero, a shape cannot hold both 0 and -1")

    def _stated_size(
        self, x: ir.Value, entries: Sequence[SizeOrUnknown], axis: int
    ) -> symbolic.Size | None:
        """The size that an entry gives, unless that depends on the other sizes or on data."""
        entry = entries[axis]
        if isinstance(entry, Unknown) or entry == -1:
            return None
        if isinstance(entry, int):
            if entry or self.allowzero:
                return entry
            return None if x.shape is None else _copied_size(x.shape, axis)
        if not symbolic.is_at_most(0, entry):
            if _may_be_minus_one(x, entries):
                return None
            symbolic.require_at_most(0, entry, f"the size {entry} is negative")
        if self.allowzero or _is_own_size(entry, x.shape, axis):
            return entry
        if x.shape is None:
            return None
        others = [*entries[:axis], *entries[axis + 1 :]]
        sizes = [size for size in others if _is_plain_size(size)]
        if symbolic.depends_on_data(entry) and len(sizes) == len(others):
            # An empty selection is ordinary, so this size is left to follow from the others.
            for size in sizes:
                symbolic.assume_at_most(1, size, f"the size {size} is 0")
            return None
        symbolic.assume_at_most(1, entry, f"the size {entry} is 0")
        return entry


def _is_plain_size(entry: SizeOrUnknown) -> TypeGuard[symbolic.Size]:
    """Whether `entry` is a positive number, or a size that the inputs' shapes give."""
    if isinstance(entry, symbolic.Dim):
        return not symbolic.depends_on_data(entry) and bool(symbolic.is_at_most(0, entry))
    return isinstance(entry, int) and entry > 0


def _may_be_minus_one(x: ir.Value, entries: Sequence[SizeOrUnknown]) -> bool:
    """Whether a valid run might find -1 in an entry that is not a constant."""
    if -1 in entries:
        return False
    sizes = [entry for entry in entries if not isinstance(entry, Unknown)]
    if x.shape is None or len(sizes) < len(entries):
        return True
    return not symbolic.is_equal(symbolic.product(sizes), symbolic.product(x.shape))


def _is_own_size(entry: symbolic.Dim, shape: ir.Shape | None, axis: int) -> bool:
    """Whether `entry` is the resulting size, although a 0 in it copies the input's size."""
    if symbolic.is_at_most(1, entry):
        return True
    if shape is None:
        return False
    if axis >= len(shape) or entry == shape[axis]:
        return True
    return symbolic.is_equal_if(shape[axis], 0, negative=entry - 1)


def _copied_size(shape: ir.Shape, axis: int) -> symbolic.Size:
    if axis >= len(shape):
        raise Error(f"the 0 at position {axis} copies a size that rank {len(shape)} lacks")
    return shape[axis]


def _remaining_size(
    shape: ir.Shape, others: symbolic.Size, entries: Sequence[SizeOrUnknown]
) -> symbolic.Size:
    if symbolic.is_equal(others, 0):
        raise Error("-1 could stand for any size, as another size is 0")
    symbolic.require_divisible(symbolic.product(shape), others, lambda: _misfit(shape, entries))
    return symbolic.product(shape) // others


def _misfit(shape: ir.Shape, entries: Sequence[SizeOrUnknown]) -> str:
    target = ", ".join("?" if isinstance(entry, Unknown) else str(entry) for entry in entries)
    return (
        f"the {symbolic.product(shape)} elements of {list(shape)} do not fit the shape [{target}]"
    )


@frozen
class Flatten(Movement):
    """A matrix: the axes before `axis` become its rows, and the others its columns."""

    traits = ir.Trait.RESHAPE | ir.Trait.MOVEMENT

    axis: int = 1

    def canonical(self, x: ir.Value) -> ir.Op:
        return self if x.shape is None else Flatten(self._boundary(len(x.shape)))

    def infer(self, x: ir.Value) -> ir.TensorType:
        if x.shape is None:
            return ir.TensorType(x.dtype, unknown_shape(2) if self.axis else (1, *unknown_shape(1)))
        return ir.TensorType(
            x.dtype,
            (symbolic.product(x.shape[: self.axis]), symbolic.product(x.shape[self.axis :])),
        )

    def compute(self, x: ir.Array) -> ir.Array:
        axis = self._boundary(x.ndim)
        return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))

    def formula(self, x: ir.Term) -> ir.Term:
        if x.value.shape is not None:
            return x.reshape(
                [symbolic.product(x.shape[: self.axis]), symbolic.product(x.shape[self.axis :])]
            )
        halves = x.apply(ops.Shape(end=self.axis)), x.apply(ops.Shape(start=self.axis))
        return x.reshape(ir.concat([volume(half) for half in halves]))

    def _boundary(self, rank: int) -> int:
        if abs(self.axis) > rank:
            raise Error(f"axis {self.axis} is out of range for rank {rank}")
        return self.axis + rank if self.axis < 0 else self.axis


@frozen
class Squeeze(Movement):
    """The input without `axes`, which have size 1; by default, without all that have.

    As in ONNX Runtime, an empty `axes` counts as omitted, and a repeated axis once.
    """

    traits = ir.Trait.RESHAPE | ir.Trait.MOVEMENT

    def infer(self, x: ir.Value, axes: ir.Value | None = None) -> ir.TensorType:
        entries = [] if axes is None else axes_entries(axes)
        if x.shape is None or entries is None:
            return ir.TensorType(x.dtype, None)
        numbers = as_numbers(entries)
        if numbers is None:
            if len(entries) > len(x.shape):
                raise Error(f"{len(entries)} axes cannot be removed from rank {len(x.shape)}")
            return ir.TensorType(x.dtype, unknown_shape(len(x.shape) - len(entries)))
        if numbers:
            dropped = distinct_axes(numbers, len(x.shape))
        else:
            is_one = [symbolic.is_equal(size, 1) for size in x.shape]
            if None in is_one:
                return ir.TensorType(x.dtype, None)
            dropped = tuple(axis for axis, answer in enumerate(is_one) if answer)
        for axis in dropped:
            symbolic.require_equal(x.shape[axis], 1, f"axis {axis} has size {x.shape[axis]}, not 1")
        return ir.TensorType(x.dtype, (n for axis, n in enumerate(x.shape) if axis not in dropped))

    def compute(
        self,
        x: ir.Array,
        axes: ir.Array | None = None,
        *,
        stated_shape: ir.StatedShape | None = None,
    ) -> ir.Array:
        if axes is None or axes.size == 0:
            return x.squeeze()
        result = x.squeeze(distinct_axes(axes.ravel().tolist(), x.ndim))
        if x.ndim - result.ndim < axes.size:
            check_repeated_axes(axes, result, stated_shape)
        return result

    def formula(self, x: ir.Term, axes: ir.Term | None = None, *, node: ir.Node) -> ir.Term:
        return _as_reshape(x, axes, node)


@frozen
class Unsqueeze(Movement):
    """The input with new axes of size 1, at the positions in the output that `axes` gives."""

    traits = ir.Trait.RESHAPE | ir.Trait.MOVEMENT

    def infer(self, x: ir.Value, axes: ir.Value) -> ir.TensorType:
        entries = axes_entries(axes)
        if x.shape is None or entries is None:
            return ir.TensorType(x.dtype, None)
        numbers = as_numbers(entries)
        if numbers is not None:
            return ir.TensorType(x.dtype, _with_ones(x.shape, numbers))
        rank = len(x.shape) + len(entries)
        return ir.TensorType(
            x.dtype, (1,) * rank if symbolic.product(x.shape) == 1 else unknown_shape(rank)
        )

    def compute(self, x: ir.Array, axes: ir.Array) -> ir.Array:
        return x.reshape(_with_ones(x.shape, axes.ravel().tolist()))

    def formula(self, x: ir.Term, axes: ir.Term, *, node: ir.Node) -> ir.Term:
        return _as_reshape(x, axes, node)


def _with_ones(shape: ir.Shape, axes: Sequence[int]) -> list[Any]:
    sizes = list(shape)
    for axis in sorted(normal_axes(axes, len(shape) + len(axes))):
        sizes.insert(axis, 1)
    return sizes


def _as_reshape(x: ir.Term, axes: ir.Term | None, node: ir.Node) -> ir.Term:
    if axes is not None and axes.known is None:
        raise NotApplicable("its axes are known only at run time")
    return x.reshape(node.outputs[0].dims)
