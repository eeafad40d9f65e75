"""The type attribute of Optional becomes a type of the IR."""

from irfront.ir.builder import Builder
from irfront.onnx.importer.upgrades.table import Call, upgrade
from irfront.onnx.protos.types import read_type


@upgrade("Optional")
def read_element_type(b: Builder, call: Call) -> Call:
    if call.input(0) is not None or "type" not in call.attributes:
        return call.without("type")
    element = read_type(call.attributes["type"], lambda name, _: b.facts.fresh(name or "size"))
    return call.with_attributes(type=element)
