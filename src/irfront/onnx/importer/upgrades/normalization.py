"""Old versions of Softmax and of the normalisations."""

from attrs import evolve

from irfront import ops
from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.domain import registry
from irfront.ir.dtypes import INT64
from irfront.ir.node import Value
from irfront.onnx.importer.upgrades.table import Call, upgrade
from irfront.ops.type_rules.checks import normal_axis, require_shape
from irfront.symbolic.dims import is_static
from irfront.symbolic.facts import is_equal


def _shaped_like(b: Builder, x: Value, model: Value) -> Value:
    shape = b.constant(model.shape, INT64) if is_static(model.shape) else b.emit(ops.Shape(), model)
    return b.emit(ops.Reshape(allowzero=True), x, shape)


@upgrade("Softmax", "LogSoftmax", "Hardmax", before=13)
def over_all_later_axes(b: Builder, call: Call) -> Call | Value:
    """They took all axes from `axis` on as one."""
    x, axis = call.inputs[0], call.attributes["axis"]
    if x.shape is not None:
        axis = normal_axis(axis, len(x.shape))
        if b.origin and axis < len(x.shape) - 1:
            # What follows suits these sizes only, which `specialize` can tell from the rule.
            b.origin = evolve(b.origin, rules=(*b.origin.rules, "over_all_later_axes"))
        long_axes = [k for k in range(axis, len(x.shape)) if not is_equal(x.shape[k], 1)]
        if len(long_axes) < 2:
            return call.with_attributes(axis=max(long_axes, default=axis))
    if axis == -1:
        return call
    along_rows = registry["", call.op_type]()
    return _shaped_like(b, b.emit(along_rows, b.emit(ops.Flatten(axis=axis), x)), x)


@upgrade("BatchNormalization", before=14)
def training_by_output_count(b: Builder, call: Call) -> Call | list[Value]:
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
    flat = [b.emit(ops.Reshape(), one, b.constant([-1], INT64)) for one in parameters]
    y, *statistics = _with_saved_statistics(b, call, [b.emit(ops.Flatten(axis=1), x), *flat])
    return [_shaped_like(b, y, x), *(_shaped_like(b, one, parameters[2]) for one in statistics)]


def _is_per_channel(x: Value, scale: Value, training: bool) -> bool:
    """Whether `spatial=0` makes no difference, as for the vectors of opsets before 7."""
    return len(scale.shape or ()) == 1 and (not training or len(x.shape or ()) == 2)


def _with_saved_statistics(b: Builder, call: Call, inputs: list[Value]) -> list[Value]:
    op = ops.BatchNormalization(**call.attributes)
    results = list(b.emit_many(op, *inputs, outputs=min(call.outputs, 3)))
    if call.outputs > 3:
        # Without momentum, the running statistics are those of the batch.
        forgetful = ops.BatchNormalization(momentum=0.0, training_mode=True)
        results += b.emit_many(forgetful, *inputs, outputs=3)[1:]
    return results


@upgrade("GroupNormalization", before=21)
def parameters_per_group(b: Builder, call: Call) -> Call:
    """Scale and bias had an element for each group, not for each channel."""
    x, groups = call.inputs[0], call.attributes["num_groups"]
    if groups < 1:
        raise Error(f"num_groups must be positive, not {groups}")
    channels = (x.shape or ())[1:2]
    if channels and is_static(channels):
        repeats = b.constant([1, channels[0] // groups], INT64)
    else:
        count = b.emit(ops.Div(), b.emit(ops.Shape(start=1, end=2), x), b.constant(groups, INT64))
        repeats = b.emit(ops.Concat(axis=0), b.constant([1], INT64), count)
    for position in (1, 2):
        require_shape(call.inputs[position], (groups,))
        column = b.emit(ops.Reshape(), call.inputs[position], b.constant([groups, 1], INT64))
        table = b.emit(ops.Expand(), column, repeats)
        call = call.with_input(position, b.emit(ops.Reshape(), table, b.constant([-1], INT64)))
    return call
