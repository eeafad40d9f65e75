"""The operators that the backend runs, and plain loops for each. irfront lowers all others."""

from collections.abc import Callable, Sequence
from typing import Any

import irfront
from examples.c_backend.function import C_TYPES, Function, row_major
from irfront import Node, Op, Size, Value, ops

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
}


def elementwise(f: Function, node: Node, y: Value) -> None:
    index = f.loop(y.dims)
    operands = [f.at(x, index) for x in node.inputs]
    f.line(f"{f.at(y, index)} = {FORMULAS[type(node.op)].format(*operands)}")


def reduction(f: Function, node: Node[ops.ReduceSum | ops.ReduceMax], y: Value) -> None:
    (x, axes), is_sum = node.inputs, isinstance(node.op, ops.ReduceSum)
    f.line(f"{f.at(y, f.loop(y.dims))} = {0 if is_sum else '-INFINITY'}")
    index = f.loop(x.dims)
    kept = [axis for axis in range(len(index)) if axis not in _numbers(axes)]
    total = f.flat(y, row_major([x.dims[k] for k in kept], [index[k] for k in kept]))
    f.line(f"{total} = {FORMULAS[ops.Add if is_sum else ops.Max].format(total, f.at(x, index))}")


def matmul(f: Function, node: Node, y: Value) -> None:
    a, b = node.inputs
    f.line(f"{f.at(y, f.loop(y.dims))} = 0")
    *batch, i, k, j = f.loop([*a.dims, b.dims[-1]])
    f.line(f"{f.at(y, [*batch, i, j])} += {f.at(a, [*batch, i, k])} * {f.at(b, [*batch, k, j])}")


def conv(f: Function, node: Node[ops.Conv], y: Value) -> None:
    x, w, bias = node.inputs[0], node.inputs[1], node.input(2)
    index = f.loop(y.dims)
    f.line(f"{f.at(y, index)} = {f.at(bias, index[1:2]) if bias else 0}")
    (n, m, c, *taps), place = f.loop([y.dims[0], *w.dims]), f.loop(y.dims[2:])
    channel = f"{m} / {w.dims[0] // node.op.group} * {w.dims[1]} + {c}"
    pixel = f.at(x, [n, channel, *_window(f, node, place, taps)])
    f.line(f"{f.at(y, [n, m, *place])} += {pixel} * {f.at(w, [m, c, *taps])}")


def max_pool(f: Function, node: Node[ops.MaxPool], y: Value) -> None:
    f.line(f"{f.at(y, f.loop(y.dims))} = -INFINITY")
    index, taps = f.loop(y.dims), f.loop(node.op.kernel_shape)
    pixel = f.at(node.inputs[0], [*index[:2], *_window(f, node, index[2:], taps)])
    f.line(f"{f.at(y, index)} = {FORMULAS[ops.Max].format(f.at(y, index), pixel)}")


def reshape(f: Function, node: Node, y: Value) -> None:
    if (x := node.inputs[0]).name not in f.plan.offsets:  # Otherwise `y` is a view.
        index = f.loop(x.dims)
        f.line(f"{f.flat(y, row_major(x.dims, index))} = {f.at(x, index)}")


def expand(f: Function, node: Node, y: Value) -> None:
    index = f.loop(y.dims)
    f.line(f"{f.at(y, index)} = {f.broadcast(node.inputs[0], index)}")


def transpose(f: Function, node: Node[ops.Transpose], y: Value) -> None:
    index = f.loop((x := node.inputs[0]).dims)
    f.line(f"{f.at(y, [index[axis] for axis in node.op.perm or ()])} = {f.at(x, index)}")


def concat(f: Function, node: Node[ops.Concat], y: Value) -> None:
    offsets: list[Size] = [0] * len(y.dims)
    for x in node.inputs:
        _copy_into(f, y, x, offsets)
        offsets[node.op.axis] += x.dims[node.op.axis]


def pad(f: Function, node: Node, y: Value) -> None:
    x, pads, fill = node.inputs
    f.line(f"{f.at(y, f.loop(y.dims))} = {f.at(fill, [])}")
    _copy_into(f, y, x, _numbers(pads))


def slice_(f: Function, node: Node, y: Value) -> None:
    (x, starts, _, _, steps), index = node.inputs, f.loop(y.dims)
    axes = zip(_numbers(starts), index, _numbers(steps), strict=True)
    f.line(f"{f.at(y, index)} = {f.at(x, [f'{start} + {i} * {step}' for start, i, step in axes])}")


def gather(f: Function, node: Node[ops.Gather], y: Value) -> None:
    (x, indices), axis = node.inputs, node.op.axis
    failure = f.plan.nodes.index(node) + 1
    f.line(f"if ({f.at(indices, f.loop(indices.dims))} >= {x.dims[axis]}) return {failure}")
    index, end = f.loop(y.dims), axis + len(indices.dims)
    source = [*index[:axis], f.at(indices, index[axis:end]), *index[end:]]
    f.line(f"{f.at(y, index)} = {f.at(x, source)}")


KERNELS: dict[type[Op], Callable[[Function, Node[Any], Value], None]] = {
    **dict.fromkeys(FORMULAS, elementwise),
    **dict.fromkeys([ops.ReduceSum, ops.ReduceMax], reduction),
    **dict.fromkeys([ops.Reshape, ops.Identity], reshape),
    ops.MatMul: matmul,
    ops.Conv: conv,
    ops.MaxPool: max_pool,
    ops.Expand: expand,
    ops.Transpose: transpose,
    ops.Concat: concat,
    ops.Pad: pad,
    ops.Slice: slice_,
    ops.Gather: gather,
}


def has_a_kernel(node: Node) -> bool:
    for value in filter(None, (*node.inputs, *node.outputs)):
        if value.dtype.name not in C_TYPES:
            raise irfront.NotApplicable(f"the C backend has no type for {value.type}")
    kinds = node.inputs[0].dtype.kind + node.outputs[0].dtype.kind
    is_fixed = [value is None or value.as_sizes() is not None for value in node.inputs]
    match node.op:
        case ops.Div() | ops.Erf() | ops.MaxPool():
            return kinds == "ff" and len(node.outputs) == 1
        case ops.ReduceSum() | ops.ReduceMax():
            return kinds == "ff" and all(is_fixed[1:])
        case ops.Max() | ops.Min():
            return len(node.inputs) == 2
        case ops.Cast():
            return kinds != "fi"  # C leaves it undefined for a float that no integer can hold.
        case ops.Reshape() | ops.Expand() | ops.Slice():
            return all(is_fixed[1:])
        case ops.Pad(mode=mode):
            return mode == "constant" and all(is_fixed[1::2])
    return True


KEEP: irfront.Keep = dict.fromkeys(KERNELS, has_a_kernel)


def _numbers(operand: Value) -> Sequence[Size]:
    return operand.as_sizes() or ()


def _copy_into(f: Function, y: Value, x: Value, offsets: Sequence[Size]) -> None:
    index = f.loop(x.dims)
    target = [f"{i} + {offset}" for i, offset in zip(index, offsets, strict=False)]
    f.line(f"{f.at(y, target)} = {f.at(x, index)}")


def _window(f: Function, node: Node[Any], place: Sequence[str], taps: Sequence[str]) -> list[str]:
    """Where a tap falls in the input. The next statement is skipped if that is padding."""
    axes = zip(place, node.op.strides, taps, node.op.dilations, node.op.pads, strict=False)
    source = [f"{i} * {stride} + {tap} * {gap} - {before}" for i, stride, tap, gap, before in axes]
    for i, size in zip(source, node.inputs[0].dims[2:], strict=True):
        f.lines.append(f"if (0 <= {i} && {i} < {size})")
    return source
