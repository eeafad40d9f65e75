"""Values with arithmetic, in which formulas and rules are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from attrs import define
from numpy.typing import ArrayLike, DTypeLike

from irfront import symbolic
from irfront.errors import Error, quote
from irfront.ir.builder import Builder
from irfront.ir.domain import standard_op
from irfront.ir.dtypes import INT64, INTEGERS, Array, DType, as_dtype, working_dtype
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.sizes import emit_sizes, reshape_literal
from irfront.ir.types import Shape

Operand: TypeAlias = "Term | symbolic.Dim | float | np.generic | Array"
"""A number, array or size that is combined with a term takes that term's element type."""
Sizes: TypeAlias = "Term | Iterable[symbolic.Size]"
"""A list of sizes, or an int64 vector that holds them."""

_END = np.iinfo(np.int64).max


@define(eq=False, repr=False)
class Term:
    """A value with arithmetic: each operator and method emits a node, and returns its result.

    It has `+ - * / % ** @`, `abs`, `< <= > >=`, and `& | ^ ~` for booleans. They mean what
    ONNX's operators do, so `/` truncates integers.
    """

    b: Builder
    """The builder that the nodes go to."""
    value: Value
    """The value that it stands for."""

    __array_ufunc__ = None  # So that NumPy leaves `array * term` to the term.

    def __repr__(self) -> str:
        return f"<Term {quote(self.value.name)}: {self.value.type}>"

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        """The sizes. Raises `NotApplicable` if the rank is unknown."""
        return self.value.dims

    @property
    def rank(self) -> int:
        """The number of axes. Raises `NotApplicable` if that is unknown."""
        return len(self.value.dims)

    @property
    def known(self) -> Array | None:
        """Internal: the elements, if they are few and the same in every run."""
        return self.value.known

    # Making terms

    def apply(self, op: Op, *others: Operand | None) -> Term:
        """The first output of `op`, with this term as its first input and `others` after it."""
        return self.apply_many(op, *others, outputs=1)[0]

    def apply_many(self, op: Op, *others: Operand | None, outputs: int) -> list[Term]:
        """Like `apply`, but gives a list of the first `outputs` outputs."""
        operands = [None if other is None else self.like(other).value for other in others]
        values = self.b.emit_many(op, self.value, *operands, outputs=outputs)
        return [Term(self.b, value) for value in values]

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Term:
        """A constant, by default of this term's element type."""
        return Term(self.b, self.b.constant(array, self.dtype if dtype is None else dtype))

    def like(self, operand: Operand) -> Term:
        """Internal: `operand` as a term. A number, array or size takes this element type."""
        if isinstance(operand, Term):
            return operand
        if isinstance(operand, symbolic.Dim):
            return self.size(operand).cast(self.dtype)
        with np.errstate(invalid="ignore"):
            term = self.constant(operand)
        if self.dtype in INTEGERS and not np.all(term.value.constant == operand):
            raise Error(f"{quote(self.value.name)} holds integers, so cast it to use {operand}")
        return term

    def sizes(self, sizes: Sizes) -> Term:
        """An int64 vector of these sizes, which may be symbolic."""
        if isinstance(sizes, Term):
            return sizes
        return Term(self.b, emit_sizes(self.b, sizes, near=[self.value]))

    def size(self, size: symbolic.Size) -> Term:
        """Internal: an int64 scalar that holds a size."""
        if isinstance(size, symbolic.Dim) or size > _END:
            return self.sizes([size]).reshape(())
        return self.constant(size, INT64)

    def arange(self, stop: symbolic.Size | Term) -> Term:
        """The int64 vector 0, 1, ... below `stop`."""
        limit = stop if isinstance(stop, Term) else self.size(stop)
        return self.size(0).apply(standard_op("Range"), limit, 1)

    def shape_term(self) -> Term:
        """Internal: the shape as an int64 vector, also where the rank is unknown."""
        return self.apply(standard_op("Shape"))

    def full(self, fill: float, dtype: DTypeLike | None = None) -> Term:
        """Internal: a tensor of this shape that is filled with `fill`."""
        return self.constant(fill, dtype).expand(self.shape_term())

    # Element types

    def cast(self, dtype: DTypeLike) -> Term:
        """The same numbers with another element type."""
        return (
            self
            if as_dtype(dtype) == self.dtype
            else self.apply(standard_op("Cast", to=as_dtype(dtype)))
        )

    def widen(self) -> Term:
        """The same numbers in float32, if this is a narrower float. Otherwise this term."""
        return self.cast(working_dtype(self.dtype))

    # Elementwise

    def __add__(self, other: Operand) -> Term:
        return self.apply(standard_op("Add"), other)

    def __sub__(self, other: Operand) -> Term:
        return self.apply(standard_op("Sub"), other)

    def __mul__(self, other: Operand) -> Term:
        return self.apply(standard_op("Mul"), other)

    def __truediv__(self, other: Operand) -> Term:
        return self.apply(standard_op("Div"), other)

    def __mod__(self, other: Operand) -> Term:
        return self.apply(standard_op("Mod"), other)

    def __pow__(self, other: Operand) -> Term:
        return self.apply(standard_op("Pow"), other)

    def __matmul__(self, other: Operand) -> Term:
        return self.apply(standard_op("MatMul"), other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Term:
        return self.like(other) / self

    def __rmod__(self, other: Operand) -> Term:
        return self.like(other) % self

    def __rpow__(self, other: Operand) -> Term:
        return self.like(other) ** self

    def __rmatmul__(self, other: Operand) -> Term:
        return self.like(other) @ self

    def __neg__(self) -> Term:
        return self.apply(standard_op("Neg"))

    def __abs__(self) -> Term:
        return self.apply(standard_op("Abs"))

    def __lt__(self, other: Operand) -> Term:
        return self._condition("Less", other)

    def __le__(self, other: Operand) -> Term:
        return self._condition("LessOrEqual", other)

    def __gt__(self, other: Operand) -> Term:
        return self._condition("Greater", other)

    def __ge__(self, other: Operand) -> Term:
        return self._condition("GreaterOrEqual", other)

    def __and__(self, other: Operand) -> Term:
        return self._condition("And", other)

    def __or__(self, other: Operand) -> Term:
        return self._condition("Or", other)

    def __xor__(self, other: Operand) -> Term:
        return self._condition("Xor", other)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def __invert__(self) -> Term:
        return self._condition("Not")

    def equals(self, other: Operand) -> Term:
        """Where the two are equal. Use it in place of `==`."""
        return self._condition("Equal", other)

    def _condition(self, op_type: str, *others: Operand) -> Term:
        return _Condition(self.b, self.apply(standard_op(op_type), *others).value)

    def __eq__(self, other: object) -> bool:
        if other is not self and isinstance(other, Term | int | float | np.number | np.ndarray):
            raise Error("`==` and `!=` do not compare the elements of a term: use `x.equals(y)`")
        return other is self

    __hash__ = object.__hash__

    def maximum(self, other: Operand) -> Term:
        """The greater of the two, element by element."""
        return self.apply(standard_op("Max"), other)

    def minimum(self, other: Operand) -> Term:
        """The lesser of the two, element by element."""
        return self.apply(standard_op("Min"), other)

    def where(self, chosen: Operand, otherwise: Operand) -> Term:
        """`chosen` where this is true, and `otherwise` elsewhere. One of them must be a term."""
        model = chosen if isinstance(chosen, Term) else otherwise
        if not isinstance(model, Term):
            raise Error("`where` needs a term for its element type, such as `x.constant(1)`")
        return self.apply(standard_op("Where"), model.like(chosen), model.like(otherwise))

    def exp(self) -> Term:
        """e to the power of each element."""
        return self.apply(standard_op("Exp"))

    def log(self) -> Term:
        """The natural logarithm."""
        return self.apply(standard_op("Log"))

    def sqrt(self) -> Term:
        """The square root."""
        return self.apply(standard_op("Sqrt"))

    def floor(self) -> Term:
        """Each element rounded down."""
        return self.apply(standard_op("Floor"))

    def ceil(self) -> Term:
        """Each element rounded up."""
        return self.apply(standard_op("Ceil"))

    def round(self) -> Term:
        """Each element rounded to the nearest whole number, with ties to even."""
        return self.apply(standard_op("Round"))

    # Axes

    def reduce(self, cls: Callable[..., Op], axes: Sizes | int, *, keepdims: bool = False) -> Term:
        """A reduction such as `ops.ReduceMax` over `axes`. Empty `axes` reduce no axis."""
        vector = self.sizes([int(axes)] if isinstance(axes, int | np.integer) else axes)
        if vector.value.shape == (0,):
            return self.apply(cls(keepdims=keepdims, noop_with_empty_axes=True), vector)
        return self.apply(cls(keepdims=keepdims), vector)

    def sum(self, axes: Sizes | int, *, keepdims: bool = False) -> Term:
        """The sum over `axes`."""
        return self.reduce(partial(standard_op, "ReduceSum"), axes, keepdims=keepdims)

    def mean(self, axes: Sizes | int, *, keepdims: bool = False) -> Term:
        """The mean over `axes`."""
        return self.reduce(partial(standard_op, "ReduceMean"), axes, keepdims=keepdims)

    def max(self, axes: Sizes | int, *, keepdims: bool = False) -> Term:
        """The greatest element over `axes`."""
        return self.reduce(partial(standard_op, "ReduceMax"), axes, keepdims=keepdims)

    def min(self, axes: Sizes | int, *, keepdims: bool = False) -> Term:
        """The least element over `axes`."""
        return self.reduce(partial(standard_op, "ReduceMin"), axes, keepdims=keepdims)

    def reshape(self, shape: Sizes) -> Term:
        """The same elements in `shape`, whose sizes may be symbolic. Unlike in ONNX, 0 means 0."""
        if isinstance(shape, Term):
            return self.apply(standard_op("Reshape", allowzero=True), shape)
        target = tuple(shape)
        if target == self.value.shape:
            return self
        if (literal := reshape_literal(self.value.shape, target)) is not None:
            return self.apply(standard_op("Reshape"), self.sizes(literal))
        return self.apply(standard_op("Reshape", allowzero=True), self.sizes(target))

    def unsqueeze(self, *axes: int) -> Term:
        """With new axes of size 1, at these positions of the result."""
        return self.apply(standard_op("Unsqueeze"), self.sizes(axes)) if axes else self

    def squeeze(self, *axes: int) -> Term:
        """Without these axes, which must have size 1. It removes no others."""
        return self.apply(standard_op("Squeeze"), self.sizes(axes)) if axes else self

    def transpose(self, *perm: int) -> Term:
        """With its axes in this order, which lists all of them."""
        if perm == tuple(range(len(perm))) and len(self.value.shape or perm) == len(perm):
            return self
        return self.apply(standard_op("Transpose", perm=perm))

    def move_axis(self, source: int, destination: int) -> Term:
        """With one axis moved to another position."""
        if not all(-self.rank <= axis < self.rank for axis in (source, destination)):
            raise Error(f"cannot move axis {source} to {destination} at rank {self.rank}")
        perm = list(range(self.rank))
        perm.insert(destination % self.rank, perm.pop(source))
        return self.transpose(*perm)

    def expand(self, shape: Sizes) -> Term:
        """Broadcast against `shape`."""
        return self.apply(standard_op("Expand"), self.sizes(shape))

    def slice(
        self, axis: int, start: symbolic.Size | None, stop: symbolic.Size | None, step: int = 1
    ) -> Term:
        """What `[start:stop:step]` gives along `axis`."""
        first, last = (0, _END) if step > 0 else (-1, -_END)
        operands = (first if start is None else start, last if stop is None else stop, axis, step)
        return self.apply(standard_op("Slice"), *(self.sizes([operand]) for operand in operands))

    def gather(self, indices: Term | ArrayLike, axis: int = 0) -> Term:
        """The slices at `indices` along `axis`."""
        positions = indices if isinstance(indices, Term) else self.constant(indices, INT64)
        return self.apply(standard_op("Gather", axis=axis), positions)

    def pad(
        self,
        before: Iterable[symbolic.Size],
        after: Iterable[symbolic.Size],
        fill: Operand | None = None,
    ) -> Term:
        """Padded with `fill` or zeros. `before` and `after` have a count for each axis."""
        return self.apply(standard_op("Pad"), self.sizes([*before, *after]), fill)

    def concat(self, *others: Term, axis: int = 0) -> Term:
        """This term and `others`, joined along `axis`."""
        return self.apply(standard_op("Concat", axis=axis), *others) if others else self


class _Condition(Term):
    """The result of a comparison. Python would take it as true in `if x < 0` or `max(x, 0)`."""

    def __bool__(self) -> bool:
        raise Error("a comparison of terms is neither true nor false: use `(x < 0).where(a, b)`")


def concat(terms: Sequence[Term], axis: int = 0) -> Term:
    """`terms` joined along `axis`."""
    return terms[0].concat(*terms[1:], axis=axis)
