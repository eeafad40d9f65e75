"""The readers of a sequence take its items from where they were made, so the sequence is unread."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.type_rules.checks import normal_axis
from irfront.ops.type_rules.operands import only_entry
from irfront.passes.matching import producer
from irfront.passes.rewriter.rules import formula

Item: TypeAlias = Callable[[], ir.Term]
"""Emits one item of a sequence."""

_MOST_ITEMS = 4096
"""How many parts of a split may get nodes of their own."""


@formula(ops.SequenceLength)
def sequence_length_as_size(op: ops.SequenceLength, sequence: ir.Term) -> ir.Term:
    return sequence.size(_length(sequence))


@formula(ops.SequenceAt)
def item_from_its_source(op: ops.SequenceAt, sequence: ir.Term, position: ir.Term) -> ir.Term:
    index = only_entry(position.value)
    if split := producer(sequence.value, ops.SplitToSequence):
        at = index if isinstance(index, int) else position.reshape(()).cast(ir.INT64)
        return _part(sequence, split, at)
    if isinstance(index, int):
        return _items(sequence)[index]()
    type_: Any = sequence.value.type
    if type_.ragged or type_.element.shape is None:
        raise NotApplicable("its position is known only at run time, and the items differ in shape")
    return _stacked(sequence, 0).gather(position.reshape(()))


@formula(ops.ConcatFromSequence)
def concat_of_items(op: ops.ConcatFromSequence, sequence: ir.Term) -> ir.Term:
    if op.new_axis:
        return _stacked(sequence, op.axis)
    split = producer(sequence.value, ops.SplitToSequence)
    if split and split.op.axis == op.axis and split.op.drops_axis(split.input(1)) is False:
        return ir.Term(sequence.b, split.inputs[0])
    if isinstance(_length(sequence), int) and not _is_unbound(split):
        return ir.concat(_emitted(sequence), op.axis)
    stack = _stacked(sequence, op.axis)
    count, size, *after = stack.shape[op.axis :]
    return stack.reshape([*stack.shape[: op.axis], count * size, *after])


def _length(sequence: ir.Term) -> symbolic.Size:
    type_: Any = sequence.value.type
    length: symbolic.Size | None = type_.length
    if length is None:
        raise NotApplicable("the length of its sequence is known only at run time")
    return length


def _is_unbound(split: ir.Node[ops.SplitToSequence] | None) -> bool:
    """Whether `split` cuts into slices that lack its axis."""
    return bool(split and split.op.drops_axis(split.input(1)))


def _stacked(sequence: ir.Term, axis: int) -> ir.Term:
    """The items along a new axis."""
    split = producer(sequence.value, ops.SplitToSequence)
    if split and (_is_unbound(split) or split.input(1) is None):
        x = ir.Term(sequence.b, split.inputs[0])
        source = normal_axis(split.op.axis, x.rank)
        return (x if _is_unbound(split) else x.unsqueeze(source + 1)).move_axis(source, axis)
    return ir.concat([item.unsqueeze(axis) for item in _emitted(sequence)], axis)


def _emitted(sequence: ir.Term) -> list[ir.Term]:
    if not (items := _items(sequence)):
        raise NotApplicable("its sequence is empty")
    return [item() for item in items]


def _items(sequence: ir.Term) -> list[Item]:
    """Follows the insertions and erasures back to where the sequence was made."""
    b, value, edits = sequence.b, sequence.value, []
    edit: ir.Node | None
    while edit := producer(value, ops.SequenceInsert, ops.SequenceErase, ops.Identity):
        edits.append(edit)
        value = edit.inputs[0]
    items = _first_items(ir.Term(b, value))
    for edit in reversed(edits):
        if ir.is_a(edit.op, ops.SequenceInsert):
            items.insert(_position(edit.input(2), len(items)), partial(ir.Term, b, edit.inputs[1]))
        elif ir.is_a(edit.op, ops.SequenceErase):
            del items[_position(edit.input(1), -1)]
    return items


def _position(position: ir.Value | None, default: int) -> int:
    index = default if position is None else only_entry(position)
    if not isinstance(index, int):
        raise NotApplicable("its sequence is edited at a position that is known only at run time")
    return index


def _first_items(sequence: ir.Term) -> list[Item]:
    node: ir.Node | None
    if node := producer(sequence.value, ops.SequenceConstruct, ops.SequenceEmpty):
        return [partial(ir.Term, sequence.b, value) for value in node.inputs]
    length = _length(sequence)
    if not isinstance(length, int) or length > _MOST_ITEMS:
        raise NotApplicable(f"the length {length} must be pinned to at most {_MOST_ITEMS}")
    if node := producer(sequence.value, ops.SplitToSequence):
        return [partial(_part, sequence, node, index) for index in range(length)]
    if (node := producer(sequence.value, ops.SequenceMap)) and node.is_pure:
        return _mapped(sequence, node, length)
    raise NotApplicable("the items of its sequence are known only at run time")


def _mapped(sequence: ir.Term, node: ir.Node[ops.SequenceMap], length: int) -> list[Item]:
    b, own = sequence.b, node.op.own(node.inputs)
    sources = {
        k: _items(ir.Term(b, v)) for k, v in enumerate(own) if isinstance(v.type, ir.SequenceType)
    }

    def item(index: int) -> ir.Term:
        inputs = (
            sources[k][index]().value if k in sources else v for k, v in enumerate(node.inputs)
        )
        return ir.Term(b, b.inline(node.op.body, *inputs)[node.outputs.index(sequence.value)])

    return [partial(item, index) for index in range(length)]


def _part(sequence: ir.Term, node: ir.Node[ops.SplitToSequence], index: int | ir.Term) -> ir.Term:
    """One part of a split. The index may count from the end."""
    x, split, axis = ir.Term(sequence.b, node.inputs[0]), node.input(1), node.op.axis
    drops_axis = node.op.drops_axis(split)
    if drops_axis is None or (split and split.shape is None):
        raise NotApplicable("the rank of its items is known only at run time")
    if drops_axis or split is None:
        return x.gather(index, axis) if drops_axis else x.gather(index, axis).unsqueeze(axis)
    sizes = ir.Term(x.b, split).cast(ir.INT64)
    if isinstance(index, int) and sizes.rank and (known := split.as_sizes()) is not None:
        return x.slice(axis, sum(known[:index]), sum(known[:index]) + known[index])
    if sizes.rank:
        size = sizes.gather(index)
        start = sizes.apply(ops.CumSum(exclusive=True), 0).gather(index)
    else:
        size, count = sizes, _length(sequence)
        if isinstance(index, int):
            start = x.size(index + count * (index < 0)) * size
        else:
            start = x.arange(count).gather(index) * size
    return x.apply(ops.Slice(), start.unsqueeze(0), (start + size).unsqueeze(0), x.sizes([axis]))
