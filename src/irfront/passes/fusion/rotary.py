"""Recognizes rotary position embeddings, which rotate pairs of features of each head."""

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable, quote
from irfront.passes.matching import producer, same_shape
from irfront.passes.patterns import Match, Pattern
from irfront.passes.rewriter.rules import rule

_LONGEST_CHAIN = 12
"""How many nodes may lie between the duplication of the angles and their use."""

op = Pattern.op
x, cos, sin = map(Pattern.value, ["x", "cos", "sin"])
real, imaginary = (
    Pattern.value(name).where(lambda part: producer(part, ops.Slice, ops.Split))
    for name in ("real", "imaginary")
)


def _joined(first: Pattern, second: Pattern) -> Pattern:
    """Side by side, or else alternating."""
    columns = (op(ops.Unsqueeze, part, Pattern.constant(-1) | 4) for part in (first, second))
    stack = op(ops.Concat, *columns, axis=4).named("stack")
    return op(ops.Concat, first, second, axis=3) | op(ops.Reshape, stack, ...)


_BY_WHOLE_TABLES = x * cos + _joined(op(ops.Neg, imaginary), real) * sin
_BY_HALF_TABLES = _joined(real * cos - imaginary * sin, real * sin + imaginary * cos)


@rule(ops.Add)
def fuse_rotary_embedding(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """`x * cos + rotate_half(x) * sin`, whose tables hold each angle twice."""
    (result,) = node.outputs
    if not (match := _match(b, _BY_WHOLE_TABLES, result)):
        return None
    source, is_interleaved = _rotated(match, result)
    # The operands of a product match in either order.
    x, *tables = match["x"], match["cos"], match["sin"]
    if source is not x:
        x, tables[0] = tables[0], x
    size = source.dims[3]
    if source is not x or not all(
        table.dims[-1:] == (size,) and _is_paired(table, is_interleaved) for table in tables
    ):
        raise NotApplicable("both features of a pair must be known to have the same angle")
    span = (0, None, 2) if is_interleaved else (0, size // 2, 1)
    halves = [ir.Term(b, table).slice(-1, *span) for table in tables]
    return _rotation(ir.Term(b, x), halves, is_interleaved)


@rule(ops.Concat, ops.Reshape)
def fuse_rotation_by_parts(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """The real and imaginary parts of a complex product, joined."""
    (result,) = node.outputs
    if not (match := _match(b, _BY_HALF_TABLES, result)):
        return None
    source, is_interleaved = _rotated(match, result)
    return _rotation(
        ir.Term(b, source), [ir.Term(b, match[k]) for k in ("cos", "sin")], is_interleaved
    )


def _match(b: ir.Builder, pattern: Pattern, result: ir.Value) -> Match | None:
    """TorchScript reads the shapes of values inside a match, which does not count as a use."""
    if result.dtype not in ir.FLOATS - {ir.FLOAT64} or len(result.dims) != 4:  # as ONNX's operator
        return None
    match = pattern.match(result)
    if not match and any(ir.is_a(node.op, ops.Neg) for node in match.nodes):
        raise NotApplicable(match.why_not)
    for value in (node.outputs[0] for node in match.nodes[1:] if match):
        if b.is_shared(
            value, beyond=1 + sum(ir.is_a(user.op, ops.Shape) for user in b.users(value))
        ):
            raise NotApplicable(f"{quote(value.name)} is also used outside the rotation")
    return match


def _rotated(match: Match, result: ir.Value) -> tuple[ir.Value, bool]:
    """The tensor whose pairs the match rotates, and whether they are interleaved."""
    (source, first), (other, second) = _columns(match["real"]), _columns(match["imaginary"])
    is_interleaved = "stack" in match.values
    size = source.dims[-1]
    if source is other and same_shape(source, result) and isinstance(size, int) and size % 2 == 0:
        every = range(size)
        halves = every[: size // 2], every[size // 2 :]
        is_in_order = (first, second) == ((every[::2], every[1::2]) if is_interleaved else halves)
        reshapes = (node for node in match.nodes if isinstance(node.op, ops.Reshape))
        if is_in_order and all(same_shape(node.outputs[0], result) for node in reshapes):
            return source, is_interleaved
    raise NotApplicable("the parts are not the two features of each pair")


def _columns(part: ir.Value) -> tuple[ir.Value, range]:
    """The tensor of rank 4 that `part` is cut from, and the positions along its last axis."""
    node = producer(part, ops.Slice, ops.Split)
    if node and len(part.dims) == 4 and isinstance(size := node.inputs[0].dims[3], int):
        source, every = node.inputs[0], range(size)
        if isinstance(node.op, ops.Split):
            if node.op.axis == 3 and len(node.outputs) == 2 and part.dims[3] == size // 2:
                return source, every[: size // 2] if part is node.outputs[0] else every[size // 2 :]
        else:
            known = [
                np.asarray(value and value.known).ravel().tolist() for value in node.inputs[1:]
            ]
            if len(known) > 2 and all(len(each) == 1 and None not in each for each in known):
                start, stop, axis, *step = (each[0] for each in known)
                if axis in (3, -1):
                    return source, every[slice(start, stop, *step)]
    raise NotApplicable("a part is no slice along the last axis")


def _is_paired(table: ir.Value, is_interleaved: bool, depth: int = _LONGEST_CHAIN) -> bool:
    """Whether both features of each pair provably have the same entry in `table`."""
    if table.dims[-1:] in ((), (1,)):
        return True
    if (array := table.known if table.data is None else table.data.peek()) is not None:
        parts = (array[..., ::2], array[..., 1::2]) if is_interleaved else np.split(array, 2, -1)
        return np.array_equal(*parts)
    if (node := table.producer) is None or not depth or not node.inputs:
        return False
    if _duplicates(node, is_interleaved):
        return True
    if ir.Trait.ELEMENTWISE in node.op.traits and node.is_pure:
        sources = [value for value in node.inputs if value]
    else:
        sources = [node.inputs[0]] if _keeps_last_axis(node) else []
    return bool(sources) and all(_is_paired(each, is_interleaved, depth - 1) for each in sources)


def _duplicates(node: ir.Node, is_interleaved: bool) -> bool:
    """Whether `node` writes each number twice along the last axis."""
    table, first = node.outputs[0], node.inputs[0]
    if not is_interleaved:
        concat = producer(table, ops.Concat)
        is_last = concat is not None and concat.op.axis == len(table.dims) - 1
        return is_last and node.inputs == (first, first)
    copies = producer(first, ops.Expand, ops.Tile)
    if copies is None or not ir.is_a(node.op, ops.Reshape):
        return False
    return bool(first.dims[-1:] == (2,) and copies.inputs[0].dims[-1:] == (1,))


def _keeps_last_axis(node: ir.Node) -> bool:
    """Whether each row of the result is a row of the first input."""
    table, source = node.outputs[0], node.inputs[0]
    if source.dims[-1:] != table.dims[-1:]:
        return False
    last = len(source.dims) - 1
    if producer(table, ops.Slice):
        axes = node.input(3)
        return axes is not None and axes.known is not None and last not in axes.known % (last + 1)
    if gather := producer(table, ops.Gather):
        return gather.op.axis < last
    if transpose := producer(table, ops.Transpose):
        return (transpose.op.perm or ())[-1:] == (last,)
    if producer(table, ops.GatherND):
        return len(table.dims) >= len(node.inputs[1].dims)
    return ir.Trait.RESHAPE in node.op.traits or producer(table, ops.Expand) is not None


def _rotation(x: ir.Term, tables: list[ir.Term], is_interleaved: bool) -> ir.Value:
    """The heads are on axis 1 or 2 of `x`, whichever the tables do not vary along."""
    shapes = [(1,) * (4 - table.rank) + table.shape for table in tables]
    axis = next((k for k in (1, 2) if shapes[0][k] == 1), None)
    if axis is None or shapes[0] != shapes[1] or shapes[0][3] != x.shape[3] // 2:
        raise NotApplicable("every head must be rotated by the same angles")
    x = x.move_axis(axis, 1)
    batch, length, pairs = (size for k, size in enumerate(shapes[0]) if k != axis)
    tables = [table.reshape([batch, length, pairs]) for table in tables]
    if not symbolic.is_equal(length, x.shape[2]):
        tables = [table.expand([x.shape[2], 1]) for table in tables]
    rotation = ops.RotaryEmbedding(interleaved=is_interleaved)
    return x.apply(rotation, *tables).move_axis(1, axis).value
