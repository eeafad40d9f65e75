"""Takes the sequences out of loops, which `lower` does first since a backend may keep Loop.

What is left of a sequence is made by a split or a list of edits, which its readers see through.
"""

from typing import Any

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable
from irfront.ops.control.trips import never_stops
from irfront.ops.type_rules.checks import with_size
from irfront.ops.type_rules.operands import before_reshaping, only_entry, truth_of
from irfront.ops.type_rules.widening import capture, captures_among
from irfront.passes.lowering.decompositions import sequences
from irfront.passes.lowering.keep import KeptOps
from irfront.passes.matching import has_shape, is_filled_with, producer, same_shape
from irfront.passes.rewriter.rewriting import Rewriter, rewrite
from irfront.passes.rewriter.rules import Replacement, RuleIndex, formula, rule

_LONGEST_UNROLLED = 256
_UNBIND = ops.SplitToSequence(keepdims=False)
_READS = RuleIndex([sequences.item_from_its_source, sequences.sequence_length_as_size])


def _is_sequence(value: ir.Value | None) -> bool:
    return value is not None and isinstance(value.type, ir.SequenceType)


def _has_sequence(node: ir.Node) -> bool:
    return any(map(_is_sequence, (*node.inputs, *node.outputs)))


def _trips(loop: ir.Node[ops.Loop]) -> symbolic.Size | None:
    """How often a loop runs, if no condition stops it."""
    count, condition = loop.input(0), loop.input(1)
    goes_on = (condition is None or truth_of(condition)) and never_stops(loop.op.body, {})
    return only_entry(count) if count and goes_on else None


def _appended(loop: ir.Node[ops.Loop], k: int) -> ir.Value | None:
    """The item that the body appends to its carried value `k`, if that is all it does with it."""
    body = loop.op.body
    before, after = body.inputs[2 + k], body.outputs[1 + k]
    insert = producer(after, ops.SequenceInsert)
    if not insert or insert.input(2) or not producer(loop.inputs[2 + k], ops.SequenceEmpty):
        return None
    is_private = before not in body.outputs and not body.users(after)
    return insert.inputs[1] if is_private and body.users(before) == (insert,) else None


@formula(ops.ConcatFromSequence)
def repeat_interleave_as_gather(op: ops.ConcatFromSequence, sequence: ir.Term) -> ir.Term | None:
    """PyTorch splits a tensor and the counts into slices, and expands each in a Loop."""
    loop = producer(sequence.value, ops.Loop)
    if not loop or op.new_axis or len(loop.outputs) > 1 or not (item := _appended(loop, 0)):
        return None
    reads = [node for node in loop.op.body.nodes if ir.is_a(node.op, ops.SequenceAt)]
    if len(reads) != 2 or (trips := _trips(loop)) is None:
        return None
    for read_x, read_counts in (reads, reads[::-1]):
        split, other = _split_read(loop, read_x, op.axis), _split_read(loop, read_counts, 0)
        if not split or not other or not same_shape(split.inputs[1], other.inputs[1]):
            continue
        x, counts = (ir.Term(sequence.b, node.inputs[0]) for node in (split, other))
        one = ir.TensorType(x.dtype, with_size(x.shape, op.axis, 1))
        if (
            (counts.dtype, counts.rank) == (ir.INT64, 1)
            and any(symbolic.is_equal(trips, n) for n in (x.shape[op.axis], counts.shape[0]))
            and _repeats(loop.op.body, item, read_x, read_counts, one, op.axis)
        ):
            return x.gather(_sources(counts), op.axis)
    return None


def _split_read(loop: ir.Node[ops.Loop], read: ir.Node, axis: int) -> ir.Node | None:
    """The split into parts of size 1 along `axis`, of which `read` gives each in turn."""
    body, (sequence, position) = loop.op.body, read.inputs
    if position is not body.inputs[0] or sequence not in body.inputs[3:]:
        return None
    split = producer(loop.inputs[body.inputs.index(sequence)], ops.SplitToSequence)
    if not split or split.op.axis != axis or not (sizes := split.input(1)) or not sizes.shape:
        return None
    filler = producer(sizes, ops.ConstantOfShape)
    is_ones = filler.op.fill() == 1 if filler else is_filled_with(sizes, 1)
    return split if is_ones else None


def _repeats(
    body: ir.Graph, item: ir.Value, x: ir.Node, count: ir.Node, type_: ir.TensorType, axis: int
) -> bool:
    """Whether `item` is the slice that `x` reads, repeated as often as the one `count` reads says.

    With a symbol for that count, the shapes in the body tell.
    """
    b = ir.Builder()
    b.facts.reserve(ir.symbols_in(type_))
    with symbolic.using(b.facts):
        times = symbolic.fresh("times")
        first = b.input("x", type_)
        moved: dict[Any, Any] = {
            x.outputs[0]: first,
            count.outputs[0]: b.emit(
                ops.Shape(), b.input("times", ir.TensorType(ir.BOOL, [times]))
            ),
        }
        try:
            for node in ir.nodes_needed_for([item], body.nodes):
                if node not in (x, count):
                    inputs = map(moved.get, node.inputs, node.inputs)
                    results = b.emit_many(node.op, *inputs, outputs=len(node.outputs))
                    moved.update(zip(node.outputs, results, strict=True))
        except Error:  # It reads more than those two.
            return False
        before, after = first.dims[:axis], first.dims[axis + 1 :]
        reshape = producer(moved.get(item, item), ops.Reshape)
        if not reshape or not (expand := producer(reshape.inputs[0], ops.Expand)):
            return False
        lifted, run = expand.inputs[0], reshape.outputs[0]
        # The size that -1 stands for is `times` too, but that is not provable for empty slices.
        is_inferred = (reshape.inputs[1].as_sizes() or ())[axis : axis + 1] == (-1,)
        return (
            before_reshaping(lifted) is first
            and has_shape(lifted, *before, 1, 1, *after)
            and has_shape(expand.outputs[0], *before, 1, times, *after)
            and has_shape(run, *before, run.dims[axis] if is_inferred else times, *after)
        )


def _sources(counts: ir.Term) -> ir.Term:
    """Each index of `counts`, as often as it says: [2, 0, 1] gives [0, 0, 2]."""
    counts = counts.equals(-1).where(1, counts)  # As PyTorch's `expand` reads it.
    ends, zeros = counts.apply(ops.CumSum(), 0), counts.arange(counts.sum(0)) * 0
    # The index grows by 1 at the end of each run.
    steps = zeros.pad([0], [1]).apply(ops.ScatterElements(0, "add"), ends, ends.full(1))
    return steps.slice(0, 0, -1).apply(ops.CumSum(), 0)


@rule(ops.Loop)
def loop_over_tensors(b: Rewriter, node: ir.Node[ops.Loop]) -> Replacement:
    """The body reads its part of a split tensor itself, and scans what it would append."""
    body, carried = node.op.body, node.op.own(node.inputs[2:])
    captures = node.inputs[2 + len(carried) :]
    items = {k: _appended(node, k) for k, value in enumerate(carried) if _is_sequence(value)}
    splits = {v: producer(v, ops.SplitToSequence) for v in captures if _is_sequence(v)}
    if not (items or splits) or not all((*items.values(), *splits.values())):
        return None
    inner = ir.Builder(body.name, parent=b)
    inner.origin = b.origin
    heads = [inner.input(b.names.fresh(v.name), v.type) for v in body.inputs[:2]]
    states = [
        inner.emit(ops.SequenceEmpty(item.dtype))
        if (item := items.get(k))
        else inner.input(b.names.fresh(v.name), v.type)
        for k, v in enumerate(body.inputs[2 : 2 + len(carried)])
    ]
    sources = {sequence: split.inputs for sequence, split in splits.items() if split}
    outer = captures_among(v for each in captures for v in sources.get(each, [each]))
    moved: dict[Any, Any] = capture(inner, outer)
    for sequence, split in splits.items():
        if split:
            moved[sequence] = inner.emit(split.op, *map(moved.get, split.inputs, split.inputs))
    going, *results = inner.inline(body, *heads, *states, *map(moved.get, captures, captures))
    shown = frozenset[str]().union(*(ir.symbols_in(v.type) for v in node.inputs if v))
    for k in items:
        insert: Any = results[k].producer
        results[k] = insert.inputs[1]
        if results[k].shape is None or not ir.symbols_in(results[k].type) <= shown:
            raise NotApplicable("the items of its sequence may differ in shape")
    order = sorted(range(len(results)), key=lambda k: k in items)
    body = inner.finish([going, *(results[k] for k in order)])
    if splits:  # To split the whole tensor in each trip would take quadratic time.
        body = Rewriter(body, _READS, parent=b).run()
    op = ops.Loop(body, captures=len(outer))
    initial = (value for k, value in enumerate(carried) if k not in items)
    values = b.emit_many(op, node.input(0), node.input(1), *initial, *outer, outputs=len(order))
    finals = dict(zip(order, values, strict=True))
    return [
        b.emit(_UNBIND, finals[k]) if k in items else finals[k] for k in range(len(node.outputs))
    ]


@rule(ops.Loop)
def unrolled_sequence_loop(b: ir.Builder, node: ir.Node[ops.Loop]) -> Replacement:
    if not _has_sequence(node):
        return None
    body, carried, trips = node.op.body, node.op.own(node.inputs[2:]), _trips(node)
    if not isinstance(trips, int) or not 1 <= trips <= _LONGEST_UNROLLED:
        raise NotApplicable(f"its trips must be pinned to between 1 and {_LONGEST_UNROLLED}")
    count, rows = len(carried), []
    for trip in range(trips):
        counters = (
            b.constant(np.full([1] * len(value.dims), number), value.dtype)
            for value, number in zip(body.inputs, (trip, True), strict=False)
        )
        results = b.inline(body, *counters, *carried, *node.inputs[2 + count :])[1:]
        carried = results[:count]
        rows.append([ir.Term(b, value).unsqueeze(0) for value in results[count:]])
    stacks = [ir.concat(column).value for column in zip(*rows, strict=True)]
    return [*carried, *stacks][: len(node.outputs)]


def without_sequences_in_loops(graph: ir.Graph, kept: KeptOps) -> ir.Graph:
    """`graph` with tensors for the sequences of its loops, unless all that handles one is kept."""
    has_loop = any(_has_sequence(n) for n in graph.walk() if ir.is_a(n.op, ops.Loop))
    if not has_loop or all(node in kept for node in filter(_has_sequence, graph.walk())):
        return graph
    graph = rewrite(graph, repeat_interleave_as_gather)
    return rewrite(graph, [loop_over_tensors, unrolled_sequence_loop])
