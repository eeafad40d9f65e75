"""A user's operator takes part in the passes through what its class says of it."""

import attrs
import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import assert_same, normal, op_types, run


@attrs.frozen
class Rows(irfront.Op):
    domain = "test.traits"
    traits = irfront.Trait.RESHAPE

    def formula(self, x):
        return x.reshape([6, 4])


@attrs.frozen
class ImpureRows(Rows):
    is_pure = False


@attrs.frozen
class Decode(irfront.Op):
    domain = "test.traits"
    traits = irfront.Trait.CONVERSION

    def formula(self, codes, scale):
        return codes.cast(scale.dtype) * scale

    def quantized_operands(self, node):
        return [irfront.Quantization(*node.inputs)]


@pytest.mark.parametrize(("op", "left"), [(Rows(), []), (ImpureRows(), ["ImpureRows"])])
def test_a_reshape_merges_with_the_next(op, left):
    b, x = irfront.Builder(), normal(2, 3, 4)
    rows = b.emit(op, b.input("x", irfront.TensorType(x.dtype, x.shape)))
    simple = irfront.simplify(b.finish([b.emit(ops.Reshape(), rows, b.constant([4, 6], np.int64))]))
    assert op_types(simple) == [*left, "Reshape"]
    assert_same(run(simple, {"x": x}), [x.reshape(4, 6)])


def test_dequantized_weights_are_not_folded_and_stay_with_their_reader():
    b = irfront.Builder()
    x = b.input("x", irfront.TensorType(np.float32, (2, 2)))
    weights = b.emit(Decode(), b.constant(np.eye(2, dtype=np.int8)), b.constant(0.5, np.float32))
    graph = irfront.simplify(b.finish([b.emit(ops.MatMul(), b.emit(ops.Erf(), x), weights)]))
    parts = irfront.partition(graph, [Decode, "Erf"])
    assert list(map(op_types, parts)) == [["Erf"], ["Decode", "MatMul"]]
