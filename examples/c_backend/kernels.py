"""Plain loops for each operator. They take every size from the types of the values."""

from collections.abc import Callable, Sequence
from typing import Any

from examples.c_backend.function import Function
from irfront import Node, Op, Shape, Size, Value, ops, shapes

FORMULAS: dict[type[Op], str] = {
    ops.Add: "{0} + {1}",
    ops.Sub: "{0} - {1}",
    ops.Mul: "{0} * {1}",
    ops.Div: "{0} / {1}",
    ops.Max: "{0} > {1} || {0} != {0} ? {0} : {1}",  # NaN wins, unlike in fmaxf.
    ops.Min: "{0} < {1} || {0} != {0} ? {0} : {1}",
    ops.Sqrt: "sqrtf({0})",
    ops.Exp: "expf({0})",
    ops.Log: "logf({0})",
    ops.Erf: "erff({0})",
    ops.Tanh: "tanhf({0})",
    ops.Equal: "{0} == {1}",
    ops.Less: "{0} < {1}",
    ops.Not: "!{0}",
    ops.And: "{0} && {1}",
    ops.Where: "{0} ? {1} : {2}",
    ops.Cast: "{0}",
    ops.Expand: "{0}",
}


def elementwise(f: Function, node: Node, y: Value) -> None:
    inputs = node.inputs[:1] if isinstance(node.op, ops.Expand) else node.inputs
    with f.loops(y.dims) as index:
        operands = [f.at(x, _broadcast(f, x.dims, y.dims, index)) for x in inputs]
        f.line(f"{f.at(y, index)} = {FORMULAS[type(node.op)].format(*operands)};")


def reduction(f: Function, node: Node, y: Value) -> None:
    """The reduced axes have size 1, so the result broadcasts against the input."""
    x, is_sum = node.inputs[0], isinstance(node.op, ops.ReduceSum)
    _fill(f, y, "0" if is_sum else "-INFINITY")
    with f.loops(x.dims) as index:
        total = f.at(y, _broadcast(f, y.dims, x.dims, index))
        f.line(
            f"{total} = {FORMULAS[ops.Add if is_sum else ops.Max].format(total, f.at(x, index))};"
        )


def matmul(f: Function, node: Node, y: Value) -> None:
    a, b = node.inputs
    _fill(f, y, "0")
    with f.loops([*y.dims[:-1], a.dims[-1], y.dims[-1]]) as (*batch, row, inner, column):
        left = f.at(a, [*_broadcast(f, a.dims[:-2], y.dims[:-2], batch), row, inner])
        right = f.at(b, [*_broadcast(f, b.dims[:-2], y.dims[:-2], batch), inner, column])
        f.line(f"{f.at(y, [*batch, row, column])} += {left} * {right};")


def conv(f: Function, node: Node[ops.Conv], y: Value) -> None:
    x, w, bias = node.inputs[0], node.inputs[1], node.input(2)
    with f.loops(y.dims) as index:
        f.line(f"{f.at(y, index)} = {f.at(bias, index[1:2]) if bias else 0};")
    with f.loops([y.dims[0], *w.dims]) as (n, m, c, *taps), f.loops(y.dims[2:]) as place:
        channel = f"{m} / {f.size(w.dims[0] // node.op.group)} * {f.size(w.dims[1])} + {c}"
        pixel = f.at(x, [n, channel, *_window(f, node, place, taps)])
        f.line(f"{f.at(y, [n, m, *place])} += {pixel} * {f.at(w, [m, c, *taps])};")


def max_pool(f: Function, node: Node[ops.MaxPool], y: Value) -> None:
    _fill(f, y, "-INFINITY")
    with f.loops(y.dims) as index, f.loops(node.op.kernel_shape) as taps:
        pixel = f.at(node.inputs[0], [*index[:2], *_window(f, node, index[2:], taps)])
        f.line(f"{f.at(y, index)} = {FORMULAS[ops.Max].format(f.at(y, index), pixel)};")


def reshape(f: Function, node: Node, y: Value) -> None:
    f.line(f"memcpy({f.pointer(y)}, {f.pointer(node.inputs[0])}, {f.bytes_of(y)});")


def transpose(f: Function, node: Node[ops.Transpose], y: Value) -> None:
    x = node.inputs[0]
    with f.loops(x.dims) as index:
        f.line(f"{f.at(y, [index[axis] for axis in node.op.perm or ()])} = {f.at(x, index)};")


def concat(f: Function, node: Node[ops.Concat], y: Value) -> None:
    offsets: list[Size] = [0] * len(y.dims)
    for x in node.inputs:
        with f.loops(x.dims) as index:
            f.line(f"{f.at(y, _shifted(f, index, offsets))} = {f.at(x, index)};")
        offsets[node.op.axis] += x.dims[node.op.axis]


def pad(f: Function, node: Node, y: Value) -> None:
    x, fill = node.inputs[0], node.input(2)
    befores = dict(zip(_axes(node, 3), _sizes(node, 1), strict=False))
    with f.loops(y.dims) as index:
        source = _shifted(f, index, [-befores.get(axis, 0) for axis in range(len(index))])
        outside = f"{f.pointer(fill)}[0]" if fill else "0"
        f.line(f"{f.at(y, index)} = {_inside(f, source, x.dims)} ? {f.at(x, source)} : {outside};")


def slice_(f: Function, node: Node, y: Value) -> None:
    """The type of the result says how many elements to take, so the ends do not matter."""
    x, starts = node.inputs[0], _sizes(node, 1)
    steps = _sizes(node, 4) or [1] * len(starts)
    with f.loops(y.dims) as index:
        source = list(index)
        for axis, start, step in zip(_axes(node, 3), starts, steps, strict=False):
            first, size = f.size(start), f.size(x.dims[axis])
            first = f"min(max({first} < 0 ? {first} + {size} : {first}, 0), {size} - 1)"
            source[axis] = f"{first} + {index[axis]} * {f.size(step)}"
        f.line(f"{f.at(y, index)} = {f.at(x, source)};")


def gather(f: Function, node: Node[ops.Gather], y: Value) -> None:
    x, indices = node.inputs
    start, end = node.op.axis, node.op.axis + len(indices.dims)
    size = f.size(x.dims[start])
    with f.loops(y.dims) as index:
        f.line(f"i64 k = {f.at(indices, index[start:end])};")
        f.check(f"-{size} <= k && k < {size}", f"an index of {node.label} is out of range")
        source = [*index[:start], f"(k < 0 ? k + {size} : k)", *index[end:]]
        f.line(f"{f.at(y, index)} = {f.at(x, source)};")


def range_(f: Function, node: Node, y: Value) -> None:
    start, _, step = (f"{f.pointer(value)}[0]" for value in node.inputs)
    with f.loops(y.dims) as (i,):
        f.line(f"{f.at(y, [i])} = {start} + {i} * {step};")


KERNELS: dict[type[Op], Callable[[Function, Node[Any], Value], None]] = {
    **dict.fromkeys(FORMULAS, elementwise),
    ops.ReduceSum: reduction,
    ops.ReduceMax: reduction,
    ops.MatMul: matmul,
    ops.Conv: conv,
    ops.MaxPool: max_pool,
    ops.Reshape: reshape,
    ops.Transpose: transpose,
    ops.Concat: concat,
    ops.Pad: pad,
    ops.Slice: slice_,
    ops.Gather: gather,
    ops.Range: range_,
}


def _fill(f: Function, y: Value, number: str) -> None:
    with f.loops([shapes.product(y.dims)]) as (i,):
        f.line(f"{f.pointer(y)}[{i}] = {number};")


def _broadcast(f: Function, shape: Shape, full: Shape, index: Sequence[str]) -> list[str]:
    """Where `index` into `full` falls in `shape`. A symbolic size may turn out to be 1."""
    skipped = len(full) - len(shape)
    return [
        i if size == whole else "0" if size == 1 else f"({f.size(size)} == 1 ? 0 : {i})"
        for size, whole, i in zip(shape, full[skipped:], index[skipped:], strict=True)
    ]


def _window(
    f: Function, node: Node[ops.Conv | ops.MaxPool], place: Sequence[str], taps: Sequence[str]
) -> list[str]:
    """Where a tap falls in the input. The loop goes on to the next one if that is padding."""
    op = node.op
    axes = zip(place, op.strides or (), taps, op.dilations or (), op.pads or (), strict=False)
    source = [f"{i} * {stride} + {tap} * {gap} - {before}" for i, stride, tap, gap, before in axes]
    f.line(f"if (!{_inside(f, source, node.inputs[0].dims[2:])}) continue;")
    return source


def _inside(f: Function, index: Sequence[str], shape: Shape) -> str:
    tests = [f"0 <= {i} && {i} < {f.size(size)}" for i, size in zip(index, shape, strict=True)]
    return f"({' && '.join(tests) or 1})"


def _shifted(f: Function, index: Sequence[str], offsets: Sequence[Size]) -> list[str]:
    return [f"{i} + {f.size(offset)}" for i, offset in zip(index, offsets, strict=True)]


def _sizes(node: Node, position: int) -> Sequence[Size]:
    operand = node.input(position)
    return (operand and operand.as_sizes()) or ()


def _axes(node: Node, position: int) -> Sequence[int]:
    """The axes that an operand lists, counted from the front; all if it is omitted."""
    every = range(len(node.inputs[0].dims))
    if node.input(position) is None:
        return every
    return [every[shapes.evaluate(axis, {})] for axis in _sizes(node, position)]
