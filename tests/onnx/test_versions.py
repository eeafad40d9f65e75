"""What the installed onnx knows works, and the rest is refused. `make test-floors` sees both."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import onnx
import pytest

import irfront
from irfront import Builder, ExportError, ModelError, TensorType, UnsupportedError, ops
from tests.support import assert_same, graph_of, normal, op_types, run, run_ort

NEWEST = onnx.defs.onnx_opset_version()
TYPES = [(24, "float8_e8m0fnu"), (25, "uint2"), (26, "int2"), (27, "float6_e2m3fn")]


def works_if(is_known, error):
    message = f"needs a newer onnx package than {onnx.__version__}"
    return nullcontext() if is_known else pytest.raises(error, match=message)


def negation(opset=17):
    return graph_of("y = Neg(x)", "float[2] x", opset=opset)


def one_node(op, shape=(2, 4, 2, 2), dtype=np.float32):
    b = Builder()
    return b.finish([b.emit(op, b.input("x", TensorType(dtype, shape)))])


@pytest.mark.parametrize("opset", range(23, 30))
def test_opsets(opset):
    for strict in (True, False):
        with works_if(opset <= NEWEST, UnsupportedError):
            assert op_types(irfront.load(negation(opset), strict=strict)) == ["Neg"]
    graph = irfront.load(negation())
    with works_if(opset <= NEWEST, ExportError):
        assert irfront.to_onnx(graph, opset).opset_import[0].version == opset


@pytest.mark.parametrize("version", [12, 13, 14])
def test_ir_versions(version):
    proto = negation()
    proto.ir_version = version
    with works_if(version <= onnx.IR_VERSION, UnsupportedError):
        assert irfront.load(proto).metadata.ir_version == version


@pytest.mark.parametrize(("code", "name"), TYPES)
def test_element_types(code, name):
    is_known, dtype = code in onnx.TensorProto.DataType.values(), getattr(ml_dtypes, name)
    proto = graph_of("y = Identity(x)", "float[2] x")
    proto.graph.input[0].type.tensor_type.elem_type = code
    with works_if(is_known, ModelError):
        assert irfront.load(proto).inputs[0].dtype == dtype
    graph = one_node(ops.Cast(np.float32), dtype=dtype)
    with works_if(is_known, ExportError):
        assert irfront.to_onnx(graph).graph.input[0].type.tensor_type.elem_type == code


def test_an_element_type_in_text():
    text = b'<ir_version: 11, opset_import: ["": 24]> g (int2[4] x) => (int2[4] x) {}'
    with works_if(hasattr(onnx.TensorProto, "INT2"), irfront.FileError):
        assert irfront.load(text).inputs[0].dtype == ml_dtypes.int2


@pytest.mark.parametrize(
    "op",
    [
        ops.Log1p(),
        ops.SpaceToDepth(blocksize=2),
        ops.SpaceToDepth(blocksize=2, mode="CRD"),
        ops.MeanVarianceNormalization(epsilon=0.5),
    ],
    ids=repr,
)
def test_newer_operators_and_attributes_are_lowered_for_an_older_opset(op):
    graph, feeds = one_node(op), {"x": abs(normal(2, 4, 2, 2))}
    assert_same(run_ort(irfront.to_onnx(graph, 21), feeds), run(graph, feeds))


def test_a_newer_operator_that_cannot_be_lowered():
    graph = one_node(ops.BitCast(np.int32))
    with works_if(NEWEST >= 26, ExportError):
        assert irfront.to_onnx(graph).opset_import[0].version == 26
