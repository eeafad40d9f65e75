"""Convolutions and matrix products, of floats or of 8-bit integers."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir import syntax
from irfront.mlir.syntax import Ref
from irfront.mlir.tosa.tensor import INT32_MAX, Axes, Tensor, compacted, concat, replaced
from irfront.mlir.tosa.translations.windows import NHWC, fitted, require_level
from irfront.mlir.tosa.translator import Call, constant_of, translation
from irfront.ops.accelerator.integer import ConvTransposeInteger
from irfront.ops.nn.convolution import Convolution
from irfront.ops.windows.geometry import Axis

_UNIT_AXIS = Axis(size=1, kernel=1, stride=1, dilation=1, begin=0, end=0, count=1)


class _Factor(NamedTuple):
    """An operand of a product, and its zero point."""

    x: Tensor
    zero: int

    @property
    def zero_ref(self) -> Ref:
        return self.x.like(np.array([self.zero])).ref()

    @property
    def magnitude(self) -> int:
        return max(abs(n - self.zero) for n in self.x.bounds)


def is_one_constant(value: ir.Value | None) -> bool:
    """Whether TOSA can take `value` as a zero point."""
    return not value or ((a := constant_of(value)) is not None and compacted(a).size == 1)


def _factors(x: Tensor, w: Tensor, *rest: Tensor | None) -> tuple[_Factor, _Factor, Tensor | None]:
    """The two factors and the bias. Floats may have a bias, and integers zero points."""
    rest = (*rest, None, None)
    if x.dtype in ir.FLOATS:
        return _Factor(x, 0), _Factor(w, 0), rest[0]
    zeros = [0 if z is None or z.array is None else int(z.array.flat[0]) for z in rest]
    return _Factor(x, zeros[0]), _Factor(w, zeros[1]), None


def _largest_sum(x: _Factor, w: _Factor, summed: Axes) -> int:
    """A bound on the sums of integer products along these axes of `w`."""
    if w.x.dtype in ir.FLOATS:
        return 0
    weight = w.magnitude * math.prod(w.x.shape[axis] for axis in summed)
    if w.x.array is not None:
        weight = int(abs(w.x.array.astype(np.int16) - w.zero).sum(summed, ir.INT64).max())
    if x.magnitude * weight > INT32_MAX:
        raise NotApplicable("its sums may not fit in int32")
    return x.magnitude * weight


def _biased(
    emit: Callable[[Tensor], Tensor], x: Tensor, bias: Tensor | None, filters: int, bound: int
) -> Tensor:
    """What `emit` makes of a bias, with the filters along axis 1. Integers can get theirs later."""
    if x.dtype in ir.FLOATS:
        return emit(bias or x.like(np.zeros(filters)))
    plain = emit(x.like(np.zeros(filters), ir.INT32)).within(-bound, bound)

    def with_bias(array: ir.Array) -> Tensor | None:
        array = compacted(np.array(array, ndmin=plain.rank))
        if array.size != array.shape[1] or array.size not in (1, filters):
            return None
        late = plain.like(np.broadcast_to(array.ravel(), filters))
        return emit(late).within(late.bounds[0] - bound, late.bounds[1] + bound)

    return evolve(plain, with_bias=with_bias)


def _convolve(
    name: str, x: _Factor, w: _Factor, bias: Tensor, shape: Axes, **attributes: str
) -> Tensor:
    """`x` and the result have their channels along axis 1, and `w` is in TOSA's layout."""
    order, accumulator = (0, *range(2, len(shape)), 1), "f32" if bias.dtype in ir.FLOATS else "i32"
    operands = [x.x.ref(order), w.x.ref(), bias.ref(), x.zero_ref, w.zero_ref]
    return bias.result(name, operands, shape, order, None, acc_type=accumulator, **attributes)


def _axes(node: ir.Node[Convolution]) -> list[Axis]:
    """The spatial axes, of which TOSA needs at least two."""
    axes = node.op.axes(node.inputs[0].dims[2:], node.inputs[1].dims[2:])
    return [_UNIT_AXIS] * (2 - len(axes)) + list(axes)


def _with_axes(shape: Sequence[int]) -> Axes:
    return (*shape[:2], *[1] * (4 - len(shape)), *shape[2:])


def _has_plain_operands(node: ir.Node) -> bool:
    x, _, *rest = node.inputs
    return x.dtype in ir.FLOATS or (x.dtype.itemsize == 1 and all(map(is_one_constant, rest)))


def _is_plain_convolution(node: ir.Node[Convolution]) -> bool:
    require_level(axes := _axes(node))
    reads_input = all(axis.size + axis.overhang > 0 for axis in axes)
    return len(axes) <= 3 and reads_input and _has_plain_operands(node)


@translation(ops.Conv, ops.ConvInteger, when=_is_plain_convolution)
def conv(call: Call[Convolution], *operands: Tensor) -> Tensor:
    (x, w, bias), axes = _factors(*operands), _axes(call.node)
    image, attributes = fitted(x.x.reshape(_with_axes(x.x.shape)), axes)
    attributes["dilation"] = syntax.integers(axis.dilation for axis in axes)
    weights, shape, groups = (
        w.x.reshape(_with_axes(w.x.shape)),
        _with_axes(call.shape),
        call.op.group,
    )
    filters, depth, *kernel = weights.shape

    def emit(bias: Tensor) -> Tensor:
        if groups > 1 and depth == 1 and len(axes) == 2:
            taps = weights.reshape((groups, filters // groups, *kernel)).transpose((2, 3, 0, 1))
            a, b = x._replace(x=image), w._replace(x=taps)
            return _convolve("depthwise_conv2d", a, b, bias, shape, **attributes).reshape(
                call.shape
            )
        count, last = filters // groups, weights.transpose((0, *range(2, weights.rank), 1))
        parts = [
            _convolve(
                f"conv{len(axes)}d",
                x._replace(x=image.slice(1, k * depth, depth)),
                w._replace(x=last.slice(0, k * count, count)),
                bias.slice(0, k * count, count),
                replaced(shape, 1, count),
                **attributes,
            )
            for k in range(groups)
        ]
        return concat(parts, 1).reshape(call.shape)

    return _biased(emit, x.x, bias, filters, _largest_sum(x, w, tuple(range(1, w.x.rank))))


def _is_plain_transposed(node: ir.Node[ops.ConvTranspose]) -> bool:
    require_level(axes := _axes(node))
    require_level(
        [
            evolve(axis, begin=0, kernel=max(-axis.begin, -axis.overhang, 1), count=1)
            for axis in axes
        ]
    )
    fits = all(a.dilation == 1 and max(a.begin, a.overhang) < a.kernel for a in axes)
    return len(axes) == 2 and node.op.group == 1 and fits and _has_plain_operands(node)


@translation(ops.ConvTranspose, ConvTransposeInteger, when=_is_plain_transposed)
def conv_transpose(call: Call[ops.ConvTranspose], *operands: Tensor) -> Tensor:
    (x, w, bias), axes = _factors(*operands), _axes(call.node)
    a = x._replace(x=x.x.reshape(_with_axes(x.x.shape)))
    b = w._replace(x=w.x.reshape(_with_axes(w.x.shape)).transpose((1, 2, 3, 0)))
    attributes = {
        "out_pad": syntax.integers(-n for axis in axes for n in (axis.begin, axis.overhang)),
        "stride": syntax.integers(axis.stride for axis in axes),
    }

    def emit(bias: Tensor) -> Tensor:
        y = _convolve("transpose_conv2d", a, b, bias, _with_axes(call.shape), **attributes)
        return y.reshape(call.shape)

    return _biased(emit, x.x, bias, call.shape[1], _largest_sum(x, b, (1, 2, 3)))


@translation(ops.MatMul, ops.MatMulInteger, when=_has_plain_operands)
def matmul(call: Call, *operands: Tensor) -> Tensor:
    """A product with a matrix of weights is a convolution, for which NPUs compress them."""
    a, b, _ = _factors(*operands)
    (*batch, rows, depth), columns = a.x.shape, b.x.shape[-1]
    bound = _largest_sum(a, b, (-2,))
    if not batch and b.x.array is not None and a.x.dtype not in ir.FLOATS:
        x = a._replace(x=a.x.reshape((1, rows, 1, depth)).transpose((0, 3, 1, 2)))
        w = b._replace(x=b.x.transpose((1, 0)).reshape((columns, 1, 1, depth)))
        ones, pads = syntax.integers([1, 1]), syntax.integers([0] * 4)

        def emit(bias: Tensor) -> Tensor:
            y = _convolve(
                "conv2d", x, w, bias, (1, columns, rows, 1), pad=pads, stride=ones, dilation=ones
            )
            return y.transpose(NHWC).reshape(call.shape)

        return _biased(emit, a.x, None, columns, bound)
    count = math.prod(batch)
    left, right = a.x.reshape((count, rows, depth)), b.x.reshape((count, depth, columns))
    dtype = ir.FLOAT32 if left.dtype in ir.FLOATS else ir.INT32
    refs = [left.ref(), right.ref(), a.zero_ref, b.zero_ref]
    y = left.result("matmul", refs, (count, rows, columns), range(3), dtype).within(-bound, bound)
    return y.cast(call.dtype).reshape(call.shape)
