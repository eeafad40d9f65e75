"""Operators that make tensors or move their elements. The types give the shapes of the results."""

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.mlir.stablehlo.tensor import Tensor, concatenate
from irfront.mlir.stablehlo.translator import Call, translation

_BEYOND_ANY_SIZE = 2**48
"""Bounds and steps are cut to this, so that no arithmetic on them overflows."""


@translation(ops.Identity, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
def reshape(call: Call, x: Tensor, *_: Tensor) -> Tensor:
    return x.reshape(call.shape)


@translation(ops.Expand)
def expand(call: Call, x: Tensor, _: Tensor) -> Tensor:
    return x.expand(call.shape)


@translation(ops.Transpose)
def transpose(call: Call[ops.Transpose], x: Tensor) -> Tensor:
    return x.transpose(call.op.perm or ())


@translation(ops.Concat)
def concat(call: Call[ops.Concat], *parts: Tensor) -> Tensor:
    return concatenate(parts, call.op.axis)


@translation(ops.Shape)
def shape(call: Call[ops.Shape], x: Tensor) -> Tensor:
    return call.function.sizes(x.shape[call.op.start : call.op.end])


@translation(ops.Size)
def size(call: Call, x: Tensor) -> Tensor:
    return call.function.size(symbolic.product(x.shape))


@translation(ops.ConstantOfShape)
def constant_of_shape(call: Call[ops.ConstantOfShape], _: Tensor) -> Tensor:
    fill = 0 if call.op.value is None else call.op.value.read().reshape(())
    return call.function.literal(fill, call.dtype).expand(call.shape)


@translation(ops.Range)
def arange(call: Call[ops.Range], start: Tensor, _: Tensor, delta: Tensor) -> Tensor:
    is_half = start.dtype in ir.FLOATS and start.dtype.itemsize < 4
    wide = call.op.stash_type if is_half else start.dtype
    steps = call.function.iota(call.shape).cast(wide)
    return (steps * delta.cast(wide).reshape(()) + start.cast(wide).reshape(())).cast(start.dtype)


@translation(ops.RandomUniformLike, ops.RandomNormalLike)
def random(call: Call, _: Tensor) -> Tensor:
    raise NotApplicable("it draws random numbers, which StableHLO cannot reproduce")


@translation(ops.Pad, when=lambda node: node.op.mode == "constant")
def pad(call: Call, x: Tensor, _: Tensor, fill: Tensor | None = None, *axes: Tensor) -> Tensor:
    amounts, padded = call.sizes(1), call.axes(3, x.rank, range(x.rank))
    low: list[symbolic.Size] = [0] * x.rank
    high = list(low)
    for index, axis in enumerate(padded):
        low[axis], high[axis] = amounts[index], amounts[len(padded) + index]
    return x.pad(x.scalar(0) if fill is None else fill.reshape(()), low, high)


@translation(ops.Slice)
def slice_(call: Call, x: Tensor, *_: Tensor) -> Tensor:
    """A backward slice is a forward one of the reversed axis."""
    if 0 in call.shape:
        return x.scalar(0).expand(call.shape)
    firsts = call.sizes(1)
    axes, strides = call.axes(3, x.rank, range(len(firsts))), call.sizes(4, [1] * len(firsts))
    starts: list[symbolic.Size] = [0] * x.rank
    steps: list[symbolic.Size] = [1] * x.rank
    backward = []
    for axis, first, stride in zip(axes, map(_cut, firsts), map(_cut, strides), strict=True):
        length = x.shape[axis]
        position = symbolic.maximum(
            first + length * symbolic.simplified(symbolic.minimum(symbolic.maximum(-first, 0), 1)),
            0,
        )
        if symbolic.is_at_most(0, stride):
            starts[axis], steps[axis] = (
                symbolic.simplified(symbolic.minimum(position, length)),
                stride,
            )
        elif symbolic.is_at_most(stride, 0):
            starts[axis], steps[axis] = (
                symbolic.simplified(symbolic.maximum(length - 1 - position, 0)),
                -stride,
            )
            backward.append(axis)
        else:
            raise NotApplicable("the sign of its step is known only at run time")
    call.require_at_most(1, symbolic.minimum(1, *steps))
    return x.reverse(backward).slice(
        call.shape, starts, [symbolic.simplified(symbolic.maximum(n, 1)) for n in steps]
    )


def _cut(size: symbolic.Size) -> symbolic.Size:
    return max(-_BEYOND_ANY_SIZE, min(size, _BEYOND_ANY_SIZE)) if isinstance(size, int) else size
