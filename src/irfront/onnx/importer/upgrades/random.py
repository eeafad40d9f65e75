"""Old versions of Dropout."""

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOAT32
from irfront.ir.node import Value
from irfront.onnx.importer.upgrades.table import Call, moved_to_input, upgrade


@upgrade("Dropout", before=7)
def is_test_as_input(b: Builder, call: Call) -> Call:
    """It trained unless `is_test` was set."""
    training = None if call.attributes["is_test"] else b.constant(True)
    return call.without("is_test").with_input(2, training)


@upgrade("Dropout", before=10)
def mask_of_numbers(b: Builder, call: Call) -> Call | list[Value]:
    """The mask had the type of the data."""
    if call.outputs < 2:
        return call
    ratio = b.constant(call.attributes["ratio"], FLOAT32)
    # The name picks the random stream, which must survive an export.
    name = b.origin.nodes[0] if b.origin else ""
    y, mask = b.emit_many(ops.Dropout(), call.inputs[0], ratio, call.input(2), outputs=2, name=name)
    return [y, b.emit(ops.Cast(to=y.dtype), mask)]


moved_to_input("Dropout", before=12, attribute="ratio", position=1, dtype=FLOAT32)
