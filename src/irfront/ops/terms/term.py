"""Lets a rule read like the formula that it stands for.

@formula(ops.Softsign)
def softsign(op: ops.Softsign, x: Term) -> Term:
    return x / (1 + abs(x))
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import INT64, Array, DType, as_dtype, working_dtype
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.types import Shape
from irfront.ops.terms.sizes import emit_sizes, reshape_literal
from irfront.symbolic.dims import Dim, Size

Operand: TypeAlias = "Term | Dim | float | np.generic | Array"
"""Beside a term, a number, array or size takes that term's element type."""
Sizes: TypeAlias = "Term | Iterable[Size]"

_END = np.iinfo(np.int64).max


class Term:
    """A value with its builder. Operators and methods emit nodes and return new terms."""

    __array_ufunc__ = None  # so that `array * term` is left to the term

    def __init__(self, b: Builder, value: Value) -> None:
        self.b = b
        self.value = value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        """The sizes. If the rank is unknown, the rule that asks does not apply."""
        return self.value.dims

    @property
    def rank(self) -> int:
        return len(self.value.dims)

    @property
    def known(self) -> Array | None:
        return self.value.known

    # Making terms

    def apply(self, op: Op, *others: Operand | None) -> Term:
        """`op(self, *others)`."""
        return self.apply_many(op, *others, outputs=1)[0]

    def apply_many(self, op: Op, *others: Operand | None, outputs: int) -> list[Term]:
        operands = [None if other is None else self.like(other).value for other in others]
        values = self.b.emit_many(op, self.value, *operands, outputs=outputs)
        return [Term(self.b, value) for value in values]

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Term:
        """A constant, by default of this term's element type."""
        return Term(self.b, self.b.constant(array, self.dtype if dtype is None else dtype))

    def like(self, operand: Operand) -> Term:
        """`operand` as a term: itself if it is one, else with this term's element type."""
        if isinstance(operand, Term):
            return operand
        if isinstance(operand, Dim):
            return self.size(operand).cast(self.dtype)
        return self.constant(operand)

    def sizes(self, sizes: Sizes) -> Term:
        """An int64 vector of any sizes, symbolic ones too."""
        if isinstance(sizes, Term):
            return sizes
        return Term(self.b, emit_sizes(self.b, sizes, near=[self.value]))

    def size(self, size: Size) -> Term:
        """An int64 scalar."""
        if isinstance(size, Dim) or size > _END:
            return self.sizes([size]).reshape(())
        return self.constant(size, INT64)

    def arange(self, stop: Size | Term) -> Term:
        """The int64 vector 0, 1, ... below `stop`."""
        limit = stop if isinstance(stop, Term) else self.size(stop)
        return self.size(0).apply(ops.Range(), limit, 1)

    def shape_term(self) -> Term:
        """The shape as an int64 vector, also where the rank is unknown."""
        return self.apply(ops.Shape())

    def full(self, fill: float, dtype: DTypeLike | None = None) -> Term:
        """A tensor of this shape that holds `fill` throughout."""
        return self.constant(fill, dtype).expand(self.shape_term())

    # Element types

    def cast(self, dtype: DTypeLike) -> Term:
        return self if as_dtype(dtype) == self.dtype else self.apply(ops.Cast(to=as_dtype(dtype)))

    def widen(self) -> Term:
        """In float32, if this is a narrower float."""
        return self.cast(working_dtype(self.dtype))

    # Elementwise

    def __add__(self, other: Operand) -> Term:
        return self.apply(ops.Add(), other)

    def __sub__(self, other: Operand) -> Term:
        return self.apply(ops.Sub(), other)

    def __mul__(self, other: Operand) -> Term:
        return self.apply(ops.Mul(), other)

    def __truediv__(self, other: Operand) -> Term:
        """ONNX's Div, which truncates integers."""
        return self.apply(ops.Div(), other)

    def __mod__(self, other: Operand) -> Term:
        return self.apply(ops.Mod(), other)

    def __pow__(self, other: Operand) -> Term:
        return self.apply(ops.Pow(), other)

    def __matmul__(self, other: Operand) -> Term:
        return self.apply(ops.MatMul(), other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.apply(ops.Neg())

    def __abs__(self) -> Term:
        return self.apply(ops.Abs())

    def __lt__(self, other: Operand) -> Term:
        return self.apply(ops.Less(), other)

    def __le__(self, other: Operand) -> Term:
        return self.apply(ops.LessOrEqual(), other)

    def __gt__(self, other: Operand) -> Term:
        return self.apply(ops.Greater(), other)

    def __ge__(self, other: Operand) -> Term:
        return self.apply(ops.GreaterOrEqual(), other)

    def __and__(self, other: Operand) -> Term:
        return self.apply(ops.And(), other)

    def __or__(self, other: Operand) -> Term:
        return self.apply(ops.Or(), other)

    def __invert__(self) -> Term:
        return self.apply(ops.Not())

    def equals(self, other: Operand) -> Term:
        return self.apply(ops.Equal(), other)

    def maximum(self, other: Operand) -> Term:
        return self.apply(ops.Max(), other)

    def minimum(self, other: Operand) -> Term:
        return self.apply(ops.Min(), other)

    def where(self, chosen: Operand, otherwise: Operand) -> Term:
        """`chosen` where this condition holds. One of the two must be a term."""
        model = chosen if isinstance(chosen, Term) else self.like(otherwise)
        return self.apply(ops.Where(), model.like(chosen), model.like(otherwise))

    def exp(self) -> Term:
        return self.apply(ops.Exp())

    def log(self) -> Term:
        return self.apply(ops.Log())

    def sqrt(self) -> Term:
        return self.apply(ops.Sqrt())

    def floor(self) -> Term:
        return self.apply(ops.Floor())

    # Axes

    def reduce(self, cls: Callable[..., Op], axes: Sizes, *, keepdims: bool = False) -> Term:
        """A reduction such as `ops.ReduceMax` over `axes`; over none if there are none."""
        vector = self.sizes(axes)
        if vector.value.shape == (0,):
            return self.apply(cls(keepdims=keepdims, noop_with_empty_axes=True), vector)
        return self.apply(cls(keepdims=keepdims), vector)

    def sum(self, axes: Sizes, *, keepdims: bool = False) -> Term:
        return self.reduce(ops.ReduceSum, axes, keepdims=keepdims)

    def reshape(self, shape: Sizes) -> Term:
        """To `shape`, in which 0 means 0. A single symbolic size costs no nodes to compute."""
        if isinstance(shape, Term):
            return self.apply(ops.Reshape(allowzero=True), shape)
        target = tuple(shape)
        if target == self.value.shape:
            return self
        if (literal := reshape_literal(self.value.shape, target)) is not None:
            return self.apply(ops.Reshape(), self.sizes(literal))
        return self.apply(ops.Reshape(allowzero=True), self.sizes(target))

    def unsqueeze(self, *axes: int) -> Term:
        return self.apply(ops.Unsqueeze(), self.sizes(axes)) if axes else self

    def squeeze(self, *axes: int) -> Term:
        return self.apply(ops.Squeeze(), self.sizes(axes)) if axes else self

    def transpose(self, *perm: int) -> Term:
        return self if perm == tuple(range(len(perm))) else self.apply(ops.Transpose(perm=perm))

    def move_axis(self, source: int, destination: int) -> Term:
        perm = list(range(self.rank))
        perm.insert(destination % self.rank, perm.pop(source))
        return self.transpose(*perm)

    def expand(self, shape: Sizes) -> Term:
        return self.apply(ops.Expand(), self.sizes(shape))

    def slice(self, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Term:
        """As `[start:stop:step]` along `axis`."""
        first, last = (0, _END) if step > 0 else (-1, -_END)
        operands = (first if start is None else start, last if stop is None else stop, axis, step)
        return self.apply(ops.Slice(), *(self.sizes([operand]) for operand in operands))

    def gather(self, indices: Term | ArrayLike, axis: int = 0) -> Term:
        positions = indices if isinstance(indices, Term) else self.constant(indices, INT64)
        return self.apply(ops.Gather(axis=axis), positions)

    def pad(
        self, before: Iterable[Size], after: Iterable[Size], fill: Operand | None = None
    ) -> Term:
        """With `fill`, or zeros, added on both sides of each axis."""
        return self.apply(ops.Pad(), self.sizes([*before, *after]), fill)


def concat(terms: Sequence[Term], axis: int = 0) -> Term:
    """`terms` joined along `axis`."""
    first, *rest = terms
    return first.apply(ops.Concat(axis=axis), *rest) if rest else first
