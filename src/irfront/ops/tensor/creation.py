"""Operators that make a tensor from a description of it."""

import math
from fractions import Fraction

import attrs
import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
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

__all__ = ["Constant", "ConstantOfShape", "EyeLike", "OneHot", "Range"]

LITERAL_DTYPES = {"value_float": ir.FLOAT32, "value_int": ir.INT64, "value_string": ir.STRING}
"""The element type for each attribute of Constant that holds a literal, or with "s" a list."""

_FINEST_STEP = 1024


@frozen(kw_only=True)
class Constant(ir.Op):
    """The tensor that its one attribute holds. A loaded graph has constant values instead."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    value: ir.TensorData | None = None
    sparse_value: ir.TensorData | None = None
    value_float: float | None = None
    value_floats: tuple[float, ...] | None = None
    value_int: int | None = None
    value_ints: tuple[int, ...] | None = None
    value_string: str | None = None
    value_strings: tuple[str, ...] | None = None

    @property
    def data(self) -> ir.TensorData:
        """The tensor, whichever attribute holds it."""
        given = [item for item in attrs.asdict(self, recurse=False).items() if item[1] is not None]
        if len(given) != 1:
            raise Error(f"it needs exactly one value attribute, not {len(given)}")
        ((name, value),) = given
        if isinstance(value, ir.TensorData):
            return value
        return ir.ArrayData.copy_of(value, LITERAL_DTYPES[name.removesuffix("s")])

    def infer(self) -> ir.TensorType:
        return ir.TensorType(self.data.dtype, self.data.shape)

    def compute(self) -> ir.Array:
        return self.data.read()

    def formula(self, *, b: ir.Builder) -> ir.Term:
        return ir.Term(b, b.constant(self.data))


@frozen
class ConstantOfShape(ir.Op):
    """A tensor of the given shape that is filled with `value`; by default, float32 zeros."""

    traits = ir.Trait.MOVEMENT
    input_roles = {"shape": ir.InputRole.SIZE}
    family = ir.Family.MOVEMENT

    value: ir.TensorData | None = None

    def canonical(self, shape: ir.Value) -> ir.Op:
        return ConstantOfShape(ir.ArrayData(self.fill().reshape(1)))

    def infer(self, shape: ir.Value) -> ir.TensorType:
        dtype, entries = self.fill().dtype, vector_entries(shape)
        if entries is None:
            return ir.TensorType(dtype, None)
        return new_tensor(dtype, (as_size(entry, "a size") for entry in entries))

    def compute(self, shape: ir.Array) -> ir.Array:
        return np.full(shape.tolist(), self.fill())

    def formula(self, shape: ir.Term) -> ir.Term:
        fill = self.fill()
        if (
            fill.dtype in ir.NARROW_FLOATS | ir.NARROW_INTEGERS
        ):  # ONNX's Expand does not take these.
            filled = shape.constant(fill, ir.FLOAT32).expand(shape)
            return filled.apply(ops.Cast(to=fill.dtype, saturate=False))
        return shape.constant(fill, fill.dtype).expand(shape)

    def fill(self) -> ir.Array:
        """Internal: the element, at rank 0."""
        if self.value is None:
            return np.zeros((), ir.FLOAT32)
        if self.value.size != 1:
            raise Error(f"value must hold a single element, not {self.value.size}")
        return self.value.read().reshape(())


@frozen
class Range(ir.Op):
    """The numbers from `start` up to `limit`, `delta` apart.

    Element `i` is `start + i * delta`, as specified. ONNX Runtime keeps adding `delta`, which
    drifts for floats.
    """

    traits = ir.Trait.MOVEMENT
    input_roles = {
        "start": ir.InputRole.SIZE,
        "limit": ir.InputRole.SIZE,
        "delta": ir.InputRole.SIZE,
    }
    family = ir.Family.MOVEMENT

    stash_type: ir.DType = ir.FLOAT32

    def infer(self, start: ir.Value, limit: ir.Value, delta: ir.Value) -> ir.TensorType:
        require_dtype(start, ir.FLOATS | ir.SIGNED - {ir.INT8})
        if self.stash_type not in ir.FLOATS:
            raise Error(f"stash_type must be a float type, not {ir.dtype_name(self.stash_type)}")
        return new_tensor(same_dtype(start, limit, delta), (_range_size(start, limit, delta),))

    def track(self, start: ir.Value, limit: ir.Value, delta: ir.Value) -> ir.Array | None:
        first, step = scalar_entry(start), scalar_entry(delta)
        count = _range_size(start, limit, delta)
        if isinstance(first, Unknown) or isinstance(step, Unknown) or not isinstance(count, int):
            return None
        entries = (first + position * step for position in range(count))
        return ir.as_contents(entries) if start.dtype in ir.SIGNED else None

    def compute(self, start: ir.Array, limit: ir.Array, delta: ir.Array) -> ir.Array:
        dtype = start.dtype
        working = self.stash_type if dtype in ir.FLOATS and dtype.itemsize < 4 else dtype
        steps = np.arange(_count(start.item(), limit.item(), delta.item())).astype(working)
        result: ir.Array = start.astype(working).ravel() + steps * delta.astype(working).ravel()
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


def _range_size(start: ir.Value, limit: ir.Value, delta: ir.Value) -> symbolic.Size:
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
        return symbolic.maximum(symbolic.ceil_div((last - first) * scale, step), 0)
    if isinstance(last, Unknown) and (first, step, scale) == (0, 1, 1) and limit.dtype in ir.SIGNED:
        return positive_part(last)
    return symbolic.symbol_for((Range, first, last, step, scale), "size")


@frozen
class EyeLike(ir.Op):
    """A matrix of the input's shape, with ones on the diagonal `k` and zeros elsewhere."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    dtype: ir.DType | None = None
    k: int = 0

    def canonical(self, x: ir.Value) -> ir.Op:
        return EyeLike(x.dtype, self.k) if self.dtype is None else self

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, ir.NUMBERS | {ir.BOOL})
        if self.dtype is None or self.dtype not in ir.NUMBERS | {ir.BOOL}:
            raise Error("dtype must be a type of real numbers, or bool")
        return ir.TensorType(self.dtype, require_rank(x, 2))

    def compute(self, x: ir.Array) -> ir.Array:
        rows, columns = x.shape
        dtype = x.dtype if self.dtype is None else self.dtype
        return np.eye(rows, columns, max(self.k, -rows), dtype)

    def formula(self, x: ir.Term) -> ir.Term:
        return diagonals(x).equals(self.k).cast(x.dtype if self.dtype is None else self.dtype)


@frozen
class OneHot(ir.Op):
    """A new axis of size `depth` that holds `values[1]` at each index and `values[0]` elsewhere.

    Float indices and depths are truncated. An index that is out of range marks nothing.
    As in ONNX Runtime, a negative one counts from the end even at opset 9, which forbids it.
    """

    traits = ir.Trait.MOVEMENT
    input_roles = {"indices": ir.InputRole.POSITION, "depth": ir.InputRole.SCALE}
    family = ir.Family.MOVEMENT

    axis: int = -1

    def canonical(self, indices: ir.Value, depth: ir.Value, values: ir.Value) -> ir.Op:
        if indices.shape is None:
            require_possible_axis(self.axis)
            return self
        return OneHot(normal_axis(self.axis, len(indices.shape) + 1))

    def infer(self, indices: ir.Value, depth: ir.Value, values: ir.Value) -> ir.TensorType:
        require_dtype(indices, ir.NUMBERS)
        require_dtype(depth, ir.NUMBERS)
        require_shape(values, (2,))
        entry = scalar_entry(depth)
        size = as_size(entry if depth.known is None else _whole_depth(depth.known), "depth")
        if indices.shape is None:
            return ir.TensorType(values.dtype, None)
        shape = (*indices.shape[: self.axis], size, *indices.shape[self.axis :])
        return new_tensor(values.dtype, shape)

    def track(self, indices: ir.Value, depth: ir.Value, values: ir.Value) -> ir.Array | None:
        """PyTorch builds the repeats of `repeat_interleave` in this way."""
        choices = ir.contents_of(values)
        if choices is None or indices.known is None or depth.known is None:
            return None
        marks = self.compute(indices.known, depth.known, np.arange(2))
        return np.asarray(choices.take(marks))

    def formula(self, indices: ir.Term, depth: ir.Term, values: ir.Term) -> ir.Term:
        size = depth.cast(ir.INT64).reshape(())
        wanted = indices.cast(ir.INT64).unsqueeze(self.axis)
        if indices.dtype not in ir.UNSIGNED:
            wanted = (wanted < 0).where(wanted + size, wanted)
        axes_after = -1 - self.axis if self.axis < 0 else indices.rank - self.axis
        positions = size.arange(size).unsqueeze(*range(1, axes_after + 1))
        return values.gather(wanted.equals(positions).cast(ir.INT32))


def _whole_depth(depth: ir.Array) -> int:
    number = depth.item()
    if not 0 <= number < math.inf:
        raise Error(f"depth must be a number from 0 up, not {number}")
    return int(number)
