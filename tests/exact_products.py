"""ONNX Runtime as a judge of the 8-bit products in models that irfront did not write.

On x86 without VNNI, it adds pairs of uint8 by int8 products in 16 bits, which saturate. Operands of
one type are exact, so there the weights are shifted to the type of the activations.
"""

import copy
from functools import cache

import numpy as np
import onnx

from tests.support import node_model, run_ort

_WEIGHTS_AND_ZERO_POINT = {
    "ConvInteger": (1, 3),
    "MatMulInteger": (1, 3),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}
# Adds -128 from uint8 to int8, 128 the other way, and 0 if the types agree. Types are not known
# inside a function, so the step comes from casting 128 to both: in int8 it wraps to -128.
_SHIFT = """<domain: "test", opset_import: ["": {opset}]>
Shift (codes, like) => (shifted) {{
    mark = Constant<value = uint8 {{128}}>() two = Constant<value = int32 {{2}}>()
    old = CastLike(mark, codes) new = CastLike(mark, like)
    a = Cast<to=6>(old) b = Cast<to=6>(new) twice = Sub(b, a) step = Div(twice, two)
    wide = Cast<to=6>(codes) moved = Add(wide, step) shifted = CastLike(moved, like)
}}"""


def run_ort_exactly(source, feeds):
    """`run_ort`, with no saturation in the integer products of the main graph."""
    return run_ort(with_operands_of_one_type(source) if _saturates() else source, feeds)


def with_operands_of_one_type(source):
    proto = copy.deepcopy(source) if isinstance(source, onnx.ModelProto) else onnx.load(source)
    nodes = [new for node in proto.graph.node for new in _with_shifted_weights(node)]
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    proto.opset_import.add(domain="test", version=1)
    opset = next(entry.version for entry in proto.opset_import if not entry.domain)
    proto.functions.append(onnx.parser.parse_function(_SHIFT.format(opset=opset)))
    return proto


def _with_shifted_weights(node):
    if node.op_type in _WEIGHTS_AND_ZERO_POINT:
        weights, zero_point = _WEIGHTS_AND_ZERO_POINT[node.op_type]
        prefix = node.output[0]
        node.input.extend([""] * (zero_point + 1 - len(node.input)))
        if not node.input[zero_point]:
            node.input[zero_point] = f"{prefix}/zero"
            yield onnx.helper.make_node("Constant", [], [f"{prefix}/0"], value_int=0)
            operands = [f"{prefix}/0", node.input[weights]]
            yield onnx.helper.make_node("CastLike", operands, [f"{prefix}/zero"])
        for position in (weights, zero_point):
            operands = [node.input[position], node.input[0]]
            node.input[position] = shifted = f"{prefix}/shifted{position}"
            yield onnx.helper.make_node("Shift", operands, [shifted], domain="test")
    yield node


@cache
def _saturates():
    a, b = np.full((8, 64), 255, np.uint8), np.full((64, 8), 127, np.int8)
    return run_ort(*node_model("MatMulInteger", a, b))[0].min() != 64 * 255 * 127
