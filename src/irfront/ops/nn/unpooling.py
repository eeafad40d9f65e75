"""Operators that put the contents of windows back into an image."""

import math
from collections.abc import Sequence

from attrs import evolve, frozen

from irfront import ops
from irfront.errors import Error, quote
from irfront.ir.dtypes import ALL, FLOATS, INT64, STRING, Array, widen
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.propagation.contents import contents_of
from irfront.ir.term import Term, concat
from irfront.ir.traits import Family
from irfront.ir.types import Shape, TensorType
from irfront.ops.kernels.arrays import allocate
from irfront.ops.terms.idioms import volume
from irfront.ops.type_rules.checks import require_dtype, require_rank, require_shape
from irfront.ops.windows.bases import Windowed, checked
from irfront.ops.windows.correlation import MOST_SPATIAL_AXES, add_windows
from irfront.ops.windows.geometry import Axis, Length
from irfront.symbolic.dims import Size, product
from irfront.symbolic.facts import fresh, require_at_most, require_divisible, require_equal

__all__ = ["Col2Im", "MaxUnpool"]


@frozen(kw_only=True)
class MaxUnpool(Op):
    """Zeros, except that each input element is put at its index in the flattened output.

    With `output_shape`, the indices count in that shape, as those of the MaxPool on it do.
    """

    family = Family.REDUCTION

    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None

    def canonical(self, *inputs: Value | None) -> "MaxUnpool":
        rank = len(self.kernel_shape)
        if not checked("kernel_shape", self.kernel_shape, rank):
            raise Error("kernel_shape must not be empty")
        pads = checked("pads", self.pads, 2 * rank, least=0)
        return evolve(self, strides=checked("strides", self.strides, rank), pads=pads)

    def infer(self, x: Value, indices: Value, output_shape: Value | None = None) -> TensorType:
        dtype, shape = require_dtype(x, FLOATS), require_rank(x, len(self.kernel_shape) + 2)
        require_dtype(indices, (INT64,))
        require_shape(indices, shape)
        if output_shape is None:
            return TensorType(dtype, self._unpooled(shape))
        return TensorType(dtype, _sizes_in(output_shape, len(shape)))

    def compute(self, x: Array, indices: Array, output_shape: Array | None = None) -> Array:
        shape = self._unpooled(x.shape) if output_shape is None else _sizes(output_shape)
        y = allocate(shape, x.dtype, 0)
        if indices.size and not 0 <= indices.min() <= indices.max() < y.size:
            raise Error(f"an index is outside the output's {y.size} elements")
        y.reshape(y.size)[indices] = x
        return y

    def formula(
        self, x: Term, indices: Term, output_shape: Term | None = None, *, node: Node
    ) -> Term:
        shape = output_shape or x.sizes(node.outputs[0].dims)
        zeros = x.constant(0).expand(volume(shape))
        flat = (product(x.shape),)
        return zeros.apply(ops.ScatterElements(), indices.reshape(flat), x.reshape(flat)).reshape(
            shape
        )

    def _unpooled(self, shape: Sequence[Length]) -> tuple[Length, ...]:
        rank = len(self.kernel_shape)
        strides, pads = self.strides or (1,) * rank, self.pads or (0,) * 2 * rank
        sizes = [
            (count - 1) * strides[k] + self.kernel_shape[k] - pads[k] - pads[rank + k]
            for k, count in enumerate(shape[2:])
        ]
        for size in sizes:
            require_at_most(1, size, "the pads leave no output")
        return (*shape[:2], *sizes)


@frozen(kw_only=True)
class Col2Im(Op):
    """Adds each column to its window of an image.

    Strings are refused, since they have no sum.
    """

    family = Family.REDUCTION

    strides: tuple[int, ...] | None = None
    dilations: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None

    def canonical(self, x: Value, image_shape: Value, block_shape: Value) -> Op:
        rank = self._spatial_rank(image_shape, block_shape)
        if rank is None:
            return self
        return Col2Im(
            strides=checked("strides", self.strides, rank),
            dilations=checked("dilations", self.dilations, rank),
            pads=checked("pads", self.pads, 2 * rank, least=0),
        )

    def infer(self, x: Value, image_shape: Value, block_shape: Value) -> TensorType:
        dtype, (batch, rows, columns) = require_dtype(x, ALL - {STRING}), require_rank(x, 3)
        for vector in (image_shape, block_shape):
            require_dtype(vector, (INT64,))
        rank = self._spatial_rank(image_shape, block_shape)
        if rank is None:
            return TensorType(dtype, None)
        sizes, kernel = _sizes_in(image_shape, rank), _sizes_in(block_shape, rank)
        if _is_stated(block_shape) and _is_stated(image_shape):
            self._axes(rows, columns, sizes, kernel)
        if not _is_stated(block_shape):
            return TensorType(dtype, (batch, fresh("channels"), *sizes))
        return TensorType(dtype, (batch, _channels(rows, kernel), *sizes))

    def compute(self, x: Array, image_shape: Array, block_shape: Array) -> Array:
        sizes, kernel = _sizes(image_shape), _sizes(block_shape)
        if len(sizes) != len(kernel):
            raise Error("image_shape and block_shape must have the same length")
        axes = self._axes(x.shape[1], x.shape[2], sizes, kernel)
        planes, terms = (len(x), x.shape[1] // math.prod(kernel)), widen(x)
        image = allocate((*planes, *sizes), terms.dtype, 0)
        if image.size:
            add_windows(image, terms.reshape(*planes, *kernel, *[a.count for a in axes]), axes)
        return image.astype(x.dtype, copy=False)

    def formula(self, x: Term, image_shape: Term, block_shape: Term) -> Term:
        """Adds each element at its position in the padded image, and then cuts the padding off."""
        # An attribute is absent only where the number of axes is unknown. Its default broadcasts.
        strides, dilations = x.sizes(self.strides or [1]), x.sizes(self.dilations or [1])
        pads = self.pads or (0, 0)
        begins, ends = x.sizes(pads[: len(pads) // 2]), x.sizes(pads[len(pads) // 2 :])
        padded_shape = image_shape + begins + ends
        counts = (padded_shape - (block_shape - 1) * dilations - 1) / strides + 1
        steps = _row_major_steps(padded_shape)
        positions = _grid(block_shape, dilations * steps).unsqueeze(1) + _grid(
            counts, strides * steps
        )

        taps = volume(block_shape)
        planes = concat([x.sizes(x.shape[:1]), x.sizes(x.shape[1:2]) / taps])
        terms = x.widen().reshape(concat([planes, taps * x.sizes(x.shape[2:])]))
        zeros = terms.constant(0).expand(concat([planes, volume(padded_shape)]))
        indices = positions.reshape(x.sizes([-1])).expand(terms.shape_term())
        image = zeros.apply(ops.ScatterElements(axis=2, reduction="add"), indices, terms)
        image = image.reshape(concat([planes, padded_shape])).cast(x.dtype)
        if not any(pads):
            return image
        spatial = x.sizes(range(2, 2 + len(pads) // 2))
        return image.apply(ops.Slice(), begins, begins + image_shape, spatial)

    def _spatial_rank(self, image_shape: Value, block_shape: Value) -> int | None:
        lengths = [require_rank(vector, 1)[0] for vector in (image_shape, block_shape)]
        lengths += [len(steps) for steps in (self.strides, self.dilations) if steps]
        lengths += [len(self.pads) // 2] if self.pads else []
        rank = next((length for length in lengths if isinstance(length, int)), None)
        if rank is not None and not 1 <= rank <= MOST_SPATIAL_AXES:
            raise Error(f"the image must have from 1 to {MOST_SPATIAL_AXES} axes, not {rank}")
        return rank

    def _axes(self, rows: Size, columns: Size, sizes: Shape, kernel: Shape) -> list[Axis]:
        windows = Windowed(strides=self.strides, dilations=self.dilations, pads=self.pads)
        axes = windows.axes(sizes, kernel)
        _channels(rows, kernel)
        count = product(axis.count for axis in axes)
        require_equal(columns, count, lambda: f"there are {columns} columns for {count} windows")
        return axes


def _channels(rows: Size, kernel: Sequence[Size]) -> Size:
    taps = product(kernel)
    require_at_most(1, taps, "the block is empty")
    require_divisible(rows, taps, lambda: f"a block's {taps} taps do not divide the {rows} rows")
    return rows // taps


def _is_stated(vector: Value) -> bool:
    entries = contents_of(vector)
    return entries is not None and all(entry is not None for entry in entries)


def _sizes_in(vector: Value, length: int) -> Shape:
    """The sizes that `vector` holds, with new symbols for those known only at run time."""
    require_dtype(vector, (INT64,))
    require_shape(vector, (length,))
    entries = contents_of(vector)
    known = [None] * length if entries is None else entries
    sizes = tuple(fresh("size") if entry is None else entry for entry in known)
    for size in sizes:
        require_at_most(0, size, lambda: f"{quote(vector.name)} holds a negative size")
    return sizes


def _sizes(vector: Array) -> tuple[int, ...]:
    if vector.ndim != 1 or not vector.size or vector.min() < 0:
        raise Error(f"{vector.tolist()} is not a shape")
    return tuple(vector.tolist())


def _row_major_steps(shape: Term) -> Term:
    """For each axis, the product of the later sizes."""
    axes = shape.arange(shape.shape_term().reshape(()))
    return (axes.unsqueeze(1) < axes).where(shape, 1).reduce(ops.ReduceProd, [1])


def _grid(shape: Term, steps: Term) -> Term:
    """The offset of each point of a grid in row-major order, given the step along each axis."""
    points = shape.arange(volume(shape).reshape(())).unsqueeze(1)
    return (points / _row_major_steps(shape) % shape * steps).sum([1])
