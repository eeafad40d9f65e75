"""Operators that reorder, join, split and repeat tensors."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from attrs import evolve, frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.bases import AlongAxis, Movement, has_static_operands
from irfront.ops.kernels.arrays import along
from irfront.ops.type_rules.checks import (
    normal_axes,
    normal_axis,
    require_rank,
    require_shape,
    same_dtype,
    unknown_shape,
    with_size,
)
from irfront.ops.type_rules.operands import (
    SizeOrUnknown,
    Unknown,
    as_size,
    new_tensor,
    unknown_entries,
    vector_entries,
)

__all__ = ["Concat", "Expand", "Split", "Tile", "Transpose"]


@frozen
class Transpose(Movement):
    """The input with its axes in the order `perm`; by default, reversed."""

    perm: tuple[int, ...] | None = None

    def canonical(self, x: ir.Value) -> ir.Op:
        if self.perm is not None:
            return Transpose(normal_axes(self.perm, len(self.perm)))
        return self if x.shape is None else Transpose(tuple(reversed(range(len(x.shape)))))

    def infer(self, x: ir.Value) -> ir.TensorType:
        if self.perm is None:
            return ir.TensorType(x.dtype, None)
        shape = require_rank(x, len(self.perm))
        return ir.TensorType(x.dtype, (shape[axis] for axis in self.perm))

    def compute(self, x: ir.Array) -> ir.Array:
        return x.transpose(self.perm)


@frozen
class Concat(ir.Op):
    """The inputs joined along `axis`."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axis: int

    def canonical(self, *inputs: ir.Value) -> ir.Op:
        rank = _first_rank(inputs)
        return self if rank is None else Concat(normal_axis(self.axis, rank))

    def infer(self, *inputs: ir.Value) -> ir.TensorType:
        if not inputs:
            raise Error("it needs at least one input")
        dtype, rank = same_dtype(*inputs), _first_rank(inputs)
        if rank is None:
            return ir.TensorType(dtype, None)
        shapes = [require_rank(x, rank) for x in inputs if x.shape is not None]
        sizes = []
        for axis, (size, *others) in enumerate(zip(*shapes, strict=True)):
            if axis == self.axis:
                size = sum(others, size) if len(shapes) == len(inputs) else symbolic.fresh("size")
            else:
                for other in others:
                    size = symbolic.require_equal(size, other, f"the sizes of axis {axis} differ")
            sizes.append(size)
        return ir.TensorType(dtype, sizes)

    def track(self, *inputs: ir.Value) -> ir.Array | None:
        parts = [part for part in map(ir.contents_of, inputs) if part is not None]
        return self.compute(*parts) if len(parts) == len(inputs) else None

    def compute(self, *inputs: ir.Array) -> ir.Array:
        return np.concatenate(inputs, normal_axis(self.axis, inputs[0].ndim))

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return range(len(node.inputs))

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return range(len(node.inputs))

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        return evolve(self, axis=perm.index(self.axis)), operands


def _first_rank(inputs: Sequence[ir.Value]) -> int | None:
    return next((len(x.shape) for x in inputs if x.shape is not None), None)


@frozen
class Split(AlongAxis, Movement):
    """The input cut along `axis` into parts of the sizes `split`, or into `num_outputs` parts.

    With `num_outputs`, the last part takes what is left, and may be empty.
    """

    axis: int = 0
    num_outputs: int | None = None

    def infer(
        self, x: ir.Value, split: ir.Value | None = None, *, outputs: int
    ) -> list[ir.TensorType]:
        if (split is None) == (self.num_outputs is None):
            raise Error("it needs either the input split or the attribute num_outputs")
        if outputs == 0 or self.num_outputs not in (None, outputs):
            raise Error(f"it has {outputs} output(s), but num_outputs is {self.num_outputs}")
        require_shape(split, (outputs,))
        entries = None if split is None else vector_entries(split, longest=outputs)
        if x.shape is None:
            return [ir.TensorType(x.dtype, None)] * outputs
        whole = x.shape[self.axis]
        if split is None:
            sizes = _equal_parts(whole, outputs)
        elif entries is None:
            sizes = list(unknown_shape(outputs))
        else:
            sizes = _given_parts(whole, entries)
        return [ir.TensorType(x.dtype, with_size(x.shape, self.axis, size)) for size in sizes]

    def compute(self, x: ir.Array, split: ir.Array | None = None) -> tuple[ir.Array, ...]:
        axis = normal_axis(self.axis, x.ndim)
        whole = x.shape[axis]
        sizes: list[Any] = (
            _equal_parts(whole, self.num_outputs or 1)
            if split is None
            else _given_parts(whole, split.tolist())
        )
        edges = pairwise(accumulate(sizes, initial=0))
        return tuple([x[along(axis, slice(*pair))] for pair in edges])

    def formula(self, x: ir.Term, split: ir.Term | None = None, *, outputs: int) -> list[ir.Term]:
        axis, edges = x.sizes([self.axis]), _split_edges(x, self.axis, split, outputs)
        return [x.apply(ops.Slice(), start, end, axis) for start, end in pairwise(edges)]

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


def _equal_parts(whole: symbolic.Size, count: int) -> list[symbolic.Size]:
    part = symbolic.ceil_div(whole, count)
    last = whole - part * (count - 1)
    symbolic.require_at_most(0, last, f"a size of {whole} cannot be split into {count} parts")
    return [part] * (count - 1) + [last]


def _given_parts(whole: symbolic.Size, entries: Sequence[SizeOrUnknown]) -> list[symbolic.Size]:
    stated = [entry for entry in entries if not isinstance(entry, Unknown)]
    if len(stated) == len(entries) - 1:
        entries = [whole - sum(stated) if isinstance(e, Unknown) else e for e in entries]
    sizes = [as_size(entry, "the size of a part") for entry in entries]
    symbolic.require_equal(whole, sum(sizes), lambda: f"the parts {sizes} do not add up to {whole}")
    return sizes


@frozen
class Expand(Movement):
    """The input broadcast against `shape`."""

    input_roles = {"shape": ir.InputRole.SIZE}

    def infer(self, x: ir.Value, shape: ir.Value) -> ir.TensorType:
        entries = vector_entries(shape)
        if x.shape is None or entries is None:
            return ir.TensorType(x.dtype, None)
        aligned = ((1,) * len(entries) + x.shape)[len(x.shape) :]
        target = tuple(map(_expanded_size, aligned, entries))
        return new_tensor(x.dtype, (*x.shape[: max(len(x.shape) - len(target), 0)], *target))

    def compute(self, x: ir.Array, shape: ir.Array) -> ir.Array:
        wanted = tuple(shape.tolist())
        return x if wanted == x.shape else np.broadcast_to(x, np.broadcast_shapes(x.shape, wanted))

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if has_static_operands(node) else ()

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        (length,) = operands[0].shape or (1,)
        sizes, missing = operands[0].reshape([length]), x.rank - length
        return self, [(sizes.pad([missing], [0], 1) if missing else sizes).gather(perm)]


def _expanded_size(size: symbolic.Size, entry: SizeOrUnknown) -> symbolic.Size:
    if not isinstance(entry, Unknown) or symbolic.is_equal(size, 1):
        wanted = as_size(entry, "a size")
        return symbolic.require_broadcast(
            size, wanted, f"a size of {size} cannot expand to {wanted}"
        )
    if symbolic.is_equal(size, 1) is False:
        return size
    # The new symbol stands for the result's size, which a run can read off the output.
    return symbolic.symbol_for((Expand, size, entry), "size")


@frozen
class Tile(Movement):
    """The input repeated along each axis as often as `repeats` says."""

    input_roles = {"repeats": ir.InputRole.SIZE}

    def infer(self, x: ir.Value, repeats: ir.Value) -> ir.TensorType:
        entries = vector_entries(repeats)
        if x.shape is None:
            return ir.TensorType(x.dtype, None if entries is None else unknown_shape(len(entries)))
        require_shape(repeats, (len(x.shape),))
        entries = entries or unknown_entries(repeats, len(x.shape))
        return new_tensor(x.dtype, map(_tiled_size, x.shape, entries))

    def compute(self, x: ir.Array, repeats: ir.Array) -> ir.Array:
        if repeats.shape != (x.ndim,) or (repeats < 0).any():
            raise Error(f"repeats must be {x.ndim} counts from 0 up, not {repeats.tolist()}")
        return np.tile(x, repeats.tolist())

    def formula(self, x: ir.Term, repeats: ir.Term, *, node: ir.Node) -> ir.Term:
        """Each repeated axis gets a new axis before it, which is expanded and merged into it."""
        if repeats.known is None or x.value.shape is None:
            rank = len(node.outputs[0].dims)
            spaced = x.unsqueeze(*range(0, 2 * rank, 2))
            counts = repeats.unsqueeze(1).pad([0, 0], [0, 1], 1).reshape([2 * rank])
            return spaced.expand(counts).reshape(x.shape_term() * repeats)
        new_axes: list[int] = []
        target: list[symbolic.Size] = []
        for size, count in zip(x.shape, repeats.known.tolist(), strict=True):
            if size == 1 or count == 1:
                target.append(count)
            else:
                new_axes.append(len(target))
                target += [count, 1]
        return x.unsqueeze(*new_axes).expand(target).reshape(node.outputs[0].dims)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if has_static_operands(node) else ()

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        return self, [operands[0].reshape([x.rank]).gather(perm)]


def _tiled_size(size: symbolic.Size, count: SizeOrUnknown) -> symbolic.Size:
    if isinstance(count, Unknown) and size not in (0, 1):
        return symbolic.symbol_for((Tile, size, count), "size")
    return size * as_size(count, "a count of repeats")


def _split_edges(x: ir.Term, axis: int, split: ir.Term | None, parts: int) -> list[ir.Term]:
    """Where each part starts, and where the last one ends."""
    start = x.sizes([0])
    if split is not None and split.known is not None:
        return [start, *(x.sizes([edge]) for edge in accumulate(split.known.tolist()))]
    if split is not None:
        return [start, *accumulate(split.gather([part]) for part in range(parts))]
    if x.value.shape is not None:
        size = symbolic.ceil_div(x.shape[axis], parts)
        inner = [x.sizes([size * part]) for part in range(1, parts)]
    else:
        length = (x.shape_term().gather([axis]) + (parts - 1)) / parts
        inner = [length * part for part in range(1, parts)]
    return [start, *inner, x.sizes([np.iinfo(ir.INT64).max])]
