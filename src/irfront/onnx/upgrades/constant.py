"""Constant nodes, in all their spellings, become constant values."""

from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOAT32, INT64, STRING
from irfront.ir.node import Value
from irfront.onnx.upgrades.table import Call, upgrade

_DTYPES = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}


@upgrade("Constant")
def constant_as_value(b: Builder, call: Call) -> Value:
    if len(call.attributes) != 1:
        raise Error(f"it needs exactly one value attribute, not {len(call.attributes)}")
    ((name, value),) = call.attributes.items()
    return b.constant(value, _DTYPES.get(name.removesuffix("s")))
