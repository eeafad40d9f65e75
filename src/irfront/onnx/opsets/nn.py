"""Older versions of the layers: normalizations, pools, attention, recurrent layers and Dropout."""

import math
from typing import Any

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable
from irfront.onnx.opsets.table import Call, downgrade, moved_to_input, upgrade
from irfront.onnx.protos.attributes import make_op
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_shape
from irfront.passes.lowering.windows.pools import norm, pool_by_slices, pool_rounding_down
from irfront.passes.rewriter.rules import formula


@upgrade("Softmax", "LogSoftmax", "Hardmax", before=13)
def over_all_later_axes(b: ir.Builder, call: Call) -> Call | ir.Value:
    """Before opset 13, all axes from `axis` on were flattened into one."""
    x, axis = call.inputs[0], call.attributes["axis"]
    if x.shape is not None:
        axis = normal_axis(axis, len(x.shape))
        if b.origin and axis < len(x.shape) - 1:
            # The result suits only these sizes. Naming a rule tells `specialize` so.
            b.origin = evolve(b.origin, rules=(*b.origin.rules, "over_all_later_axes"))
        long_axes = [k for k in range(axis, len(x.shape)) if not symbolic.is_equal(x.shape[k], 1)]
        if len(long_axes) < 2:
            return call.with_attributes(axis=max(long_axes, default=axis))
    if axis == -1:
        return call
    along_rows = ir.registry["", call.op_type]()
    return _shaped_like(b, b.emit(along_rows, b.emit(ops.Flatten(axis=axis), x)), x)


@upgrade("BatchNormalization", before=14)
def training_by_output_count(b: ir.Builder, call: Call) -> Call | list[ir.Value]:
    """`is_test`, and from opset 7 the number of outputs, chose the mode.

    With `spatial=0`, each element of a sample had its own parameters.
    """
    training = not call.attributes.get("is_test", call.outputs == 1)
    x, *parameters = call.inputs
    spatial = call.attributes.get("spatial", 1) or _is_per_channel(x, parameters[0], training)
    call = call.without("is_test", "spatial").with_attributes(training_mode=training)
    if spatial and call.outputs <= 3:
        return call
    if spatial:
        return _with_saved_statistics(b, call, [x, *parameters])
    if x.shape is not None:
        for parameter in parameters:
            require_shape(parameter, x.shape[1:])
    flat = [b.emit(ops.Reshape(), one, b.constant([-1], ir.INT64)) for one in parameters]
    y, *statistics = _with_saved_statistics(b, call, [b.emit(ops.Flatten(axis=1), x), *flat])
    return [_shaped_like(b, y, x), *(_shaped_like(b, one, parameters[2]) for one in statistics)]


@downgrade("BatchNormalization")
def _all_statistics(call: Call, node: ir.Node[Any]) -> Call:
    return evolve(call, outputs=3) if node.op.training_mode else call


def _is_per_channel(x: ir.Value, scale: ir.Value, training: bool) -> bool:
    """Whether `spatial=0` makes no difference, as for the vectors of opsets before 7."""
    return len(scale.shape or ()) == 1 and (not training or len(x.shape or ()) == 2)


def _with_saved_statistics(b: ir.Builder, call: Call, inputs: list[ir.Value]) -> list[ir.Value]:
    op = ops.BatchNormalization(**call.attributes)
    results = list(b.emit_many(op, *inputs, outputs=min(call.outputs, 3)))
    if call.outputs > 3:
        # Without momentum, the running statistics are those of the batch.
        forgetful = ops.BatchNormalization(momentum=0.0, training_mode=True)
        results += b.emit_many(forgetful, *inputs, outputs=3)[1:]
    return results


def _shaped_like(b: ir.Builder, x: ir.Value, model: ir.Value) -> ir.Value:
    shape = (
        b.constant(model.shape, ir.INT64)
        if symbolic.is_static(model.shape)
        else b.emit(ops.Shape(), model)
    )
    return b.emit(ops.Reshape(allowzero=True), x, shape)


@upgrade("GroupNormalization", before=21)
def parameters_per_group(b: ir.Builder, call: Call) -> Call:
    """Scale and bias had an element for each group, not for each channel."""
    x, groups = call.inputs[0], call.attributes["num_groups"]
    if groups < 1:
        raise Error(f"num_groups must be positive, not {groups}")
    channels = (x.shape or ())[1:2]
    if channels and symbolic.is_static(channels):
        repeats = b.constant([1, channels[0] // groups], ir.INT64)
    else:
        count = b.emit(
            ops.Div(), b.emit(ops.Shape(start=1, end=2), x), b.constant(groups, ir.INT64)
        )
        repeats = b.emit(ops.Concat(axis=0), b.constant([1], ir.INT64), count)
    for position in (1, 2):
        require_shape(call.inputs[position], (groups,))
        column = b.emit(ops.Reshape(), call.inputs[position], b.constant([groups, 1], ir.INT64))
        table = b.emit(ops.Expand(), column, repeats)
        call = call.with_input(position, b.emit(ops.Reshape(), table, b.constant([-1], ir.INT64)))
    return call


@upgrade("LpPool", "GlobalLpPool", before=2)
def fractional_norm(b: ir.Builder, call: Call) -> Call | ir.Value:
    """`p` was a float. One that is not whole is decomposed."""
    p = float(call.attributes["p"])
    if p.is_integer():
        return call.with_attributes(p=int(p))
    if not 0 < p < math.inf:
        raise Error(f"p must be positive and finite, not {p}")
    x = ir.Term(b, call.inputs[0])
    require_dtype(x.value, ir.FLOATS)
    if call.op_type == "GlobalLpPool":
        return norm(x, p, lambda powers: powers.apply(ops.GlobalLpPool(p=1))).value
    sums = make_op(ops.LpPool, call.with_attributes(p=1).attributes)
    return norm(x, p, lambda powers: powers.apply(sums)).value


@downgrade("AveragePool", before=19)
@downgrade("LpPool", before=18)
def _undilated(call: Call, node: ir.Node[Any]) -> Call:
    return call.without("dilations") if set(call.attributes.get("dilations", ())) <= {1} else call


@formula(ops.AveragePool, ops.LpPool)
def without_dilations(op: ops.AveragePool | ops.LpPool, x: ir.Term) -> list[ir.Term] | None:
    """AveragePool has no dilations before opset 19, and LpPool none before 18."""
    return pool_by_slices(op, x, 1) if max(op.dilations or [1]) > 1 else None


@formula(ops.LpPool)
def without_ceil_mode(op: ops.LpPool, x: ir.Term) -> list[ir.Term] | None:
    """LpPool has no ceil_mode before opset 18."""
    return pool_rounding_down(op, x, 1) if op.ceil_mode else None


@upgrade("Attention", before=24)
def mask_broadcast_over_keys(b: ir.Builder, call: Call) -> Call:
    """A mask whose last size was 1 held for all keys. Now it would hide all but the first."""
    mask = call.input(3)
    if mask is None or mask.shape == ():
        return call
    keys = [value for value in (call.input(1), call.input(4)) if value is not None]
    lengths = [value.shape[-2] for value in keys if value.shape and len(value.shape) > 1]
    length = sum(lengths) if len(lengths) == len(keys) else None
    if mask.shape is not None:
        covers_all = length is not None and symbolic.is_equal(mask.shape[-1], length)
        if covers_all or symbolic.is_equal(mask.shape[-1], 1) is False:
            return call
    total, *past = [b.emit(ops.Shape(start=-2, end=-1), value) for value in keys]
    total = b.emit(ops.Add(), total, *past) if past else total
    full = b.emit(ops.Expand(), mask, total)
    if full.shape and length is not None:
        symbolic.require_equal(
            full.shape[-1], length, f"the mask does not broadcast to {length} keys"
        )
    return call.with_input(3, full)


@downgrade("Attention", before=24)
def _mask_for_all_keys(call: Call, node: ir.Node[Any]) -> Call:
    """From opset 24, a short mask hides the remaining keys. Before, it was broadcast or refused."""
    mask = call.input(3)
    if mask is None or mask.shape == ():
        return call
    keys = [value for value in (call.input(1), call.input(4)) if value is not None]
    if not symbolic.is_equal(mask.dims[-1], sum(value.dims[-2] for value in keys)):
        raise NotApplicable("a mask that may be shorter than the keys needs opset 24")
    return call


@upgrade("GRU", before=3)
def typo_in_direction(b: ir.Builder, call: Call) -> Call:
    """The old schema misspells its default direction."""
    is_default = call.attributes["direction"] == "foward"
    return call.with_attributes(direction="forward") if is_default else call


@upgrade("RNN", "GRU", "LSTM", before=7)
def without_output_sequence(b: ir.Builder, call: Call) -> Call:
    """`output_sequence` only said whether the first output may be omitted."""
    return call.without("output_sequence")


@upgrade("Dropout", before=7)
def is_test_as_input(b: ir.Builder, call: Call) -> Call:
    """Dropout was in training mode unless `is_test` was set."""
    training = None if call.attributes["is_test"] else b.constant(True)
    return call.without("is_test").with_input(2, training)


@upgrade("Dropout", before=10)
def mask_of_numbers(b: ir.Builder, call: Call) -> Call | list[ir.Value]:
    """The mask had the type of the data."""
    if call.outputs < 2:
        return call
    ratio = b.constant(call.attributes["ratio"], ir.FLOAT32)
    # The name picks the random stream, which must survive an export.
    name = b.origin.nodes[0] if b.origin else ""
    y, mask = b.emit_many(ops.Dropout(), call.inputs[0], ratio, call.input(2), outputs=2, name=name)
    return [y, b.emit(ops.Cast(to=y.dtype), mask)]


moved_to_input("Dropout", before=12, attribute="ratio", position=1, dtype=ir.FLOAT32)
