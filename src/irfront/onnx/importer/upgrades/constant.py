"""Constant nodes, whichever attribute they use, become constant values."""

from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.node import Value
from irfront.onnx.importer.upgrades.table import Call, upgrade
from irfront.ops.tensor.creation import LITERAL_DTYPES


@upgrade("Constant")
def constant_as_value(b: Builder, call: Call) -> Value:
    if len(call.attributes) != 1:
        raise Error(f"it needs exactly one value attribute, not {len(call.attributes)}")
    ((name, value),) = call.attributes.items()
    return b.constant(value, LITERAL_DTYPES.get(name.removesuffix("s")))
