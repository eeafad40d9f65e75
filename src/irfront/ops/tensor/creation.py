"""Operators that make a tensor from a description of it."""

import math
from fractions import Fraction

import attrs
import numpy as np
from attrs import frozen

from irfront import ops
from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.data import ArrayData, TensorData
from irfront.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT8,
    INT32,
    INT64,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    NUMBERS,
    SIGNED,
    STRING,
    UNSIGNED,
    Array,
    DType,
    dtype_name,
)
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.propagation.contents import as_contents
from irfront.ir.term import Term
from irfront.ir.traits import Family, InputRole, Trait
from irfront.ir.types import TensorType
from irfront.ops.terms.idioms import diagonals
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_possible_axis,
    require_rank,
    require_shape,
    same_dtype,
)
from irfront.ops.type_rules.operands import (
    Unknown,
    as_size,
    new_tensor,
    positive_part,
    scalar_entry,
    vector_entries,
)
from irfront.symbolic.dims import Size, ceil_div, maximum
from irfront.symbolic.facts import symbol_for

__all__ = ["Constant", "ConstantOfShape", "EyeLike", "OneHot", "Range"]

LITERAL_DTYPES = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}
"""The element type for each attribute of Constant that holds a literal, or with "s" a list."""

_FINEST_STEP = 1024


@frozen(kw_only=True)
class Constant(Op):
    """The tensor that its one attribute holds. A loaded graph has constant values instead."""

    traits = Trait.MOVEMENT
    family = Family.MOVEMENT

    value: TensorData | None = None
    sparse_value: TensorData | None = None
    value_float: float | None = None
    value_floats: tuple[float, ...] | None = None
    value_int: int | None = None
    value_ints: tuple[int, ...] | None = None
    value_string: str | None = None
    value_strings: tuple[str, ...] | None = None

    @property
    def data(self) -> TensorData:
        """The tensor, whichever attribute holds it."""
        given = [item for item in attrs.asdict(self, recurse=False).items() if item[1] is not None]
        if len(given) != 1:
            raise Error(f"it needs exactly one value attribute, not {len(given)}")
        ((name, value),) = given
        if isinstance(value, TensorData):
            return value
        return ArrayData.copy_of(value, LITERAL_DTYPES[name.removesuffix("s")])

    def infer(self) -> TensorType:
        return TensorType(self.data.dtype, self.data.shape)

    def compute(self) -> Array:
        return self.data.read()

    def formula(self, *, b: Builder) -> Term:
        return Term(b, b.constant(self.data))


@frozen
class ConstantOfShape(Op):
    """A tensor of the given shape that is filled with `value`; by default, float32 zeros."""

    traits = Trait.MOVEMENT
    input_roles = {"shape": InputRole.SIZE}
    family = Family.MOVEMENT

    value: TensorData | None = None

    def canonical(self, shape: Value) -> Op:
        return ConstantOfShape(ArrayData(self._fill().reshape(1)))

    def infer(self, shape: Value) -> TensorType:
        dtype, entries = self._fill().dtype, vector_entries(shape)
        if entries is None:
            return TensorType(dtype, None)
        return new_tensor(dtype, (as_size(entry, "a size") for entry in entries))

    def compute(self, shape: Array) -> Array:
        return np.full(shape.tolist(), self._fill())

    def formula(self, shape: Term) -> Term:
        fill = self._fill()
        if fill.dtype in NARROW_FLOATS | NARROW_INTEGERS:  # ONNX's Expand does not take these.
            filled = shape.constant(fill, FLOAT32).expand(shape)
            return filled.apply(ops.Cast(to=fill.dtype, saturate=False))
        return shape.constant(fill, fill.dtype).expand(shape)

    def _fill(self) -> Array:
        if self.value is None:
            return np.zeros((), FLOAT32)
        if self.value.size != 1:
            raise Error(f"value must hold a single element, not {self.value.size}")
        return self.value.read().reshape(())


@frozen
class Range(Op):
    """The numbers from `start` up to `limit`, `delta` apart.

    Each is `start + i * delta`, as specified. ONNX Runtime adds `delta` again and again, which
    drifts for floats.
    """

    traits = Trait.MOVEMENT
    input_roles = {"start": InputRole.SIZE, "limit": InputRole.SIZE, "delta": InputRole.SIZE}
    family = Family.MOVEMENT

    stash_type: DType = FLOAT32

    def infer(self, start: Value, limit: Value, delta: Value) -> TensorType:
        require_dtype(start, FLOATS | SIGNED - {INT8})
        if self.stash_type not in FLOATS:
            raise Error(f"stash_type must be a float type, not {dtype_name(self.stash_type)}")
        return new_tensor(same_dtype(start, limit, delta), (_range_size(start, limit, delta),))

    def track(self, start: Value, limit: Value, delta: Value) -> Array | None:
        first, step = scalar_entry(start), scalar_entry(delta)
        count = _range_size(start, limit, delta)
        if isinstance(first, Unknown) or isinstance(step, Unknown) or not isinstance(count, int):
            return None
        entries = (first + position * step for position in range(count))
        return as_contents(entries) if start.dtype in SIGNED else None

    def compute(self, start: Array, limit: Array, delta: Array) -> Array:
        dtype = start.dtype
        working = self.stash_type if dtype in FLOATS and dtype.itemsize < 4 else dtype
        steps = np.arange(_count(start.item(), limit.item(), delta.item())).astype(working)
        result: Array = start.astype(working).ravel() + steps * delta.astype(working).ravel()
        return result.astype(dtype, copy=False)


def _count(start: float, limit: float, delta: float) -> int:
    if delta == 0:
        raise Error("delta cannot be 0")
    if isinstance(delta, int):
        return max(-int((start - limit) // delta), 0)
    steps = (limit - start) / delta
    if math.isnan(steps) or steps == math.inf:
        raise Error(f"the range from {start} to {limit} by {delta} has no end")
    return math.ceil(max(steps, 0))


def _range_size(start: Value, limit: Value, delta: Value) -> Size:
    first, last, step = map(scalar_entry, (start, limit, delta))
    if start.known is not None and limit.known is not None and delta.known is not None:
        return _count(start.known.item(), limit.known.item(), delta.known.item())
    if step == 0:
        raise Error("delta cannot be 0")
    scale = 1
    if delta.known is not None and isinstance(step, Unknown) and np.isfinite(delta.known).all():
        ratio = Fraction(delta.known.item())
        if ratio.denominator <= _FINEST_STEP:
            step, scale = ratio.as_integer_ratio()
    if not (isinstance(first, Unknown) or isinstance(last, Unknown) or isinstance(step, Unknown)):
        return maximum(ceil_div((last - first) * scale, step), 0)
    if isinstance(last, Unknown) and (first, step, scale) == (0, 1, 1) and limit.dtype in SIGNED:
        return positive_part(last)
    return symbol_for((Range, first, last, step, scale), "size")


@frozen
class EyeLike(Op):
    """A matrix of the input's shape, with ones on the diagonal `k` and zeros elsewhere."""

    traits = Trait.MOVEMENT
    family = Family.MOVEMENT

    dtype: DType | None = None
    k: int = 0

    def canonical(self, x: Value) -> Op:
        return EyeLike(x.dtype, self.k) if self.dtype is None else self

    def infer(self, x: Value) -> TensorType:
        require_dtype(x, NUMBERS | {BOOL})
        if self.dtype is None or self.dtype not in NUMBERS | {BOOL}:
            raise Error("dtype must be a type of real numbers, or bool")
        return TensorType(self.dtype, require_rank(x, 2))

    def compute(self, x: Array) -> Array:
        rows, columns = x.shape
        dtype = x.dtype if self.dtype is None else self.dtype
        return np.eye(rows, columns, max(self.k, -rows), dtype)

    def formula(self, x: Term) -> Term:
        return diagonals(x).equals(self.k).cast(x.dtype if self.dtype is None else self.dtype)


@frozen
class OneHot(Op):
    """A new axis of size `depth` that holds `values[1]` at each index and `values[0]` elsewhere.

    Float indices and depths are truncated. An index that is out of range marks nothing.
    As in ONNX Runtime, a negative one counts from the end even at opset 9, which forbids it.
    """

    traits = Trait.MOVEMENT
    input_roles = {"depth": InputRole.SCALE}
    family = Family.MOVEMENT

    axis: int = -1

    def canonical(self, indices: Value, depth: Value, values: Value) -> Op:
        if indices.shape is None:
            require_possible_axis(self.axis)
            return self
        return OneHot(normal_axis(self.axis, len(indices.shape) + 1))

    def infer(self, indices: Value, depth: Value, values: Value) -> TensorType:
        require_dtype(indices, NUMBERS)
        require_dtype(depth, NUMBERS)
        require_shape(values, (2,))
        entry = scalar_entry(depth)
        size = as_size(entry if depth.known is None else _whole_depth(depth.known), "depth")
        if indices.shape is None:
            return TensorType(values.dtype, None)
        shape = (*indices.shape[: self.axis], size, *indices.shape[self.axis :])
        return new_tensor(values.dtype, shape)

    def compute(self, indices: Array, depth: Array, values: Array) -> Array:
        axis, size = normal_axis(self.axis, indices.ndim + 1), _whole_depth(depth)
        wanted = np.expand_dims(indices, axis).astype(INT64)
        if indices.dtype.kind != "u":
            wanted = np.where(wanted < 0, wanted + size, wanted)
        positions = np.arange(size).reshape([size] + [1] * (indices.ndim - axis))
        is_marked: Array = wanted == positions
        return values.take(is_marked.view(np.uint8))

    def formula(self, indices: Term, depth: Term, values: Term) -> Term:
        size = depth.cast(INT64).reshape(())
        wanted = indices.cast(INT64).unsqueeze(self.axis)
        if indices.dtype not in UNSIGNED:
            wanted = (wanted < 0).where(wanted + size, wanted)
        axes_after = -1 - self.axis if self.axis < 0 else indices.rank - self.axis
        positions = size.arange(size).unsqueeze(*range(1, axes_after + 1))
        return values.gather(wanted.equals(positions).cast(INT32))


def _whole_depth(depth: Array) -> int:
    number = depth.item()
    if not 0 <= number < math.inf:
        raise Error(f"depth must be a number from 0 up, not {number}")
    return int(number)
