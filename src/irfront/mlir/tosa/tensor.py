"""A tensor of the TOSA program, with arithmetic.

Its axes are stored in any order, and move only when an operation needs another. So a network stays
in NHWC from its first convolution to its last. Integers carry bounds, which show where int32 can
stand in for int64 and where RESCALE is defined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, frozen

from irfront import ir
from irfront.errors import NotApplicable
from irfront.mlir.syntax import Ref
from irfront.mlir.tosa.function import (
    INT16,
    MAX_OPERANDS,
    MainFunction,
    is_narrowed,
    offset_of,
    storage_of,
    tensor_type,
)

Axes: TypeAlias = tuple[int, ...]
Bounds: TypeAlias = tuple[int, int]
Operand: TypeAlias = "Tensor | ir.Array | float"

PROPAGATE = "#tosa.nan_mode<PROPAGATE>"
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def _no_bias(bias: ir.Array) -> None:
    return None


@frozen(eq=False)
class Tensor:
    """The result of an operation, or a constant that is written once something reads it."""

    function: MainFunction
    dtype: ir.DType
    """The type in the graph, which `storage_of` maps to TOSA's."""
    shape: Axes
    source: Ref | ir.Array
    order: Axes
    """The axes in the order in which they are stored."""
    bounds: Bounds
    """The least and the greatest that an integer element can be."""
    with_bias: Callable[[ir.Array], Tensor | None] = _no_bias
    """For a convolution's result: the same convolution with this bias, if it can hold it."""

    @staticmethod
    def of(
        function: MainFunction,
        source: Ref | ir.Array,
        dtype: ir.DType,
        shape: Iterable[int],
        order: Iterable[int] | None = None,
    ) -> Tensor:
        """A tensor with the bounds of its elements, or else of its type."""
        shape, bounds = tuple(shape), range_of(dtype)
        if isinstance(source, np.ndarray) and source.size and dtype in ir.INTEGERS:
            bounds = int(source.min()), int(source.max())
        order = tuple(range(len(shape)) if order is None else order)
        return Tensor(function, dtype, shape, source, order, bounds)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> ir.Array | None:
        """The elements of a constant."""
        return self.source if isinstance(self.source, np.ndarray) else None

    @property
    def magnitude(self) -> int:
        return max(map(abs, self.bounds))

    def like(self, operand: Operand, dtype: ir.DType | None = None) -> Tensor:
        """`operand` as a tensor. A number or an array takes this element type."""
        if isinstance(operand, Tensor):
            return operand
        array = np.asarray(operand).astype(self.dtype if dtype is None else dtype, copy=False)
        return Tensor.of(self.function, array, array.dtype, array.shape)

    def within(self, *numbers: int) -> Tensor:
        """This tensor, known to lie between the least and the greatest of `numbers`."""
        low, high = range_of(self.dtype)
        if low <= min(numbers) and max(numbers) <= high:
            return evolve(self, bounds=(min(numbers), max(numbers)))
        if is_narrowed(self.dtype):
            raise NotApplicable(f"TOSA has no {self.dtype}, and its numbers may not fit in int32")
        return evolve(self, bounds=(low, high))

    # Operations

    def ref(self, order: Iterable[int] | None = None) -> Ref:
        """The SSA value with the axes in `order`, by default the natural one."""
        order = tuple(range(self.rank) if order is None else order)
        if isinstance(self.source, np.ndarray):
            self.within(*self.bounds)
            stored = self.source.transpose(order)
            if offset := offset_of(self.dtype):
                stored = stored.astype(ir.INT32) - offset
            return self.function.constant(stored.astype(storage_of(self.dtype), copy=False))
        sizes = [self.shape[axis] for axis in order]
        if self._long_axes(order) == self._long_axes(self.order):
            return self._reshaped(self.source, sizes)
        perms = f"array<i32: {', '.join(str(self.order.index(axis)) for axis in order)}>"
        return self.function.emit("transpose", [self.source], self._type(sizes), perms=perms)

    def result(
        self,
        name: str,
        operands: Sequence[Ref],
        shape: Sequence[int],
        order: Iterable[int],
        dtype: ir.DType | None = None,
        **attributes: object,
    ) -> Tensor:
        """The result of an operation, stored in `order`. It has this type unless one is given."""
        order, dtype = tuple(order), self.dtype if dtype is None else dtype
        type_ = tensor_type(storage_of(dtype), [shape[axis] for axis in order])
        ref = self.function.emit(name, operands, type_, **attributes)
        return Tensor.of(self.function, ref, dtype, shape, order)

    def apply(
        self,
        name: str,
        *others: Operand,
        dtype: ir.DType | None = None,
        settings: Sequence[Ref] = (),
        **attributes: object,
    ) -> Tensor:
        """An elementwise operation, in the layout of its largest operand. It broadcasts."""
        operands = [self, *map(self.like, others)]
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        operands = [x.with_rank(len(shape)) for x in operands]
        order = _best_order(operands)
        refs = [*(x.ref(order) for x in operands), *settings]
        return self.result(name, refs, shape, order, dtype, **attributes)

    def _moved(self, name: str, shape: Sequence[int], *lists: Sequence[int]) -> Tensor:
        """An operation that moves elements, with operands that have a number for each axis."""
        shapes = [self.function.shape([each[axis] for axis in self.order]) for each in lists]
        y = self.result(name, [self.ref(self.order), *shapes], shape, self.order)
        return y.within(*self.bounds)

    def along(self, name: str, axis: int, size: int, **attributes: object) -> Tensor:
        """An operation along one axis, which then has this `size`. It keeps the bounds."""
        shape, position = replaced(self.shape, axis, size), f"{self.order.index(axis)} : i32"
        operands = [self.ref(self.order)]
        y = self.result(name, operands, shape, self.order, None, axis=position, **attributes)
        return y.within(*self.bounds)

    def _type(self, sizes: Sequence[int]) -> str:
        return tensor_type(storage_of(self.dtype), sizes)

    def _reshaped(self, ref: Ref, sizes: Sequence[int]) -> Ref:
        return self.function.reshape(ref, self._type(sizes), sizes)

    def _long_axes(self, axes: Iterable[int]) -> list[int]:
        return [axis for axis in axes if self.shape[axis] != 1]

    # Layout

    def transpose(self, perm: Iterable[int]) -> Tensor:
        perm = tuple(perm)
        if self.array is not None:
            return self.like(self.array.transpose(perm))
        shape, order = tuple(self.shape[k] for k in perm), tuple(map(perm.index, self.order))

        def with_bias(bias: ir.Array) -> Tensor | None:
            y = self.with_bias(np.array(bias, ndmin=len(perm)).transpose(inverse(perm)))
            return y and y.transpose(perm)

        return evolve(self, shape=shape, order=order, with_bias=with_bias)

    def reshape(self, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if self.array is not None:
            return self.like(self.array.reshape(shape))
        order = tuple(range(len(shape)))
        old, new = self._long_axes(range(self.rank)), [k for k in order if shape[k] != 1]
        if [self.shape[k] for k in old] == [shape[k] for k in new]:  # Only 1s come or go.
            moved = (new[old.index(axis)] for axis in self._long_axes(self.order))
            order, source = (
                tuple(next(moved) if k in new else k for k in order),
                self.ref(self.order),
            )
        else:
            source = self.ref()
        source = self._reshaped(source, [shape[axis] for axis in order])

        def with_bias(bias: ir.Array) -> Tensor | None:
            is_row = bias.shape[-1:] == (bias.size,) == shape[-1:] == self.shape[-1:]
            y = self.with_bias(bias.ravel()) if is_row else None
            return y and y.reshape(shape)

        return evolve(self, shape=shape, source=source, order=order, with_bias=with_bias)

    def with_rank(self, rank: int) -> Tensor:
        """With leading axes of size 1."""
        return self.reshape((1,) * (rank - self.rank) + self.shape)

    def expand(self, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        x = self.with_rank(len(shape))
        if x.shape == shape:
            return x
        if x.array is not None:
            return x.like(np.broadcast_to(x.array, shape))
        return x._moved("tile", shape, [a // b for a, b in zip(shape, x.shape, strict=True)])

    def slice(self, axis: int, start: int, size: int, step: int = 1) -> Tensor:
        """`size` elements along `axis`."""
        if size == self.shape[axis]:
            return self
        shape = replaced(self.shape, axis, size)
        if self.array is not None:
            return self.like(self.array.take(start + step * np.arange(size), axis))
        if step == 1 or size == 1:
            return self._moved("slice", shape, replaced([0] * self.rank, axis, start), shape)
        # SLICE has no steps, so take the first of each group of `step`.
        taken = min(size * step, self.shape[axis] - start)
        groups = self.slice(axis, start, taken).pad_axis(axis, 0, size * step - taken)
        return groups.grouped(axis, step, self.order).slice(2, 0, 1).ungrouped(self, axis)

    def grouped(self, axis: int, length: int, order: Axes | None = None) -> Tensor:
        """As `[outer, groups, length, inner]`, where `axis` is cut into the middle two."""
        order = order or self.order
        stored, position = self.transpose(order), order.index(axis)
        outer, inner = math.prod(stored.shape[:position]), math.prod(stored.shape[position + 1 :])
        return stored.reshape((outer, self.shape[axis] // length, length, inner))

    def ungrouped(self, model: Tensor, axis: int) -> Tensor:
        """Back in the layout of `model`, which was grouped along `axis`."""
        shape = replaced(model.shape, axis, self.shape[1] * self.shape[2])
        return self.reshape(shape[k] for k in model.order).transpose(inverse(model.order))

    def pad(self, before: Sequence[int], after: Sequence[int], fill: Operand = 0) -> Tensor:
        if not any((*before, *after)):
            return self
        value = self.like(fill).reshape([1])
        shape = [sum(each) for each in zip(before, self.shape, after, strict=True)]
        amounts = self.function.shape([n for k in self.order for n in (before[k], after[k])])
        y = self.result("pad", [self.ref(self.order), amounts, value.ref()], shape, self.order)
        return y.within(*self.bounds, *value.bounds)

    def pad_axis(self, axis: int, before: int, after: int) -> Tensor:
        """With zeros along one axis."""
        none = [0] * self.rank
        return self.pad(replaced(none, axis, before), replaced(none, axis, after))

    # Element types

    def widen(self) -> Tensor:
        """The same numbers in a type that has arithmetic: float32, or int32 and wider."""
        if self.dtype == ir.BOOL or self.dtype.itemsize >= 4:
            return self
        return self.cast(ir.INT32 if self.dtype in ir.INTEGERS else ir.FLOAT32)

    def cast(self, dtype: ir.DType) -> Tensor:
        """As ONNX's Cast: floats are truncated, and integers wrap around."""
        if dtype == self.dtype:
            return self
        if self.array is not None:
            return self.like(self.array, dtype)
        if offset := offset_of(self.dtype):
            low, high = self.bounds
            stored = evolve(
                self, dtype=storage_of(self.dtype), bounds=(low - offset, high - offset)
            )
            return (stored.cast(ir.INT32) + offset).cast(dtype)
        if dtype == ir.BOOL:
            return ~self.equals(0)
        if dtype in ir.FLOATS:
            return (self.cast(ir.INT8) if self.dtype == ir.BOOL else self).apply(
                "cast", dtype=dtype
            )
        if self.dtype in ir.FLOATS:
            whole = (self < 0).where(self.apply("ceil"), self.apply("floor"))
            return whole.apply("cast", dtype=ir.INT32).cast(dtype).within(*_full(dtype))
        x = self
        if offset := offset_of(dtype):
            x = x.cast(ir.INT32)
            x = x - offset if x.bounds[0] >= 0 else x.apply("bitwise_xor", offset)
        if storage_of(dtype) != storage_of(x.dtype):
            x = x.apply("cast", dtype=dtype)
        return evolve(x, dtype=dtype, with_bias=_no_bias).within(*self.bounds)

    # Arithmetic, on the types that `widen` gives

    def __add__(self, other: Operand) -> Tensor:
        b = self.like(other)
        return self.apply("add", b).within(*(p + q for p, q in _corners(self, b)))

    def __sub__(self, other: Operand) -> Tensor:
        b = self.like(other)
        return self.apply("sub", b).within(*(p - q for p, q in _corners(self, b)))

    def __mul__(self, other: Operand) -> Tensor:
        return self.multiply(other, 0)

    def multiply(self, other: Operand, shift: int) -> Tensor:
        """The product over `2**shift`, rounded with ties up."""
        b, places = self.like(other), self.like(np.array([shift]), ir.INT8).ref()
        corners = ((p * q + 2**shift // 2) >> shift for p, q in _corners(self, b))
        return self.apply("mul", b, settings=[places]).within(*corners)

    def __neg__(self) -> Tensor:
        zero = self.like(np.zeros(1)).ref()
        return self.apply("negate", settings=[zero, zero]).within(*(-n for n in self.bounds))

    def __abs__(self) -> Tensor:
        return self.apply("abs").within(0, self.magnitude)

    def maximum(self, other: Operand) -> Tensor:
        b = self.like(other)
        return self.apply("maximum", b, nan_mode=PROPAGATE).within(*map(max, _corners(self, b)))

    def minimum(self, other: Operand) -> Tensor:
        b = self.like(other)
        return self.apply("minimum", b, nan_mode=PROPAGATE).within(*map(min, _corners(self, b)))

    # Conditions

    def __gt__(self, other: Any) -> Tensor:
        return self._compare("greater", other)

    def __ge__(self, other: Any) -> Tensor:
        return self._compare("greater_equal", other)

    def __lt__(self, other: Any) -> Tensor:
        return self.like(other) > self

    def __le__(self, other: Any) -> Tensor:
        return self.like(other) >= self

    def equals(self, other: Operand) -> Tensor:
        return self._compare("equal", other)

    def _compare(self, name: str, other: Operand) -> Tensor:
        a, b = (x.cast(ir.INT32) if x.dtype == ir.BOOL else x for x in (self, self.like(other)))
        return a.widen().apply(name, b.widen(), dtype=ir.BOOL)

    def __and__(self, other: Tensor) -> Tensor:
        return self.apply("logical_and", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.apply("logical_or", other)

    def __invert__(self) -> Tensor:
        return self.apply("logical_not")

    def where(self, chosen: Operand, otherwise: Operand) -> Tensor:
        """`chosen` where this is true, and else `otherwise`. One of them must be a tensor."""
        model: Any = chosen if isinstance(chosen, Tensor) else otherwise
        a, b = model.like(chosen), model.like(otherwise)
        return self.apply("select", a, b, dtype=a.dtype).within(*a.bounds, *b.bounds)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`parts` joined along `axis`."""
    if len(parts) == 1:
        return parts[0]
    if storage_of(parts[0].dtype) == INT16:  # That would need an extension.
        return concat([part.widen() for part in parts], axis).cast(parts[0].dtype)
    if len(parts) > MAX_OPERANDS:
        starts = range(0, len(parts), MAX_OPERANDS)
        return concat([concat(parts[k : k + MAX_OPERANDS], axis) for k in starts], axis)
    first, order = parts[0], _best_order(parts)
    shape = replaced(first.shape, axis, sum(part.shape[axis] for part in parts))
    operands, position = [part.ref(order) for part in parts], f"{order.index(axis)} : i32"
    y = first.result("concat", operands, shape, order, axis=position)
    return y.within(*(bound for part in parts for bound in part.bounds))


def compacted(array: ir.Array) -> ir.Array:
    """`array` with the size 1 for each axis along which it does not vary."""
    for axis in range(array.ndim):
        if np.all(array == (first := array.take([0], axis))):
            array = first
    return array


def range_of(dtype: ir.DType) -> Bounds:
    """The integers of `dtype` that TOSA can hold."""
    low, high = _full(dtype)
    return max(low, INT32_MIN), min(high, INT32_MAX)


def replaced(numbers: Sequence[int], position: int, number: int) -> Axes:
    """`numbers` with another one at `position`."""
    return (*numbers[:position], number, *numbers[position + 1 :])


def inverse(perm: Sequence[int]) -> Axes:
    """The permutation that undoes `perm`."""
    return tuple(map(perm.index, range(len(perm))))


def _full(dtype: ir.DType) -> Bounds:
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if dtype in ir.INTEGERS else (0, 1)


def _corners(a: Tensor, b: Tensor) -> list[Bounds]:
    return [(p, q) for p in a.bounds for q in b.bounds]


def _best_order(operands: Sequence[Tensor]) -> Axes:
    """That of the largest operand that is no constant. A convolution's order wins a tie."""

    def weight(x: Tensor) -> tuple[bool, int, bool]:
        return x.array is None, math.prod(x.shape), x.order != tuple(range(x.rank))

    return max(operands, key=weight).order
