"""Operators that put the contents of windows back into an image."""

import math
from collections.abc import Sequence

from attrs import evolve, frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.kernels.arrays import allocate
from irfront.ops.terms.idioms import volume
from irfront.ops.type_rules.checks import require_dtype, require_rank, require_shape
from irfront.ops.windows.bases import Windowed, checked
from irfront.ops.windows.correlation import MOST_SPATIAL_AXES, add_windows
from irfront.ops.windows.geometry import Axis, Length

__all__ = ["Col2Im", "MaxUnpool"]


@frozen(kw_only=True)
class MaxUnpool(ir.Op):
    """Zeros, except that each input element is put at its index in the flattened output.

    With `output_shape`, the indices count in that shape, as those of the MaxPool on it do.
    """

    family = ir.Family.REDUCTION

    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None

    def canonical(self, *inputs: ir.Value | None) -> "MaxUnpool":
        rank = len(self.kernel_shape)
        if not checked("kernel_shape", self.kernel_shape, rank):
            raise Error("kernel_shape must not be empty")
        pads = checked("pads", self.pads, 2 * rank, least=0)
        return evolve(self, strides=checked("strides", self.strides, rank), pads=pads)

    def infer(
        self, x: ir.Value, indices: ir.Value, output_shape: ir.Value | None = None
    ) -> ir.TensorType:
        dtype, shape = require_dtype(x, ir.FLOATS), require_rank(x, len(self.kernel_shape) + 2)
        require_dtype(indices, (ir.INT64,))
        require_shape(indices, shape)
        if output_shape is None:
            return ir.TensorType(dtype, self._unpooled(shape))
        return ir.TensorType(dtype, _sizes_in(output_shape, len(shape)))

    def compute(
        self, x: ir.Array, indices: ir.Array, output_shape: ir.Array | None = None
    ) -> ir.Array:
        shape = self._unpooled(x.shape) if output_shape is None else _sizes(output_shape)
        y = allocate(shape, x.dtype, 0)
        if indices.size and not 0 <= indices.min() <= indices.max() < y.size:
            raise Error(f"an index is outside the output's {y.size} elements")
        y.reshape(y.size)[indices] = x
        return y

    def formula(
        self, x: ir.Term, indices: ir.Term, output_shape: ir.Term | None = None, *, node: ir.Node
    ) -> ir.Term:
        shape = output_shape or x.sizes(node.outputs[0].dims)
        zeros = x.constant(0).expand(volume(shape))
        flat = (symbolic.product(x.shape),)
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
            symbolic.require_at_most(1, size, "the pads leave no output")
        return (*shape[:2], *sizes)


@frozen(kw_only=True)
class Col2Im(ir.Op):
    """Adds each column to its window of an image.

    Strings are refused, since they have no sum.
    """

    family = ir.Family.REDUCTION

    strides: tuple[int, ...] | None = None
    dilations: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None

    def canonical(self, x: ir.Value, image_shape: ir.Value, block_shape: ir.Value) -> ir.Op:
        rank = self._spatial_rank(image_shape, block_shape)
        if rank is None:
            return self
        return Col2Im(
            strides=checked("strides", self.strides, rank),
            dilations=checked("dilations", self.dilations, rank),
            pads=checked("pads", self.pads, 2 * rank, least=0),
        )

    def infer(self, x: ir.Value, image_shape: ir.Value, block_shape: ir.Value) -> ir.TensorType:
        dtype, (batch, rows, columns) = require_dtype(x, ir.ALL - {ir.STRING}), require_rank(x, 3)
        for vector in (image_shape, block_shape):
            require_dtype(vector, (ir.INT64,))
        rank = self._spatial_rank(image_shape, block_shape)
        if rank is None:
            return ir.TensorType(dtype, None)
        sizes, kernel = _sizes_in(image_shape, rank), _sizes_in(block_shape, rank)
        if _is_stated(block_shape) and _is_stated(image_shape):
            self._axes(rows, columns, sizes, kernel)
        if not _is_stated(block_shape):
            return ir.TensorType(dtype, (batch, symbolic.fresh("channels"), *sizes))
        return ir.TensorType(dtype, (batch, _channels(rows, kernel), *sizes))

    def compute(self, x: ir.Array, image_shape: ir.Array, block_shape: ir.Array) -> ir.Array:
        sizes, kernel = _sizes(image_shape), _sizes(block_shape)
        if len(sizes) != len(kernel):
            raise Error("image_shape and block_shape must have the same length")
        axes = self._axes(x.shape[1], x.shape[2], sizes, kernel)
        planes, terms = (len(x), x.shape[1] // math.prod(kernel)), ir.widen(x)
        image = allocate((*planes, *sizes), terms.dtype, 0)
        if image.size:
            add_windows(image, terms.reshape(*planes, *kernel, *[a.count for a in axes]), axes)
        return image.astype(x.dtype, copy=False)

    def formula(self, x: ir.Term, image_shape: ir.Term, block_shape: ir.Term) -> ir.Term:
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
        planes = ir.concat([x.sizes(x.shape[:1]), x.sizes(x.shape[1:2]) / taps])
        terms = x.widen().reshape(ir.concat([planes, taps * x.sizes(x.shape[2:])]))
        zeros = terms.constant(0).expand(ir.concat([planes, volume(padded_shape)]))
        indices = positions.reshape(x.sizes([-1])).expand(terms.shape_term())
        image = zeros.apply(ops.ScatterElements(axis=2, reduction="add"), indices, terms)
        image = image.reshape(ir.concat([planes, padded_shape])).cast(x.dtype)
        if not any(pads):
            return image
        spatial = x.sizes(range(2, 2 + len(pads) // 2))
        return image.apply(ops.Slice(), begins, begins + image_shape, spatial)

    def _spatial_rank(self, image_shape: ir.Value, block_shape: ir.Value) -> int | None:
        lengths = [require_rank(vector, 1)[0] for vector in (image_shape, block_shape)]
        lengths += [len(steps) for steps in (self.strides, self.dilations) if steps]
        lengths += [len(self.pads) // 2] if self.pads else []
        rank = next((length for length in lengths if isinstance(length, int)), None)
        if rank is not None and not 1 <= rank <= MOST_SPATIAL_AXES:
            raise Error(f"the image must have from 1 to {MOST_SPATIAL_AXES} axes, not {rank}")
        return rank

    def _axes(
        self, rows: symbolic.Size, columns: symbolic.Size, sizes: ir.Shape, kernel: ir.Shape
    ) -> list[Axis]:
        windows = Windowed(strides=self.strides, dilations=self.dilations, pads=self.pads)
        axes = windows.axes(sizes, kernel)
        _channels(rows, kernel)
        count = symbolic.product(axis.count for axis in axes)
        symbolic.require_equal(
            columns, count, lambda: f"there are {columns} columns for {count} windows"
        )
        return axes


def _channels(rows: symbolic.Size, kernel: Sequence[symbolic.Size]) -> symbolic.Size:
    taps = symbolic.product(kernel)
    symbolic.require_at_most(1, taps, "the block is empty")
    symbolic.require_divisible(
        rows, taps, lambda: f"a block's {taps} taps do not divide the {rows} rows"
    )
    return rows // taps


def _is_stated(vector: ir.Value) -> bool:
    entries = ir.contents_of(vector)
    return entries is not None and all(entry is not None for entry in entries)


def _sizes_in(vector: ir.Value, length: int) -> ir.Shape:
    """The sizes that `vector` holds, with new symbols for those known only at run time."""
    require_dtype(vector, (ir.INT64,))
    require_shape(vector, (length,))
    entries = ir.contents_of(vector)
    known = [None] * length if entries is None else entries
    sizes = tuple(symbolic.fresh("size") if entry is None else entry for entry in known)
    for size in sizes:
        symbolic.require_at_most(0, size, lambda: f"{quote(vector.name)} holds a negative size")
    return sizes


def _sizes(vector: ir.Array) -> tuple[int, ...]:
    if vector.ndim != 1 or not vector.size or vector.min() < 0:
        raise Error(f"{vector.tolist()} is not a shape")
    return tuple(vector.tolist())


def _row_major_steps(shape: ir.Term) -> ir.Term:
    """For each axis, the product of the later sizes."""
    axes = shape.arange(shape.shape_term().reshape(()))
    return (axes.unsqueeze(1) < axes).where(shape, 1).reduce(ops.ReduceProd, [1])


def _grid(shape: ir.Term, steps: ir.Term) -> ir.Term:
    """The offset of each point of a grid in row-major order, given the step along each axis."""
    points = shape.arange(volume(shape).reshape(())).unsqueeze(1)
    return (points / _row_major_steps(shape) % shape * steps).sum([1])
