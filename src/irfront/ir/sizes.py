"""Turns symbolic sizes into the nodes that compute them at run time."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import groupby

from irfront import symbolic
from irfront.errors import NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.domain import standard_op
from irfront.ir.dtypes import INT64
from irfront.ir.node import Value, set_fields
from irfront.ir.propagation.contents import as_contents
from irfront.ir.types import MAX_SIZE, Shape, TensorType


def emit_sizes(b: Builder, sizes: Iterable[symbolic.Size], *, near: Sequence[Value] = ()) -> Value:
    """An int64 vector of `sizes`: a constant, or the result of nodes that compute them.

    It reads symbolic sizes from the shapes of earlier values, preferring those in `near`.
    """
    entries = [
        symbolic.simplified(size) if isinstance(size, symbolic.Dim) else int(size) for size in sizes
    ]
    if any(isinstance(size, int) and not -MAX_SIZE - 1 <= size <= MAX_SIZE for size in entries):
        raise symbolic.SizeOverflow(f"the sizes {entries} do not fit in int64")
    parts: list[Value] = []
    for constant, run in groupby(entries, key=lambda size: isinstance(size, int)):
        items = list(run)
        parts += [b.constant(items, INT64)] if constant else _emit_run(b, items, near)  # type: ignore[arg-type]
    if len(parts) == 1:
        return parts[0]
    return b.emit(standard_op("Concat", axis=0), *parts) if parts else b.constant([], INT64)


def reshape_literal(source: Shape | None, target: Shape) -> list[int] | None:
    """A constant shape operand that makes Reshape give `target`, if there is one.

    It has 0 for a symbolic size that is copied from `source`, and -1 for one that is inferred.
    """
    if 0 in target:
        return None
    copied = [
        isinstance(s, symbolic.Dim) and (source or ())[k : k + 1] == (s,)
        for k, s in enumerate(target)
    ]
    literal = [
        s if isinstance(s, int) else 0 if c else -1 for s, c in zip(target, copied, strict=True)
    ]
    if -1 not in literal:
        return literal
    # Reshape cannot infer the -1 if another size is 0.
    none_is_zero = all(
        symbolic.is_at_most(1, size) for size, copy in zip(target, copied, strict=True) if copy
    )
    return literal if none_is_zero and literal.count(-1) == 1 else None


def _emit_run(b: Builder, dims: list[symbolic.Dim], near: Sequence[Value]) -> list[Value]:
    parts = []
    while dims:
        source = _tensor_with_size(b, dims[0], near)
        if source is None:
            parts.append(_emit_expression(b, dims[0], near))
            dims = dims[1:]
            continue
        # Adjacent sizes of one tensor take a single Shape node.
        value, start = source
        length = 1
        while length < len(dims) and value.dims[start + length :][:1] == (dims[length],):
            length += 1
        end = None if start + length == len(value.dims) else start + length
        parts.append(b.emit(standard_op("Shape", start=start, end=end), value))
        dims = dims[length:]
    return parts


def _tensor_with_size(
    b: Builder, dim: symbolic.Dim, near: Sequence[Value]
) -> tuple[Value, int] | None:
    for value in near:
        if isinstance(value.type, TensorType) and dim in (value.shape or ()):
            return value, value.dims.index(dim)
    return b.tensor_with_size(dim)


def _emit_expression(b: Builder, dim: symbolic.Dim, near: Sequence[Value]) -> Value:
    if dim.name is not None:
        return _emit_symbol(b, dim.name)
    first, *rest = [emit_sizes(b, [operand], near=near) for operand in dim.operands]
    match dim.operator:
        case "floordiv":
            if not all(symbolic.is_at_most(0, operand) for operand in dim.operands):
                # Div truncates, so make the division exact first.
                first = b.emit(standard_op("Sub"), first, b.emit(standard_op("Mod"), first, *rest))
            value = b.emit(standard_op("Div"), first, *rest)
        case "broadcast":
            value = _emit_broadcast(b, [first, *rest])
        case name:
            value = _emit_chain(b, name.capitalize(), [first, *rest])  # Add, Mul, Mod, Min or Max
    if value.producer is not None and value.known is None:
        set_fields(value, contents=as_contents([dim]))
    return value


def _emit_symbol(b: Builder, name: str) -> Value:
    """A symbol, worked out from a size such as `8 * n + 1`."""
    source = b.tensor_with_size(name)
    size = source[0].dims[source[1]] if source else None
    if not (source and isinstance(size, symbolic.Dim) and (line := symbolic.as_line(size))):
        raise NotApplicable(f"no tensor has the size {symbolic.Dim(name)} at this point")
    (tensor, axis), (slope, offset) = source, line
    value = b.emit(standard_op("Shape", start=axis, end=axis + 1), tensor)
    if offset:
        value = b.emit(standard_op("Sub"), value, b.constant([offset], INT64))
    return value if slope == 1 else b.emit(standard_op("Div"), value, b.constant([slope], INT64))


def _emit_broadcast(b: Builder, sizes: Sequence[Value]) -> Value:
    """`max(*sizes) * min(*sizes, 1)`. With no boolean step, each of its nodes computes sizes."""
    least = _emit_chain(b, "Min", [*sizes, b.constant(1, INT64)])
    return b.emit(standard_op("Mul"), _emit_chain(b, "Max", sizes), least)


def _emit_chain(b: Builder, op_type: str, operands: Sequence[Value]) -> Value:
    op = standard_op(op_type)
    return reduce(lambda m, n: b.emit(op, m, n), operands)
