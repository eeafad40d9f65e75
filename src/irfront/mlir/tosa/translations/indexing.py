"""Gathers and tables. An index out of range is an error in ONNX, and unpredictable in TOSA."""

import math

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir.tosa.function import offset_of
from irfront.mlir.tosa.runs import sliced
from irfront.mlir.tosa.tensor import Tensor, inverse, range_of
from irfront.mlir.tosa.translator import Call, translation
from irfront.ops.accelerator.integer import Lookup


def _require_within(indices: Tensor, length: int) -> None:
    if indices.array is not None and (indices.bounds[0] < 0 or indices.bounds[1] >= length):
        raise NotApplicable("an index is out of range")


def _gather(x: Tensor, indices: Tensor) -> Tensor:
    """x[n, k, c] at indices[n, w] gives [n, w, c]."""
    _require_within(indices, x.shape[1])
    source = x.cast(ir.INT8) if x.dtype == ir.BOOL else x
    operands = [source.ref(), indices.cast(ir.INT32).ref()]
    y = source.result("gather", operands, (*indices.shape, x.shape[2]), range(3))
    return y.within(*x.bounds).cast(x.dtype)


@translation(ops.Gather)
def gather(call: Call[ops.Gather], x: Tensor, indices: Tensor) -> Tensor:
    axis, count = call.op.axis, math.prod(indices.shape)
    _require_within(indices, x.shape[axis])
    if indices.array is not None and (y := sliced(x, axis, indices.array.ravel().tolist())):
        return y.reshape(call.shape)
    order = [axis, *(other for other in x.order if other != axis)]
    rows = x.transpose(order)
    y = _gather(
        rows.reshape((1, x.shape[axis], math.prod(rows.shape[1:]))), indices.reshape((1, count))
    )
    return y.reshape((count, *rows.shape[1:])).transpose(inverse(order)).reshape(call.shape)


@translation(ops.GatherElements)
def gather_elements(call: Call[ops.GatherElements], x: Tensor, indices: Tensor) -> Tensor:
    axis = call.op.axis
    order = [*(other for other in range(x.rank) if other != axis), axis]
    for other in order[:-1]:
        x = x.slice(other, 0, indices.shape[other])
    moved = indices.transpose(order)
    count = math.prod(moved.shape[:-1])
    rows = x.transpose(order).reshape((count, x.shape[axis], 1))
    y = _gather(rows, moved.reshape((count, moved.shape[-1])))
    return y.reshape(moved.shape).transpose(inverse(order))


@translation(Lookup)
def lookup(call: Call[Lookup], x: Tensor) -> Tensor:
    """TABLE takes and gives 8 bits, so wider entries have a table for each of their bytes."""
    entries = x.like(call.op.table, call.dtype)
    if x.dtype.itemsize > 1 or call.dtype not in ir.INTEGERS:
        positions = (x.widen() - range_of(x.dtype)[0]).reshape((1, math.prod(x.shape)))
        return _gather(entries.reshape((1, len(call.op.table), 1)), positions).reshape(x.shape)
    entries.within(*entries.bounds)
    if call.dtype.itemsize == 1:
        return x.apply("table", dtype=call.dtype, settings=[entries.ref()]).within(*entries.bounds)

    def looked_up(digits: ir.Array) -> Tensor:
        table = x.like(digits, ir.INT8).ref()
        return x.apply("table", dtype=ir.INT8, settings=[table]).widen()

    numbers, bias = call.op.table.astype(ir.INT64), offset_of(ir.UINT8)
    highest = entries.magnitude.bit_length() // 8 * 8 if entries.magnitude < 2**24 else 24
    y = looked_up(numbers >> highest)
    for place in range(highest - 8, -1, -8):
        y = y * 256 + (looked_up((numbers >> place) % 256 - bias) + bias)
    return y.within(*entries.bounds).cast(call.dtype)
