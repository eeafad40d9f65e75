"""Operators on sequences, which at run time are lists."""

from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.bases import AlongAxis
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_single, with_size
from irfront.ops.type_rules.operands import only_entry, single

__all__ = [
    "ConcatFromSequence",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SplitToSequence",
]

_SIZE_PROBLEM = "the size of the parts must be 1 or more"


@frozen
class SequenceEmpty(ir.Op):
    """A sequence without items."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    dtype: ir.DType | None = None

    def canonical(self) -> ir.Op:
        return evolve(self, dtype=ir.FLOAT32) if self.dtype is None else self

    def infer(self) -> ir.SequenceType:
        dtype = ir.FLOAT32 if self.dtype is None else self.dtype
        return ir.SequenceType(ir.TensorType(dtype, None), length=0)

    def compute(self) -> list[ir.Array]:
        return []


@frozen
class SequenceConstruct(ir.Op):
    """A sequence of its inputs."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    def infer(self, first: ir.Value, *others: ir.Value) -> ir.SequenceType:
        empty = ir.SequenceType(ir.TensorType(first.dtype, None), length=0)
        return reduce(_with_item, (first, *others), empty)

    def compute(self, *items: ir.Array) -> list[ir.Array]:
        return list(items)


@frozen
class SequenceInsert(ir.Op):
    """A sequence with one more item, by default at its end."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    def infer(
        self, sequence: ir.Value, item: ir.Value, position: ir.Value | None = None
    ) -> ir.SequenceType:
        type_ = _sequence_type(sequence)
        _check_position(position, type_.length, spare=1)
        return _with_item(type_, item)

    def compute(
        self, sequence: list[ir.Array], item: ir.Array, position: ir.Array | None = None
    ) -> list[ir.Array]:
        index = len(sequence) if position is None else _index(position, len(sequence), spare=1)
        return [*sequence[:index], item, *sequence[index:]]


@frozen
class SequenceErase(ir.Op):
    """A sequence without one of its items, by default the last."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    def infer(self, sequence: ir.Value, position: ir.Value | None = None) -> ir.SequenceType:
        type_ = _sequence_type(sequence)
        _check_position(position, type_.length)
        if type_.length is None:
            return type_
        symbolic.require_at_most(1, type_.length, "the sequence is empty")
        return evolve(type_, length=type_.length - 1)

    def compute(self, sequence: list[ir.Array], position: ir.Array | None = None) -> list[ir.Array]:
        index = _index(np.array(-1) if position is None else position, len(sequence))
        return [*sequence[:index], *sequence[index + 1 :]]


@frozen
class SequenceAt(ir.Op):
    """One item of a sequence."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    def infer(self, sequence: ir.Value, position: ir.Value) -> ir.Type:
        type_ = _sequence_type(sequence)
        index = _check_position(position, type_.length)
        exact = None if index is None else _type_at(sequence, index)
        return exact or item_type(type_)

    def compute(self, sequence: list[Any], position: ir.Array) -> Any:
        return sequence[_index(position, len(sequence))]


@frozen
class SequenceLength(ir.Op):
    """The number of items in a sequence."""

    traits = ir.Trait.MOVEMENT
    input_roles = {"sequence": ir.InputRole.SHAPE}
    family = ir.Family.MOVEMENT

    def infer(self, sequence: ir.Value) -> ir.TensorType:
        _sequence_type(sequence)
        return ir.TensorType(ir.INT64, ())

    def track(self, sequence: ir.Value) -> ir.Array:
        return ir.as_contents([_sequence_type(sequence).length]).reshape(())

    def compute(self, sequence: list[Any]) -> ir.Array:
        return np.array(len(sequence), ir.INT64)


@frozen
class SplitToSequence(AlongAxis):
    """Cuts a tensor into parts: of the listed sizes, of one size and a rest, or of size 1.

    `keepdims` counts where `split` is omitted, and also where it is the scalar 1. The specification
    ignores it there, but ONNX Runtime does not, and PyTorch has written unbind that way.
    """

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axis: int = 0
    keepdims: bool = True

    def infer(self, x: ir.Value, split: ir.Value | None = None) -> ir.SequenceType:
        if split is not None:
            require_dtype(split, ir.INDICES)
            if len(split.shape or ()) > 1:
                raise Error(f"{quote(split.name)} must be a scalar or a vector")
        drops_axis = self.drops_axis(split)
        if x.shape is None or drops_axis is None:
            length = split.shape[0] if split and split.shape else None
            return ir.SequenceType(ir.TensorType(x.dtype, None), length=length)
        before, total, after = x.shape[: self.axis], x.shape[self.axis], x.shape[self.axis + 1 :]
        if split is None or drops_axis:
            shape = (*before, *[1] * self.keepdims, *after)
            return ir.SequenceType(ir.TensorType(x.dtype, shape), length=total)
        size, length = _parts(total, split)
        element = ir.TensorType(
            x.dtype, (*before, symbolic.fresh("part") if size is None else size, *after)
        )
        return ir.SequenceType(element, frozenset([self.axis] if size is None else []), length)

    def compute(self, x: ir.Array, split: ir.Array | None = None) -> list[ir.Array]:
        axis = normal_axis(self.axis, x.ndim)
        total, before = x.shape[axis], (slice(None),) * axis
        if not self.keepdims and (split is None or (split.ndim == 0 and split == 1)):
            return [np.moveaxis(x, axis, 0)[index, ...] for index in range(total)]
        if split is None or split.ndim == 0:
            size = 1 if split is None else int(split)
            symbolic.require_at_most(1, size, _SIZE_PROBLEM)
            edges = [*range(0, total, size), total]
        else:
            edges = [0, *accumulate(split.ravel().tolist())]
            if split.ndim > 1 or (split < 0).any() or edges[-1] != total:
                raise Error(f"the sizes {split.tolist()} do not split an axis of {total}")
        return [x[(*before, slice(a, b))] for a, b in pairwise(edges)]

    def drops_axis(self, split: ir.Value | None) -> bool | None:
        """Internal: whether the parts lack the axis, if that is known."""
        if self.keepdims or (split is not None and split.shape):
            return False
        size = 1 if split is None else only_entry(split)
        return None if size is None else symbolic.is_equal(size, 1)


@frozen
class ConcatFromSequence(ir.Op):
    """Joins the items of a sequence along one of their axes, or stacks them along a new one."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axis: int
    new_axis: bool = False

    def canonical(self, sequence: ir.Value) -> ir.Op:
        shape = _tensor_element(_sequence_type(sequence)).shape
        if shape is None:
            return self
        return evolve(self, axis=normal_axis(self.axis, len(shape) + self.new_axis))

    def infer(self, sequence: ir.Value) -> ir.Type:
        type_ = _sequence_type(sequence)
        item = _tensor_element(ir.SequenceType(item_type(type_)))
        if item.shape is None:
            return item
        shape, axis, length = item.shape, self.axis, type_.length
        if self.new_axis:
            count = symbolic.fresh("length") if length is None else length
            return ir.TensorType(item.dtype, (*shape[:axis], count, *shape[axis:]))
        if length is not None and axis not in type_.ragged:
            return ir.TensorType(item.dtype, with_size(shape, axis, shape[axis] * length))
        return ir.TensorType(item.dtype, with_size(shape, axis, _total_size(sequence, axis)))

    def compute(self, sequence: list[ir.Array]) -> ir.Array:
        if not sequence:
            raise Error("the sequence is empty")
        axis = normal_axis(self.axis, sequence[0].ndim + self.new_axis)
        if len({item.ndim for item in sequence}) == 1:
            items = [np.expand_dims(x, axis) for x in sequence] if self.new_axis else sequence
            if len({with_size(item.shape, axis, 0) for item in items}) == 1:
                return np.concatenate(items, axis)
        shapes = list(dict.fromkeys(item.shape for item in sequence))
        raise Error(f"items of the shapes {shapes[:4]} cannot be joined along axis {axis}")


def item_type(sequence: ir.SequenceType) -> ir.Type:
    """The type of some item, with a new symbol for each size in which the items differ."""
    element = sequence.element
    if not isinstance(element, ir.TensorType) or element.shape is None:
        return element
    sizes = (
        symbolic.fresh("size") if a in sequence.ragged else n for a, n in enumerate(element.shape)
    )
    return ir.TensorType(element.dtype, sizes)


def _sequence_type(value: ir.Value) -> ir.SequenceType:
    if not isinstance(value.type, ir.SequenceType):
        raise Error(f"{quote(value.name)} must be a sequence, not {value.type}")
    return value.type


def _tensor_element(sequence: ir.SequenceType) -> ir.TensorType:
    if not isinstance(sequence.element, ir.TensorType):
        raise Error(f"the items must be tensors, not {sequence.element}")
    return sequence.element


def _with_item(sequence: ir.SequenceType, item: ir.Value) -> ir.SequenceType:
    element = _tensor_element(sequence)
    if element.dtype != item.dtype:
        raise Error(f"{quote(item.name)} is {item.type}, which {sequence} cannot hold")
    length = None if sequence.length is None else sequence.length + 1
    if sequence.length == 0:
        return ir.SequenceType(item.type, length=length)
    if element.shape is None or item.shape is None or len(element.shape) != len(item.shape):
        return ir.SequenceType(ir.TensorType(item.dtype, None), length=length)
    pairs = enumerate(zip(element.shape, item.shape, strict=True))
    ragged = sequence.ragged | {axis for axis, (a, b) in pairs if not symbolic.is_equal(a, b)}
    new = ragged - sequence.ragged
    return ir.SequenceType(item_type(ir.SequenceType(element, new)), ragged, length)


def _check_position(
    position: ir.Value | None, length: symbolic.Size | None, *, spare: int = 0
) -> symbolic.Size | None:
    """Demand that `position` is in range. Returns it counted from the front, if that is known."""
    if position is None:
        return None
    require_dtype(position, ir.INDICES)
    require_single(position)
    index = only_entry(position)
    if index is None or length is None:
        return None
    problem = f"position {index} is out of range for a sequence of {length}"
    symbolic.require_at_most(-length, index, problem)
    symbolic.require_at_most(index, length - 1 + spare, problem)
    from_front = symbolic.is_at_most(0, index)
    return None if from_front is None else index if from_front else index + length


def _index(position: ir.Array, length: int, *, spare: int = 0) -> int:
    index: int = single(position, "the position")
    if not -length <= index < length + spare:
        raise Error(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


def _parts(
    total: symbolic.Size, split: ir.Value
) -> tuple[symbolic.Size | None, symbolic.Size | None]:
    """The size that all parts share and their number, each if it is known."""
    if split.shape == ():
        size = only_entry(split)
        if size is None:
            return None, None
        symbolic.require_at_most(1, size, _SIZE_PROBLEM)
        return size if symbolic.is_divisible(total, size) else None, symbolic.ceil_div(total, size)
    length = split.shape[0] if split.shape else None
    entries = ir.contents_of(split)
    if entries is None or any(entry is None for entry in entries):
        return None, length
    sizes: list[symbolic.Size] = list(entries)
    for size in sizes:
        symbolic.require_at_most(0, size, "the sizes of the parts must not be negative")
    symbolic.require_equal(sum(sizes), total, f"the sizes {sizes} do not split an axis of {total}")
    return sizes[0] if len(set(sizes)) == 1 else None, length


def _type_at(sequence: ir.Value, index: symbolic.Size) -> ir.Type | None:
    """The type of one item, where the node that made the sequence says more than its type."""
    node, type_ = sequence.producer, _sequence_type(sequence)
    if node is not None and ir.is_a(node.op, SequenceConstruct) and isinstance(index, int):
        item: ir.Value = node.inputs[index]
        return item.type
    if node is None or not ir.is_a(node.op, SplitToSequence) or not type_.ragged:
        return None
    x, split = node.inputs
    entries, size = ir.contents_of(split), None
    if split.shape == () and (step := only_entry(split)) is not None:
        size = symbolic.minimum(step, x.dims[node.op.axis] - index * step)
    elif split.shape and entries is not None and isinstance(index, int):
        size = entries[index]
    return None if size is None else ir.TensorType(x.dtype, with_size(x.dims, node.op.axis, size))


def _total_size(sequence: ir.Value, axis: int) -> symbolic.Size:
    """The sum of the items' sizes along `axis`."""
    node = sequence.producer
    total: symbolic.Size = 0
    while node is not None and ir.is_a(node.op, SequenceInsert) and node.inputs[1].shape:
        total += node.inputs[1].shape[axis]
        node = node.inputs[0].producer
    if node is not None and ir.is_a(node.op, SequenceConstruct, SequenceEmpty):
        if all(len(item.shape or ()) > axis for item in node.inputs):
            return total + sum(item.dims[axis] for item in node.inputs)
    elif node is not None and ir.is_a(node.op, SplitToSequence) and node.op.axis == axis:
        x, part = node.inputs[0], _tensor_element(_sequence_type(node.outputs[0]))
        if part.shape is not None and len(part.shape) == len(x.dims):
            return total + x.dims[axis]
    return symbolic.fresh("size")
