"""`lower --keep` writes no operator outside the list."""

from pathlib import Path

import numpy as np
import onnx

import irfront
from tests.support import model, op_types

PRODUCT = """(uint8[1, n] a, uint8[n, 1] b) => (float[1, 1] y) <float s = {0.01}, uint8 z = {0}> {
    A = DequantizeLinear(a, s, z)  B = DequantizeLinear(b, s, z)  y = MatMul(A, B) }"""


def lower(cli, text, options, opset=21, **weights):
    onnx.save(model(text, opset=opset, **weights), "in.onnx")
    return cli(f"lower in.onnx -o out.onnx {options}")


def test_what_only_onnx_runtime_needs_is_left_out(cli):
    text = "(int16[2] a, int16[2] b) => (int16[2] y) { y = Max(a, b) }"
    assert lower(cli, text, "--keep Max").code == 0
    assert op_types(irfront.load("out.onnx")) == ["Max"]
    assert lower(cli, text, "").code == 0
    assert "Cast" in op_types(irfront.load("out.onnx"))


def test_a_guard_that_needs_other_operators_asks_for_a_pin(cli):
    options = "--to-integer --no-verify --keep MatMulInteger,DequantizeLinear"
    code, _, err = lower(cli, PRODUCT, options)
    assert code and "n <= 33025" in err and "--dim n=N" in err
    assert not Path("out.onnx").exists()
    assert lower(cli, PRODUCT, f"{options} --dim n=8").code == 0
    assert lower(cli, PRODUCT, f"{options},Shape,Less,Cast,Add,Mul,Reshape,Expand").code == 0
    assert [str(need) for need in irfront.load("out.onnx").requirements] == ["n <= 33025"]


def test_a_limit_that_the_file_guards_is_printed_and_is_no_mismatch(cli):
    code, out, _ = lower(cli, PRODUCT, "--to-integer")
    assert code == 0 and "requires n <= 33025" in out and "The results agree" in out


def test_an_opset_that_needs_other_operators_is_refused(cli):
    text = "(float[n, m] x) => (int64[1] y) { y = Shape<start = 1>(x) }"
    code, _, err = lower(cli, text, "--keep Shape --opset 13")
    assert code and "more than --keep has: Slice" in err


def test_the_default_opset_rises_to_stay_within_the_list(cli):
    text = "(float[n, m] x) => (float[n, 1] y) { y = ReduceMean<axes = [1]>(x) }"
    assert lower(cli, text, "--keep ReduceSum,Div,Shape,Cast,Reshape,Max", opset=13).code == 0
    assert "Slice" not in op_types(irfront.load("out.onnx"))


def test_an_integer_pool_stays_a_pool_within_its_limit(cli):
    text = """(int8[1, 4, 14, 14] x) => (int8[1, 4, 1, 1] y) {
        f = DequantizeLinear(x, s, z)  p = GlobalAveragePool(f)  y = QuantizeLinear(p, s, z) }"""
    options = "--to-integer --max-kernel 8 --keep AveragePool,Requantize,Add,Mul,Cast,Clip,Reshape"
    assert lower(cli, text, options, s=np.float32(0.1), z=np.int8(0)).code == 0
    pools = irfront.load("out.onnx").find("AveragePool")
    assert pools and all(max(pool.op.kernel_shape) <= 8 for pool in pools)


def test_a_subgraph_returns_its_input_through_a_kept_operator(cli):
    text = """(int64 n, float[2] x) => (float[2] y) { y = Loop(n, , x) <
        body = b (int64 i, bool c, float[2] v) => (c, u) { u = Neg(v) }> }"""
    code, _, err = lower(cli, text, "--keep Loop,Neg")
    assert code and "more than --keep has" in err
    assert lower(cli, text, "--keep Loop,Neg,Cast").code == 0
    (loop,) = onnx.load("out.onnx").graph.node
    assert {node.op_type for node in loop.attribute[0].g.node} == {"Neg", "Cast"}


def test_a_refusal_speaks_of_keep_only_if_it_was_given(cli):

    nodes = "(float[9] x) => (float[7] y) { y = acme.Pool<kernel_shape=[3]>(x) }"
    onnx.save(model(nodes, opset={"": 17, "acme": 1}), "pool.onnx")
    code, _, err = cli("lower pool.onnx -o out.onnx --max-kernel 1 --opaque")
    assert (code, "may be at most 1" in err) == (3, True)
    assert "keep" not in err
    assert "kept" not in err
