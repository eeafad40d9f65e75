"""Pools, and the geometry that they share with convolutions."""

from collections.abc import Sequence

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir import syntax
from irfront.mlir.tosa.function import MAX_KERNEL, MAX_STRIDE, storage_of
from irfront.mlir.tosa.tensor import PROPAGATE, Tensor
from irfront.mlir.tosa.translator import Call, translation
from irfront.ops.nn.pooling import Pool
from irfront.ops.windows.geometry import Axis

NHWC = (0, 2, 3, 1)


def require_level(axes: Sequence[Axis]) -> None:
    """Refuse windows beyond level 8K."""
    for axis in axes:
        if max(axis.kernel * axis.dilation, axis.begin, axis.overhang) > MAX_KERNEL:
            raise NotApplicable(f"level 8K allows kernels and pads up to {MAX_KERNEL}")
        if axis.stride > MAX_STRIDE:
            raise NotApplicable(f"level 8K allows strides up to {MAX_STRIDE}")


def fitted(x: Tensor, axes: Sequence[Axis]) -> tuple[Tensor, dict[str, str]]:
    """`x` cut to where the last window ends, as TOSA requires, and the pads and strides."""
    for index, axis in enumerate(axes, start=2):
        x = x.slice(index, 0, axis.size + min(axis.overhang, 0))
    pads = syntax.integers(n for axis in axes for n in (axis.begin, max(axis.overhang, 0)))
    return x, {"pad": pads, "stride": syntax.integers(axis.stride for axis in axes)}


def _is_plain_pool(node: ir.Node[Pool]) -> bool:
    op, x = node.op, node.inputs[0]
    axes = op.axes(x.dims[2:], op.kernel_shape)
    require_level(axes)
    if len(axes) != 2 or len(node.outputs) > 1:
        return False
    if any(a.dilation > 1 or max(a.begin, a.overhang) >= a.kernel for a in axes):
        return False
    if isinstance(op, ops.AveragePool):
        counts_pads = op.count_include_pad and any(
            a.begin or min(a.end, a.overhang) > 0 for a in axes
        )
        return x.dtype in ir.FLOATS and not counts_pads
    return storage_of(x.dtype) in (ir.INT8, *ir.FLOATS)


@translation(ops.MaxPool, ops.AveragePool, when=_is_plain_pool)
def pool(call: Call[Pool], x: Tensor) -> Tensor:
    x, attributes = fitted(x, call.op.axes(x.shape[2:], call.op.kernel_shape))
    attributes["kernel"] = syntax.integers(call.op.kernel_shape)
    if isinstance(call.op, ops.MaxPool):
        name, operands, attributes["nan_mode"] = "max_pool2d", [x.ref(NHWC)], PROPAGATE
    else:
        zero = x.like(0).reshape([1]).ref()
        name, operands, attributes["acc_type"] = "avg_pool2d", [x.ref(NHWC), zero, zero], "f32"
    return x.result(name, operands, call.shape, NHWC, None, **attributes).within(*x.bounds)
