"""Operators that move elements. The types give the shapes of the results."""

import math

import numpy as np

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir.tosa.function import MAX_SCALE, storage_of
from irfront.mlir.tosa.tensor import Tensor, concat
from irfront.mlir.tosa.translations.windows import NHWC
from irfront.mlir.tosa.translator import Call, constant_of, shape_of, translation

_LONGEST_RESIZED = 16383


@translation(ops.Identity, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
def reshape(call: Call, x: Tensor, *_: Tensor) -> Tensor:
    return x.reshape(call.shape)


@translation(ops.Expand)
def expand(call: Call, x: Tensor, _: Tensor) -> Tensor:
    """The translator repeats the elements once an operation does not broadcast."""
    return x.with_rank(len(call.shape))


@translation(ops.Transpose)
def transpose(call: Call[ops.Transpose], x: Tensor) -> Tensor:
    return x.transpose(call.op.perm or ())


@translation(ops.Concat)
def concatenate(call: Call[ops.Concat], *parts: Tensor) -> Tensor:
    return concat([part for part in parts if 0 not in part.shape], call.op.axis)


@translation(ops.Slice)
def slice_(call: Call, x: Tensor, *operands: Tensor) -> Tensor:
    starts, *_, steps = map(call.constant, range(1, len(operands) + 1))
    for axis, size in enumerate(call.shape):
        x = x.slice(axis, starts[axis], size, steps[axis])
    return x


@translation(ops.Pad, when=lambda node: node.op.mode == "constant")
def pad(call: Call, x: Tensor, _: Tensor, fill: Tensor | None = None, *axes: Tensor) -> Tensor:
    if axes:
        raise NotApplicable("its axes are known only at run time")
    amounts, fill = call.constant(1), fill or x.like(0)
    if 0 in x.shape:
        return fill.reshape(())
    before, after = amounts[: x.rank], amounts[x.rank :]
    if fill.array is not None:
        return x.pad(before, after, fill)
    is_inside = x.like(np.ones(x.shape), ir.BOOL).pad(before, after)  # PAD's value is a constant.
    return is_inside.where(x.pad(before, after), fill)


def _only_repeats(node: ir.Node[ops.Resize]) -> bool:
    """Whether each pixel of an image becomes a block. Any other Resize becomes Gathers."""
    (x, *settings), before, after = node.inputs, shape_of(node.inputs[0]), shape_of(node.outputs[0])
    arrays = [value and constant_of(value) for value in settings]
    if node.op.mode != "nearest" or any(
        v and a is None for v, a in zip(settings, arrays, strict=True)
    ):
        return False
    if len(before) != 4 or before[:2] != after[:2] or 0 in before + after or node.op.crops:
        return False
    if storage_of(x.dtype) not in (ir.INT8, *ir.FLOATS) or max(after[2:]) > _LONGEST_RESIZED:
        return False
    factors = [new // old for old, new in zip(before[2:], after[2:], strict=True)]
    if not 1 <= min(factors) <= max(factors) <= MAX_SCALE:
        return False
    positions = np.arange(math.prod(before), dtype=ir.INT32).reshape(before)
    (read,) = ir.call_kernel(node.op, [positions, *arrays], outputs=1)
    return np.array_equal(read, positions.repeat(factors[0], 2).repeat(factors[1], 3))


@translation(ops.Resize, when=_only_repeats)
def resize(call: Call, x: Tensor, *_: Tensor) -> Tensor:
    rows, columns = (call.shape[axis] // x.shape[axis] for axis in (2, 3))
    lists = [2 * rows, 2, 2 * columns, 2], [1 - rows, 1 - columns], [rows - 1, columns - 1]
    operands, mode = (
        [x.ref(NHWC), *map(x.function.shape, lists)],
        "#tosa.resize_mode<NEAREST_NEIGHBOR>",
    )
    return x.result("resize", operands, call.shape, NHWC, mode=mode).within(*x.bounds)
