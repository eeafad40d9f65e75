"""The first version of Attention."""

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.facts import is_equal
from irfront.onnx.upgrades.table import Call, upgrade


@upgrade("Attention", before=24)
def mask_broadcast_over_keys(b: Builder, call: Call) -> Call:
    """A mask whose last size was 1 held for all keys. Now it would hide all but the first."""
    mask = call.input(3)
    if mask is None or mask.shape == ():
        return call
    keys = [value for value in (call.input(1), call.input(4)) if value is not None]
    if mask.shape is not None:
        lengths = [value.shape[-2] for value in keys if value.shape and len(value.shape) > 1]
        covers_all = len(lengths) == len(keys) and is_equal(mask.shape[-1], sum(lengths))
        if covers_all or is_equal(mask.shape[-1], 1) is False:
            return call
    total, *past = [b.emit(ops.Shape(start=-2, end=-1), value) for value in keys]
    total = b.emit(ops.Add(), total, *past) if past else total
    return call.with_input(3, b.emit(ops.Expand(), mask, total))
