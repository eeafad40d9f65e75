"""Encodes the local function of a composite."""

from collections.abc import Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, helper

from irfront.ir.data import TensorData
from irfront.onnx.composites import function_names
from irfront.onnx.exporter.legalize.functions import FunctionCall
from irfront.onnx.protos.attributes import attribute_proto


def function_proto(
    call: FunctionCall,
    inputs: Sequence[str],
    body: GraphProto,
    constants: Mapping[str, TensorData],
    opsets: Mapping[str, int],
) -> FunctionProto:
    """The function with the nodes of `body`. A function has no initializers, only Constants."""
    function = FunctionProto(name=call.op_type, domain=call.domain, input=inputs)
    function.output.extend(value.name for value in body.output)
    function.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    fields = {id(value): name for name, value in call.composite.attributes.items()}
    for name, data in constants.items():
        if id(data) in fields:  # The call holds this tensor already.
            value = AttributeProto(name="value", type="TENSOR", ref_attr_name=fields[id(data)])
        else:
            value = attribute_proto("value", "TENSOR", data)
        function.node.add(op_type="Constant", output=[name], attribute=[value])
    function.node.extend(body.node)
    return function


def add_function(functions: dict[bytes, FunctionProto], function: FunctionProto) -> str:
    """Add `function` unless an equal one is there, and return the name to call."""
    key = function.SerializeToString()
    if key not in functions:
        taken = {other.name for other in functions.values() if other.domain == function.domain}
        function.name = next(name for name in function_names(function.name) if name not in taken)
        functions[key] = function
    return functions[key].name
