"""Operators that make tensors or move their elements. The types give the shapes of the results."""

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.mlir.refusals import NO_FORMULA
from irfront.mlir.stablehlo.tensor import Tensor, concatenate
from irfront.mlir.stablehlo.translator import Call, translation


@translation(ops.Identity, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
def same_elements(call: Call, x: Tensor, *_: Tensor) -> Tensor:
    if call.reads_data(1):
        raise NotApplicable("its axes are known only at run time")
    return x.reshape(call.shape)


@translation(ops.Reshape)
def reshape(call: Call[ops.Reshape], x: Tensor, shape: Tensor) -> Tensor:
    if call.reads_data(1):
        rank, sizes = len(call.shape), call.function.sizes
        if not call.op.allowzero:
            shape = shape.equals(0).where(sizes([*x.shape, *[-2] * rank][:rank]), shape)
        call.check_sizes(shape.equals(-1).where(sizes(call.shape), shape), call.shape)
    return x.reshape(call.shape)


@translation(ops.Expand)
def expand(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    if call.reads_data(1):
        rank = len(call.shape)
        shape = shape.pad(shape.scalar(1), [rank - shape.shape[0]], [0])
        own = call.function.sizes([*[1] * (rank - x.rank), *x.shape])
        call.check_sizes(shape.equals(1).where(own, shape), call.shape)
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


@translation(ops.ConstantOfShape)
def constant_of_shape(call: Call[ops.ConstantOfShape], shape: Tensor) -> Tensor:
    if call.reads_data(0):
        call.check_sizes(shape, call.shape)
    fill = 0 if call.op.value is None else call.op.value.read().reshape(())
    return call.function.literal(fill, call.dtype).expand(call.shape)


@translation(ops.Range)
def arange(call: Call[ops.Range], start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if call.reads_data(0, 1, 2):
        if start.dtype in ir.FLOATS:
            raise NotApplicable(NO_FORMULA)
        call.check_sizes(_count(*(x.reshape([1]) for x in (start, limit, delta))), call.shape)
    is_half = start.dtype in ir.FLOATS and start.dtype.itemsize < 4
    wide = call.op.stash_type if is_half else start.dtype
    steps = call.function.iota(call.shape).cast(wide)
    return (steps * delta.cast(wide).reshape(()) + start.cast(wide).reshape(())).cast(start.dtype)


def _count(*bounds: Tensor) -> Tensor:
    """The lengths of ranges, from vectors of their starts, stops and steps."""
    start, stop, step = (each.cast(ir.INT64) for each in bounds)
    span = (stop - start) * step.apply("sign")
    return (span <= 0).where(span.like(0), (span - 1) / step.apply("abs").combine("maximum", 1) + 1)


@translation(ops.RandomUniformLike, ops.RandomNormalLike)
def random(call: Call, _: Tensor) -> Tensor:
    raise NotApplicable("it draws random numbers, which StableHLO cannot reproduce")


@translation(ops.Pad, when=lambda node: node.op.mode == "constant")
def pad(call: Call, x: Tensor, _: Tensor, fill: Tensor | None = None, *axes: Tensor) -> Tensor:
    if axes:
        raise NotApplicable("its axes are known only at run time")
    amounts, fill = call.sizes(1), x.scalar(0) if fill is None else fill.reshape(())
    return x.pad(fill, amounts[: x.rank], amounts[x.rank :])


@translation(ops.Slice)
def slice_(call: Call, x: Tensor, *operands: Tensor) -> Tensor:
    if call.reads_data(1, 2) and len(operands) == 4:
        call.check_sizes(_count(*operands[:2], operands[3]), call.shape)
    if 0 in call.shape:
        return x.scalar(0).expand(call.shape)
    starts, steps = call.sizes(1), call.sizes(len(operands))
    if len(operands) < 4 or not all(symbolic.is_at_most(0, step) for step in steps):
        raise NotApplicable("the sign of its step is known only at run time")
    call.require_at_most(1, symbolic.minimum(1, *steps))
    return x.slice(call.shape, starts, [symbolic.simplified(symbolic.maximum(n, 1)) for n in steps])
