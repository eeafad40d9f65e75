"""StableHLO's values, with methods that choose between its static and dynamic operations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.mlir import syntax
from irfront.mlir.stablehlo.barriers import Form, Kind, needs_barriers
from irfront.mlir.syntax import Ref, Region, integers

if TYPE_CHECKING:
    from irfront.mlir.stablehlo.function import MainFunction

Operand: TypeAlias = "Tensor | float"
"""Beside a tensor, a number takes its element type, and a smaller tensor is broadcast."""

_UNKNOWN = Form()
_ON_BOOLEANS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


@frozen(eq=False)
class Tensor:
    """An SSA value with its exact shape. Operators and methods emit operations."""

    function: MainFunction
    name: str
    dtype: ir.DType
    shape: ir.Shape
    form: Form = _UNKNOWN

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> tuple[ir.DType, ir.Shape]:
        return self.dtype, self.shape

    @property
    def ref(self) -> Ref:
        return Ref(self.name, syntax.tensor_type(self.dtype, self.shape))

    def apply(
        self,
        name: str,
        *others: Tensor,
        dtype: ir.DType | None = None,
        shape: Iterable[symbolic.Size] | None = None,
        regions: Sequence[Region] = (),
        **attributes: object,
    ) -> Tensor:
        """An operation on this tensor and `others`. By default, its result has this type."""
        type_ = self.dtype if dtype is None else dtype, self.shape if shape is None else shape
        return self.function.emit(name, (self, *others), [type_], *regions, **attributes)[0]

    def scalar(self, number: float) -> Tensor:
        """A constant of this element type."""
        return self.function.literal(number, self.dtype)

    def like(self, operand: Operand) -> Tensor:
        """`operand` in this shape."""
        return (operand if isinstance(operand, Tensor) else self.scalar(operand)).expand(self.shape)

    # Elementwise

    def cast(self, dtype: ir.DType) -> Tensor:
        if dtype == self.dtype:
            return self
        return self.compare("NE", 0) if dtype == ir.BOOL else self.apply("convert", dtype=dtype)

    def widen(self) -> Tensor:
        """In float32, if this is a narrower float."""
        return self.cast(ir.working_dtype(self.dtype))

    def combine(self, name: str, other: Operand) -> Tensor:
        """A binary operation. Compilers disagree on the arithmetic of i1, so that becomes logic."""
        name = _ON_BOOLEANS.get(name, name) if self.dtype == ir.BOOL else name
        b = self.like(other)
        hides_a, hides_b = needs_barriers(name, self.form, b.form, self.dtype)
        y = (self.hidden() if hides_a else self).apply(name, b.hidden() if hides_b else b)
        is_square = name == "multiply" and b is self
        return evolve(y, form=evolve(y.form, power="square")) if is_square else y

    def hidden(self) -> Tensor:
        """This tensor behind a barrier, so that the compiler cannot use how it was computed."""
        return self.apply("optimization_barrier")

    def compare(self, direction: str, other: Operand) -> Tensor:
        attribute = f"#stablehlo<comparison_direction {direction}>"
        return self.apply(
            "compare", self.like(other), dtype=ir.BOOL, comparison_direction=attribute
        )

    def __add__(self, other: Operand) -> Tensor:
        return self.combine("add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.combine("subtract", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.combine("multiply", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.combine("divide", other)

    def __and__(self, other: Operand) -> Tensor:
        return self.combine("and", other)

    def __or__(self, other: Operand) -> Tensor:
        return self.combine("or", other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.compare("LT", other)

    def __le__(self, other: Operand) -> Tensor:
        return self.compare("LE", other)

    def __ge__(self, other: Operand) -> Tensor:
        return self.compare("GE", other)

    def equals(self, other: Operand) -> Tensor:
        return self.compare("EQ", other)

    def is_nan(self) -> Tensor:
        return self.compare("NE", self)

    def where(self, chosen: Tensor, otherwise: Operand) -> Tensor:
        """`chosen` where this condition holds. A scalar condition holds for all elements."""
        other = chosen.like(otherwise)
        return self.apply("select", chosen, other, dtype=chosen.dtype, shape=chosen.shape)

    def poison_unless(self, condition: Tensor) -> Tensor:
        """This tensor if a scalar `condition` holds. Otherwise NaN, an extreme integer or true."""
        fill: Any = self.dtype == ir.BOOL or math.nan
        if ir.is_integer(self.dtype):
            lowest, highest = ir.value_range(self.dtype)
            fill = lowest or highest
        return condition.where(self, fill)

    # Axes

    def reshape(self, sizes: Iterable[symbolic.Size]) -> Tensor:
        shape = tuple(sizes)
        if same_shape(self.shape, shape):
            return self
        if symbolic.is_static(shape):
            return self.apply("reshape", shape=shape)
        return self.apply("dynamic_reshape", self.function.sizes(shape), shape=shape)

    def expand(self, shape: ir.Shape, axes: Iterable[int] | None = None) -> Tensor:
        """Broadcast to `shape`, where this tensor's axes become `axes`: by default, the last."""
        if same_shape(self.shape, shape):
            return self
        places = integers(range(len(shape) - self.rank, len(shape)) if axes is None else axes)
        name, sizes = "broadcast_in_dim", []
        if not symbolic.is_static(shape + self.shape):
            name, sizes = "dynamic_broadcast_in_dim", [self.function.sizes(shape)]
        y = self.apply(name, *sizes, shape=shape, broadcast_dimensions=places)
        # XLA regroups a broadcast scalar as it does a constant.
        is_factor = self.form.kind is not Kind.CONSTANT and all(n == 1 for n in self.shape)
        return evolve(y, form=Form(Kind.CONSTANT)) if is_factor else y

    def transpose(self, perm: Sequence[int]) -> Tensor:
        shape = [self.shape[axis] for axis in perm]
        return self.apply("transpose", shape=shape, permutation=integers(perm))

    def reverse(self, axes: Sequence[int]) -> Tensor:
        return self.apply("reverse", dimensions=integers(axes)) if axes else self

    def slice(
        self,
        shape: ir.Shape,
        starts: Sequence[symbolic.Size] = (),
        steps: Sequence[symbolic.Size] = (),
    ) -> Tensor:
        """The part of this `shape` that begins at `starts`. The steps are positive."""
        starts, steps = starts or [0] * self.rank, steps or [1] * self.rank
        if same_shape(self.shape, shape):
            return self
        spans = (
            symbolic.maximum((size - 1) * step + 1, 0)
            for size, step in zip(shape, steps, strict=True)
        )
        limits = [
            symbolic.simplified(start + span) for start, span in zip(starts, spans, strict=True)
        ]
        bounds = {"start_indices": starts, "limit_indices": limits, "strides": steps}
        return self._static_or_dynamic("slice", "real_dynamic_slice", [], shape, bounds)

    def pad(
        self,
        fill: Tensor,
        low: Sequence[symbolic.Size],
        high: Sequence[symbolic.Size],
        gaps: Sequence[int] = (),
    ) -> Tensor:
        """With `fill` before, after and between the elements. A negative amount cuts some off."""
        gaps = gaps or [0] * self.rank
        if all(amount == 0 for amount in (*low, *high, *gaps)):
            return self
        shape = [
            symbolic.simplified(before + size + symbolic.maximum(size - 1, 0) * gap + after)
            for size, before, after, gap in zip(self.shape, low, high, gaps, strict=True)
        ]
        amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": gaps}
        return self._static_or_dynamic("pad", "dynamic_pad", [fill], shape, amounts)

    def _static_or_dynamic(
        self,
        static: str,
        dynamic: str,
        operands: Sequence[Tensor],
        shape: Sequence[symbolic.Size],
        vectors: dict[str, Sequence[symbolic.Size]],
    ) -> Tensor:
        """An operation that takes `vectors` as attributes, or its dynamic form with operands."""
        if all(map(symbolic.is_static, vectors.values())):
            attributes: dict[str, Any] = {key: integers(sizes) for key, sizes in vectors.items()}
            return self.apply(static, *operands, shape=shape, **attributes)
        sizes = map(self.function.sizes, vectors.values())
        return self.apply(dynamic, *operands, *sizes, shape=shape)

    def reduce(self, name: str, axes: Iterable[int]) -> Tensor:
        """Without `axes`, whose elements the binary operation `name` combines."""
        gone = tuple(axes)
        shape = [size for axis, size in enumerate(self.shape) if axis not in gone]
        initial, regions = self.neutral(name), [self.combiner(name)]
        return self.apply(
            "reduce", initial, shape=shape, regions=regions, dimensions=integers(gone)
        )

    def neutral(self, name: str) -> Tensor:
        """The scalar that the binary operation `name` can take in without effect."""
        lowest, highest = ir.value_range(self.dtype)
        return self.scalar({"add": 0, "multiply": 1, "maximum": lowest, "minimum": highest}[name])

    def combiner(self, name: str) -> Region:
        """A region that applies a binary operation to two elements."""
        return self.function.region([(self.dtype, ())] * 2, lambda a, b: a.combine(name, b))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`parts` joined along `axis`."""
    first, *others = parts
    total = symbolic.simplified(sum((part.shape[axis] for part in others), first.shape[axis]))
    shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
    return first.apply("concatenate", *others, shape=shape, dimension=axis) if others else first


def same_shape(a: ir.Shape, b: ir.Shape) -> bool:
    """Whether two shapes are sure to be equal."""
    return a == b or (len(a) == len(b) and all(map(symbolic.is_equal, a, b)))


def struct(name: str, **fields: int | Iterable[int]) -> str:
    """An attribute that says which axes play which part in a product, gather or scatter."""
    items = (f"{key} = {v if isinstance(v, int) else list(v)}" for key, v in fields.items())
    return f"#stablehlo.{name}<{', '.join(items)}>"
