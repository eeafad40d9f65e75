"""Operators that keep the elements in their order, and change at most the shape."""

import math
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from irfront import ops
from irfront.errors import Error, NotApplicable
from irfront.ir.dtypes import Array
from irfront.ir.node import Node, Value
from irfront.ir.op import Op, StatedShape
from irfront.ir.term import Term, concat
from irfront.ir.traits import Trait
from irfront.ir.types import Shape, TensorType, Type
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
from irfront.symbolic.dims import Dim, Size, product
from irfront.symbolic.facts import (
    assume_at_most,
    is_at_most,
    is_equal,
    is_equal_if,
    require_at_most,
    require_divisible,
    require_equal,
    symbol_for,
)

__all__ = ["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"]


@frozen
class Identity(Movement):
    """The input itself, which may be of any type."""

    traits = Trait.RESHAPE | Trait.MOVEMENT

    def infer(self, x: Value) -> Type:
        return x.type

    def compute(self, x: Any) -> Any:
        return x

    def formula(self, x: Term) -> Term:
        return x


@frozen
class Reshape(Movement):
    """The same elements in another shape. -1 stands for the size that remains.

    Unless `allowzero` is set, 0 stands for the input's size on the same axis.
    """

    traits = Trait.RESHAPE | Trait.MOVEMENT

    allowzero: bool = False

    def infer(self, x: Value, shape: Value) -> TensorType:
        entries = vector_entries(shape)
        if entries is None:
            return TensorType(x.dtype, None)
        self._check(entries)
        stated = [self._stated_size(x, entries, axis) for axis in range(len(entries))]
        if x.shape is not None and stated.count(None) == 1:
            others = product(size for size in stated if size is not None)
            if -1 in entries or is_at_most(1, others):
                stated[stated.index(None)] = _remaining_size(x.shape, others, entries)
                return new_tensor(x.dtype, (size for size in stated if size is not None))
        cause = (self, x if x.shape is None else x.shape, *entries)
        sizes = [
            symbol_for((cause, axis), "size") if size is None else size
            for axis, size in enumerate(stated)
        ]
        if x.shape is not None:
            require_equal(product(x.shape), product(sizes), lambda: _misfit(x.dims, entries))
        return new_tensor(x.dtype, sizes)

    def compute(self, x: Array, shape: Array) -> Array:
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

    def _stated_size(self, x: Value, entries: Sequence[SizeOrUnknown], axis: int) -> Size | None:
        """The size that an entry gives, unless that depends on the other sizes or on data."""
        entry = entries[axis]
        if isinstance(entry, Unknown) or entry == -1:
            return None
        if isinstance(entry, int):
            if entry or self.allowzero:
                return entry
            return None if x.shape is None else _copied_size(x.shape, axis)
        if not is_at_most(0, entry):
            if _may_be_minus_one(x, entries):
                return None
            require_at_most(0, entry, f"the size {entry} is negative")
        if self.allowzero or _is_own_size(entry, x.shape, axis):
            return entry
        if x.shape is None:
            return None
        assume_at_most(1, entry, f"the size {entry} is 0")
        return entry


def _may_be_minus_one(x: Value, entries: Sequence[SizeOrUnknown]) -> bool:
    """Whether a valid run might find -1 in an entry that is not a constant."""
    if -1 in entries:
        return False
    sizes = [entry for entry in entries if not isinstance(entry, Unknown)]
    if x.shape is None or len(sizes) < len(entries):
        return True
    return not is_equal(product(sizes), product(x.shape))


def _is_own_size(entry: Dim, shape: Shape | None, axis: int) -> bool:
    """Whether `entry` is the resulting size, although a 0 in it copies the input's size."""
    if is_at_most(1, entry):
        return True
    if shape is None:
        return False
    if axis >= len(shape) or entry == shape[axis]:
        return True
    return is_equal_if(shape[axis], 0, negative=entry - 1)


def _copied_size(shape: Shape, axis: int) -> Size:
    if axis >= len(shape):
        raise Error(f"the 0 at position {axis} copies a size that rank {len(shape)} lacks")
    return shape[axis]


def _remaining_size(shape: Shape, others: Size, entries: Sequence[SizeOrUnknown]) -> Size:
    if is_equal(others, 0):
        raise Error("-1 could stand for any size, as another size is 0")
    require_divisible(product(shape), others, lambda: _misfit(shape, entries))
    return product(shape) // others


def _misfit(shape: Shape, entries: Sequence[SizeOrUnknown]) -> str:
    target = ", ".join("?" if isinstance(entry, Unknown) else str(entry) for entry in entries)
    return f"the {product(shape)} elements of {list(shape)} do not fit the shape [{target}]"


@frozen
class Flatten(Movement):
    """A matrix: the axes before `axis` become its rows, and the others its columns."""

    traits = Trait.RESHAPE | Trait.MOVEMENT

    axis: int = 1

    def canonical(self, x: Value) -> Op:
        return self if x.shape is None else Flatten(self._boundary(len(x.shape)))

    def infer(self, x: Value) -> TensorType:
        if x.shape is None:
            return TensorType(x.dtype, unknown_shape(2) if self.axis else (1, *unknown_shape(1)))
        return TensorType(x.dtype, (product(x.shape[: self.axis]), product(x.shape[self.axis :])))

    def compute(self, x: Array) -> Array:
        axis = self._boundary(x.ndim)
        return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))

    def formula(self, x: Term) -> Term:
        if x.value.shape is not None:
            return x.reshape([product(x.shape[: self.axis]), product(x.shape[self.axis :])])
        halves = x.apply(ops.Shape(end=self.axis)), x.apply(ops.Shape(start=self.axis))
        return x.reshape(concat([volume(half) for half in halves]))

    def _boundary(self, rank: int) -> int:
        if abs(self.axis) > rank:
            raise Error(f"axis {self.axis} is out of range for rank {rank}")
        return self.axis + rank if self.axis < 0 else self.axis


@frozen
class Squeeze(Movement):
    """The input without `axes`, which have size 1; by default, without all that have.

    As in ONNX Runtime, an empty `axes` counts as omitted, and a repeated axis once.
    """

    traits = Trait.RESHAPE | Trait.MOVEMENT

    def infer(self, x: Value, axes: Value | None = None) -> TensorType:
        entries = [] if axes is None else axes_entries(axes)
        if x.shape is None or entries is None:
            return TensorType(x.dtype, None)
        numbers = as_numbers(entries)
        if numbers is None:
            if len(entries) > len(x.shape):
                raise Error(f"{len(entries)} axes cannot be removed from rank {len(x.shape)}")
            return TensorType(x.dtype, unknown_shape(len(x.shape) - len(entries)))
        if numbers:
            dropped = distinct_axes(numbers, len(x.shape))
        else:
            is_one = [is_equal(size, 1) for size in x.shape]
            if None in is_one:
                return TensorType(x.dtype, None)
            dropped = tuple(axis for axis, answer in enumerate(is_one) if answer)
        for axis in dropped:
            require_equal(x.shape[axis], 1, f"axis {axis} has size {x.shape[axis]}, not 1")
        return TensorType(x.dtype, (n for axis, n in enumerate(x.shape) if axis not in dropped))

    def compute(
        self, x: Array, axes: Array | None = None, *, stated_shape: StatedShape | None = None
    ) -> Array:
        if axes is None or axes.size == 0:
            return x.squeeze()
        result = x.squeeze(distinct_axes(axes.ravel().tolist(), x.ndim))
        if x.ndim - result.ndim < axes.size:
            check_repeated_axes(axes, result, stated_shape)
        return result

    def formula(self, x: Term, axes: Term | None = None, *, node: Node) -> Term:
        return _as_reshape(x, axes, node)


@frozen
class Unsqueeze(Movement):
    """The input with new axes of size 1, at the positions in the output that `axes` gives."""

    traits = Trait.RESHAPE | Trait.MOVEMENT

    def infer(self, x: Value, axes: Value) -> TensorType:
        entries = axes_entries(axes)
        if x.shape is None or entries is None:
            return TensorType(x.dtype, None)
        numbers = as_numbers(entries)
        if numbers is not None:
            return TensorType(x.dtype, _with_ones(x.shape, numbers))
        rank = len(x.shape) + len(entries)
        return TensorType(x.dtype, (1,) * rank if product(x.shape) == 1 else unknown_shape(rank))

    def compute(self, x: Array, axes: Array) -> Array:
        return x.reshape(_with_ones(x.shape, axes.ravel().tolist()))

    def formula(self, x: Term, axes: Term, *, node: Node) -> Term:
        return _as_reshape(x, axes, node)


def _with_ones(shape: Shape, axes: Sequence[int]) -> list[Any]:
    sizes = list(shape)
    for axis in sorted(normal_axes(axes, len(shape) + len(axes))):
        sizes.insert(axis, 1)
    return sizes


def _as_reshape(x: Term, axes: Term | None, node: Node) -> Term:
    if axes is not None and axes.known is None:
        raise NotApplicable("its axes are known only at run time")
    return x.reshape(node.outputs[0].dims)
