"""Reshape, Expand and Pad whose sizes have no formula. Nodes work them out at run time."""

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.passes.explicit.layout import fill_of, listed_axes
from irfront.passes.rewriter.rewriting import Rewriter
from irfront.passes.rewriter.rules import rule


@rule(ops.Reshape)
def reshape_by_nodes(b: Rewriter, node: ir.Node[ops.Reshape]) -> ir.Value:
    """Replaces each 0 and -1 by the size that it stands for."""
    x, shape = (ir.Term(b, value) for value in node.inputs)
    own, rank = x.sizes(x.shape), _length(shape)
    if not node.op.allowzero:
        # A 0 past the last axis is an error, as a size of -2 is.
        copied = x.sizes([*x.shape, *[-2] * rank][:rank])
        shape = shape.apply(ops.Equal(), 0).where(copied, shape)
    # With one -1, the product is minus that of the other sizes. With two, they stay negative.
    count, product = (each.apply(ops.ReduceProd(), x.sizes([0])) for each in (own, shape))
    inferred = (product < 0).where(count.apply(ops.Div(), (0 - product).maximum(1)), -2)
    shape = shape.apply(ops.Equal(), -1).where(inferred, shape)
    return _as_it_is(b, ops.Reshape(allowzero=True), x.value, shape.value)


@rule(ops.Expand)
def expand_by_nodes(b: Rewriter, node: ir.Node) -> ir.Value:
    """Broadcasts the stated shape with that of the input."""
    x, shape = (ir.Term(b, value) for value in node.inputs)
    missing = x.rank - _length(shape)
    if missing > 0:
        shape = ir.concat([x.sizes([1] * missing), shape])
    own = x.sizes([*[1] * -missing, *x.shape])
    return _as_it_is(b, node.op, x.value, shape.apply(ops.Equal(), 1).where(own, shape).value)


@rule(ops.Pad)
def pad_by_nodes(b: Rewriter, node: ir.Node[ops.Pad]) -> ir.Value:
    """A Slice crops by the negative amounts, and a Pad adds the positive ones."""
    x, given = (ir.Term(b, value) for value in node.inputs[:2])
    count = _length(given) // 2
    places = {axis: k for k, axis in enumerate(listed_axes(node, count))}
    amounts = ir.concat([given, x.sizes([0])])  # The axes that are not listed get this 0.
    before, after = (
        amounts.gather([first + places[k] if k in places else 2 * count for k in range(x.rank)])
        for first in (0, count)
    )
    sizes = x.sizes(x.shape)
    starts = (0 - before).maximum(0).minimum(sizes)
    ends = (sizes + after.minimum(0)).maximum(starts)
    slicing = starts, ends, x.sizes(range(x.rank)), x.sizes([1] * x.rank)
    cropped = _as_it_is(b, ops.Slice(), x.value, *(each.value for each in slicing))
    pads = ir.concat([each.maximum(0).minimum(sizes + before + after) for each in (before, after)])
    return _as_it_is(b, node.op, cropped, pads.value, *filter(None, [fill_of(b, node)]))


def _length(vector: ir.Term) -> int:
    if vector.rank != 1 or not isinstance(length := vector.shape[0], int):
        raise NotApplicable("the number of its axes is known only at run time")
    return length


def _as_it_is(b: Rewriter, op: ir.Op, *operands: ir.Value) -> ir.Value:
    """A node that no rule sees, since none could tell that it is explicit."""
    result: ir.Value = b.keep(b.make_node(op, operands))[0]
    return result
