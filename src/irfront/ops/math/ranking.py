"""Operators that find the greatest or least elements along an axis."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.bases import AlongAxis
from irfront.ops.terms.idioms import in_reverse_order
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_single, with_size
from irfront.ops.type_rules.operands import only_entry

__all__ = ["ArgMax", "ArgMin", "TopK"]

_NOTHING_TO_CHOOSE = "it cannot choose an element from an axis of size 0"


@frozen
class ArgReduction(AlongAxis):
    """The index of an extreme element: among equals the first, unless `select_last_index`."""

    traits = ir.Trait.DISCONTINUOUS
    family = ir.Family.REDUCTION

    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    largest: ClassVar[bool]

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, ir.NUMBERS)
        if x.shape is None:
            return ir.TensorType(ir.INT64, None)
        before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
        if x.shape[self.axis] == 0 and all(type(n) is int and n for n in before + after):
            raise Error(_NOTHING_TO_CHOOSE)
        return ir.TensorType(ir.INT64, (*before, 1, *after) if self.keepdims else before + after)

    def compute(self, x: ir.Array) -> ir.Array:
        axis = normal_axis(self.axis, x.ndim)
        length = x.shape[axis]
        if not length:
            x = np.empty((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
            if x.size:
                raise Error(_NOTHING_TO_CHOOSE)
        find = np.argmax if self.largest else np.argmin
        if self.select_last_index:
            index = length - 1 - find(np.flip(ir.widen(x), axis), axis, keepdims=self.keepdims)
        else:
            index = find(ir.widen(x), axis, keepdims=self.keepdims)
        return np.asarray(index, ir.INT64)

    def formula(self, x: ir.Term) -> ir.Term:
        """ArgMin through ArgMax or the reverse, on values whose order is reversed."""
        opposite = ArgMin if self.largest else ArgMax
        return in_reverse_order(x).apply(opposite(self.axis, self.keepdims, self.select_last_index))

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)

    def reduced_axes(self, node: ir.Node) -> Sequence[int]:
        return (self.axis,)


@frozen
class ArgMax(ArgReduction):
    """The index of the greatest element along an axis.

    As in NumPy, a NaN wins over every number. ONNX leaves that open.
    """

    largest = True


@frozen
class ArgMin(ArgReduction):
    """The index of the least element along an axis.

    As in NumPy, a NaN wins over every number. ONNX leaves that open.
    """

    largest = False


@frozen
class TopK(AlongAxis):
    """The `k` greatest or least elements along an axis, and their indices; equals stay in order.

    The result is sorted even if `sorted` is false. NaN counts as greater than every number.
    """

    traits = ir.Trait.DISCONTINUOUS
    family = ir.Family.REDUCTION

    axis: int = -1
    largest: bool = True
    sorted: bool = True

    def infer(self, x: ir.Value, k: ir.Value) -> tuple[ir.TensorType, ir.TensorType]:
        require_dtype(x, ir.NUMBERS)
        require_dtype(k, {ir.INT64})
        require_single(k)
        shape = x.shape
        if shape is not None:
            stated = only_entry(k)
            count = symbolic.fresh("k") if stated is None else stated
            problem = f"k is {count}, but must be between 0 and the axis' size, {shape[self.axis]}"
            symbolic.require_at_most(0, count, problem)
            symbolic.require_at_most(count, shape[self.axis], problem)
            shape = with_size(shape, self.axis, count)
        return ir.TensorType(x.dtype, shape), ir.TensorType(ir.INT64, shape)

    def compute(self, x: ir.Array, k: ir.Array) -> tuple[ir.Array, ir.Array]:
        axis, count = normal_axis(self.axis, x.ndim), k.item()
        if not 0 <= count <= x.shape[axis]:
            raise Error(f"k is {count}, but must be between 0 and the axis' size, {x.shape[axis]}")
        order = self._first(np.moveaxis(ir.widen(x), axis, -1), count)
        indices = np.moveaxis(order, -1, axis).astype(ir.INT64, order="C")
        return np.take_along_axis(x, indices, axis), indices

    def _first(self, rows: ir.Array, count: int) -> ir.Array:
        """The indices of the `count` winners of each row, best first."""
        if rows.dtype in ir.INTEGERS:
            keys = ~rows if self.largest else rows
        else:
            keys = -rows if self.largest else rows
            missing = np.isnan(rows)
            if missing.any():
                return np.lexsort((keys, missing ^ self.largest))[..., :count]
        if not 0 < count <= rows.shape[-1] // 8:
            return np.argsort(keys, stable=True)[..., :count]
        winners = _least_of_rows(keys, count)
        order = np.argsort(np.take_along_axis(keys, winners, -1), stable=True)
        return np.take_along_axis(winners, order, -1)


def _least_of_rows(keys: ir.Array, count: int) -> ir.Array:
    """The indices, in their own order, of the `count` least keys of each row, without a sort."""
    limit = np.partition(keys, count - 1)[..., count - 1 : count]
    chosen, tied = keys < limit, keys == limit
    vacancies = count - chosen.sum(-1, keepdims=True)
    chosen |= tied & (tied.cumsum(-1) <= vacancies)
    return np.nonzero(chosen)[-1].reshape(*keys.shape[:-1], count)
