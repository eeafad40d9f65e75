"""The first version of Attention."""

from irfront import ops
from irfront.ir.builder import Builder
from irfront.onnx.importer.upgrades.table import Call, upgrade
from irfront.symbolic.facts import is_equal, require_equal


@upgrade("Attention", before=24)
def mask_broadcast_over_keys(b: Builder, call: Call) -> Call:
    """A mask whose last size was 1 held for all keys. Now it would hide all but the first."""
    mask = call.input(3)
    if mask is None or mask.shape == ():
        return call
    keys = [value for value in (call.input(1), call.input(4)) if value is not None]
    lengths = [value.shape[-2] for value in keys if value.shape and len(value.shape) > 1]
    length = sum(lengths) if len(lengths) == len(keys) else None
    if mask.shape is not None:
        covers_all = length is not None and is_equal(mask.shape[-1], length)
        if covers_all or is_equal(mask.shape[-1], 1) is False:
            return call
    total, *past = [b.emit(ops.Shape(start=-2, end=-1), value) for value in keys]
    total = b.emit(ops.Add(), total, *past) if past else total
    full = b.emit(ops.Expand(), mask, total)
    if full.shape and length is not None:
        require_equal(full.shape[-1], length, f"the mask does not broadcast to {length} keys")
    return call.with_input(3, full)
