"""Turns nodes that break the specification, but that ONNX Runtime runs, into valid ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import evolve
from onnx import AttributeProto, TensorProto

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable, quote
from irfront.onnx.importer.context import NodeContext
from irfront.onnx.operators import Operator
from irfront.onnx.opsets.tensors import require_equal_parts
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.tensors import DTYPES
from irfront.ops.math.reductions import Reduction
from irfront.ops.microsoft.base import Contrib
from irfront.ops.type_rules.checks import normal_axis, same_dtype

# ONNX Runtime compares these flags with 1, refuses other numbers for the next ones, and takes
# every number but 0 for true in the rest.
_TRUE_ONLY_IF_1 = frozenset(
    "allowzero ceil_mode do_rotary interleaved is_causal keepdims largest noop_with_empty_axes "
    "rotary_interleaved saturate sorted unidirectional".split()
)
_ONLY_0_OR_1 = frozenset(
    "causal center_point_box exclusive fmod reverse sliding_window_cache training_mode".split()
)
_TRUE_UNLESS_0 = {(ops.SplitToSequence, "keepdims"), (ops.QuantizeLinear, "saturate")}
_IGNORE_STASH_TYPE = (
    ops.LayerNormalization,
    ops.RMSNormalization,
    ops.microsoft.SimplifiedLayerNormalization,
)
_VECTOR_INPUTS: dict[type[ir.Op], tuple[int, ...]] = {
    ops.Compress: (1,),
    ops.Expand: (1,),
    ops.GroupNormalization: (1, 2),
    ops.Pad: (1,),
    ops.Resize: (1, 2, 3),
}


def repaired_attributes(node: NodeContext, operator: Operator) -> Iterator[AttributeProto]:
    """The attributes of `node` as ONNX Runtime reads them, without those that it ignores."""
    cls = operator.cls
    is_known = operator.schema or issubclass(cls or object, Contrib)
    fields = ir.field_types(cls) if cls else {}
    for proto in node.proto.attribute:
        name = as_text(proto.name)
        # The schema of LayerNormalization is the only one that lets any attribute through.
        is_unchecked = name.startswith("__") or cls is ops.LayerNormalization
        if is_unchecked and name not in fields:
            node.warn(f"has the attribute {quote(name)}, which is ignored")
        elif is_known and fields.get(name) is bool and _is_odd_flag(name, proto.i):
            is_true = name not in _TRUE_ONLY_IF_1 or (cls, name) in _TRUE_UNLESS_0
            if name not in ("transA", "transB"):  # The specification allows any number there.
                node.warn(f"has {name}={proto.i}, which is read as {int(is_true)}")
            yield AttributeProto(name=name, type=proto.type, i=int(is_true))
        elif cls in _IGNORE_STASH_TYPE and name == "stash_type" and not _is_float(proto.i):
            node.warn(f"has stash_type={proto.i}, which is read as float32")
            yield AttributeProto(name=name, type=proto.type, i=TensorProto.FLOAT)
        else:
            yield proto


def emit_repaired(node: NodeContext, op: ir.Op, inputs: Sequence[ir.Slot]) -> Sequence[ir.Slot]:
    """Emit `op` as `node`, after the repairs that are listed for its class."""
    repairs = _REPAIRS.get(type(op))
    if repairs is None or not inputs or inputs[0] is None:
        return node.emit(op, *inputs)
    operands = list(inputs)
    node.scope.b.facts.subject = lambda: node.label
    try:
        with symbolic.using(node.scope.b.facts):
            for repair in repairs:
                with suppress(NotApplicable):  # A rank is unknown.
                    op = repair(node, op, operands) or op
    except Error as error:
        named = [(f"input {position}", value) for position, value in enumerate(inputs)]
        cause = error.cause if isinstance(error, ir.Rejection) else str(error)
        raise ir.Rejection.of(op.op_type, node.name, cause, named) from None
    return node.emit(op, *operands)


def _flatten_vectors(node: NodeContext, op: ir.Op, inputs: list[ir.Slot]) -> None:
    for position in _VECTOR_INPUTS[type(op)]:
        value = inputs[position] if position < len(inputs) else None
        if value and value.shape is not None and _is_vector_at_other_rank(value.shape):
            node.warn(f"has {quote(value.name)} at rank {len(value.shape)}, which is flattened")
            inputs[position] = ir.Term(node.scope.b, value).reshape([-1]).value


def _broadcast_to_channels(node: NodeContext, op: ir.Op, inputs: list[ir.Slot]) -> None:
    channels = inputs[0].dims[1:2]
    for position, value in enumerate(inputs[1:], 1):
        if (
            value
            and value.shape == (1,)
            and channels
            and symbolic.is_equal(channels[0], 1) is False
        ):
            node.warn(f"has one {quote(value.name)} for all channels, which is broadcast")
            inputs[position] = ir.Term(node.scope.b, value).expand(channels).value


def _broadcast_to_slope(node: NodeContext, op: ir.Op, inputs: list[ir.Slot]) -> None:
    if len(inputs) != 2 or not inputs[1]:
        return
    x, slope = inputs
    if len(slope.dims) > len(x.dims) or any(
        symbolic.is_equal(own, 1) and symbolic.is_equal(size, 1) is False
        for own, size in zip(x.dims[::-1], slope.dims[::-1], strict=False)
    ):
        node.warn("has a slope that is larger than its input, which is broadcast")
        inputs[0] = ir.Term(node.scope.b, x).expand(slope.dims).value


def _drop_repeated_axes(node: NodeContext, op: ir.Op, inputs: list[ir.Slot]) -> None:
    axes = inputs[1] if len(inputs) > 1 else None
    if axes and axes.known is not None and axes.dtype == ir.INT64 and axes.known.size > 1:
        distinct = _distinct_axes(node, axes.known.ravel().tolist(), inputs[0])
        if len(distinct) < axes.known.size:
            inputs[1] = node.scope.b.constant(distinct, ir.INT64)


def _drop_repeated_axes_attribute(node: NodeContext, op: Any, inputs: list[ir.Slot]) -> ir.Op:
    repaired: ir.Op = evolve(op, axes=_distinct_axes(node, op.axes, inputs[0]))
    return repaired


def _distinct_axes(node: NodeContext, axes: Sequence[int], x: ir.Value) -> list[int]:
    distinct = list(dict.fromkeys(normal_axis(axis, len(x.dims)) for axis in axes))
    if len(distinct) < len(axes):
        node.warn(f"repeats an axis in {list(axes)}, which counts once")
    return distinct


def _count_parts(node: NodeContext, op: ops.Split, inputs: list[ir.Slot]) -> ir.Op:
    if op.num_outputs is not None or any(inputs[1:]):
        return op
    node.warn("has neither split nor num_outputs, so each output gets an equal part")
    require_equal_parts(inputs[0], op.axis, len(node.outputs))
    return evolve(op, num_outputs=len(node.outputs))


def _drop_empty_operands(node: NodeContext, op: ops.Concat, inputs: list[ir.Slot]) -> None:
    """An empty operand need not have the sizes of the others."""
    once_empty = node.scope.model.once_empty
    if None in inputs or not (once_empty or any(map(_is_empty, inputs))):
        return
    same_dtype(*inputs)
    keys = [(node.path, position) for position in range(len(inputs))]
    pairs = list(zip(keys, inputs, strict=True))
    full = next((v for key, v in pairs if not _is_empty(v) and key not in once_empty), None)
    if full is None:
        return
    inputs.clear()
    for key, value in pairs:
        if _is_empty(value) and _is_misfit(value, full, op.axis):
            node.warn(f"joins the empty {quote(value.name)} of other sizes, which is left out")
            once_empty.add(key)
        elif key in once_empty and value.shape and len(value.shape) == len(full.shape or ()):
            # A loop carries this operand, so it is empty in some iterations only.
            inputs.append(_fitted_if_empty(ir.Term(node.scope.b, value), full, op.axis))
        elif not _adds_nothing(value, full, op.axis):
            inputs.append(value)


def _is_misfit(empty: ir.Value, full: ir.Value, axis: int) -> bool:
    """Whether the other sizes of `empty` differ from those of `full`, or are zeros too."""
    if full.shape is not None and len(empty.dims) != len(full.shape):
        return True
    axis = normal_axis(axis, len(empty.dims))
    pairs = enumerate(zip(empty.dims, full.shape or empty.dims, strict=True))
    return any(
        symbolic.is_equal(own, size) is False or own == empty.dims[axis] == 0
        for k, (own, size) in pairs
        if k != axis
    )


def _adds_nothing(value: ir.Value, full: ir.Value, axis: int) -> bool:
    """Whether `value` is an empty constant that would only pin a size of `full` to 1."""
    if value.data is None or full.shape is None or not _is_empty(value):
        return False
    axis = normal_axis(axis, len(full.shape))
    pairs = zip(value.dims, full.shape, strict=True)
    return value.dims[axis] == 0 and any(own == 1 and size != 1 for own, size in pairs)


def _fitted_if_empty(x: ir.Term, full: ir.Value, axis: int) -> ir.Value:
    """`x`, or if it has no elements, an empty tensor with the other sizes of `full`."""
    sizes = ir.Term(x.b, full).apply(ops.Shape())
    fitting = sizes * sizes.constant(np.arange(x.rank) != normal_axis(axis, x.rank))
    shape = (x.apply(ops.Size()) > 0).where(x.apply(ops.Shape()), fitting)
    return x.apply(ops.Reshape(allowzero=True), shape).value


def _is_odd_flag(name: str, number: int) -> bool:
    return number not in (0, 1) and name not in _ONLY_0_OR_1


def _is_float(code: int) -> bool:
    return DTYPES.get(code) in ir.FLOATS


def _is_empty(value: ir.Value) -> bool:
    return 0 in (value.shape or ())


def _is_vector_at_other_rank(shape: ir.Shape) -> bool:
    return len(shape) != 1 and sum(size != 1 for size in shape) <= 1


_REPAIRS: dict[type[ir.Op], list[Callable[[NodeContext, Any, list[ir.Slot]], ir.Op | None]]] = {
    **{cls: [_flatten_vectors] for cls in _VECTOR_INPUTS},
    **{
        cls: [_drop_repeated_axes]
        for cls in vars(ops).values()
        if isinstance(cls, type) and issubclass(cls, Reduction | ops.Squeeze)
    },
    ops.Concat: [_drop_empty_operands],
    ops.GroupNormalization: [_flatten_vectors, _broadcast_to_channels],
    ops.MeanVarianceNormalization: [_drop_repeated_axes_attribute],
    ops.PRelu: [_broadcast_to_slope],
    ops.Split: [_count_parts],
}
"""Each repair changes the list of operands in place, and may return another op."""
