"""The options of `lower` for editing passes, window limits, integers and layout."""

import numpy as np
import onnx
import pytest

import irfront
from irfront.onnx.exporter import exporter
from tests.support import CNN, assert_same, model, normal, op_types, run_ort

ORIGINAL = onnx.parser.parse_model(CNN.read_text())
PINS = "--dim height=56 --dim width=68"


@pytest.mark.parametrize("keep", ["", "--keep core,Relu,Gemm,GlobalAveragePool"])
def test_a_kernel_limit_gives_a_chain(cli, keep):
    code, out, _ = cli(f"lower CNN -o out.onnx {PINS} --max-kernel 8 {keep}")
    assert code == 0
    assert "-> AveragePool(kernel_shape=(7, 6)), AveragePool(kernel_shape=(2, 3))" in out
    feeds = {"pixels": normal(2, 3, 56, 68)}
    assert_same(run_ort("out.onnx", feeds), run_ort(ORIGINAL, feeds), atol=1e-5)


def test_a_pool_that_becomes_a_sum_and_a_division_is_reported_as_both(cli):
    assert '"/head/pool" -> ReduceSum, Div' in cli("lower CNN -o out.onnx --keep core").out


@pytest.mark.slow
def test_a_stride_limit_holds_for_every_window(cli):
    assert cli(f"lower CNN -o out.onnx {PINS} --max-kernel 8 --max-stride 1").code == 0
    strides = [node.op.attributes.get("strides", ()) for node in irfront.load("out.onnx").nodes]
    assert set().union(*strides) == {1}


def test_a_conversion_is_measured_and_says_what_stayed_wide(cli):
    text = """(float[n, 8] x) => (y) {
        h = MatMul(x, w) [up] large = Mul(h, big) small = Div(large, big) y = Relu(small)
    }"""
    onnx.save(model(text, w=normal(8, 8), big=np.float32(1e6)), "m.onnx")
    command = "lower m.onnx -o out.onnx --convert float32=float16"
    code, out, _ = cli(f"{command} --no-convert-io")
    assert code == 0
    assert "2 nodes stayed wide, with 1.5% of the weights" in out
    assert 'Mul "up" and 1 more: a value is too large' in out
    feeds = {"x": normal(2, 8)}
    assert_same(run_ort("out.onnx", feeds), run_ort("m.onnx", feeds), of_largest=4e-3)
    assert "does not fit" in cli(f"{command} --no-measure")[2]


def test_renaming_converting_and_layout_with_the_users_feeds(cli):
    x = normal(2, 3, 12, 12)
    np.save("x.npy", x)
    edits = "--rename pixels=x --rename batch=n --convert float32=float16 --keep-types Gemm"
    code, out, _ = cli(f"lower CNN -o out.onnx {edits} --simplify --channels-last --feed x.npy")
    assert code == 0
    assert "Check 2 of 3, for --convert" in out
    graph = irfront.load("out.onnx")
    assert str(graph["x"].type) == "f16[n, 3, height, width]"
    assert graph.find("Gemm")[0].outputs[0].dtype == np.float32
    assert "ChannelsLastConv" in op_types(graph)
    (y,) = run_ort("out.onnx", {"x": np.float16(x)})
    assert_same([np.float32(y)], run_ort(ORIGINAL, {"pixels": x}), of_largest=4e-3)


def test_a_constant_input_decides_an_if(cli):
    text = """(float[n] x, bool flag) => (float[n] y) {
        y = If(flag) <then_branch = a () => (p) { p = Relu(x) },
                      else_branch = b () => (q) { q = Neg(x) }>
    }"""
    onnx.save(model(text), "choice.onnx")
    code, out, _ = cli("lower choice.onnx -o out.onnx --constant flag=false")
    assert (code, op_types(irfront.load("out.onnx"))) == (0, ["Neg"])
    assert "The results agree" in out


def test_to_integer_is_checked_on_its_own(cli):
    text = """(float[1, 2, 6, 6] x) => (y) {
        q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(codes, scale, zero) c = Conv(d, w)
        r = QuantizeLinear(c, scale, zero) y = DequantizeLinear(r, scale, zero)
    }"""
    numbers = {
        "scale": np.float32(0.05),
        "zero": np.int8(0),
        "codes": np.int8(normal(2, 2, 3, 3) * 9),
    }
    onnx.save(irfront.to_onnx(irfront.load(model(text, **numbers))), "qdq.onnx")
    code, out, _ = cli("lower qdq.onnx -o out.onnx --to-integer --channels-last")
    assert code == 0
    assert "Check 1 of 2, for --to-integer" in out
    assert "ChannelsLastConvInteger" in op_types(irfront.load("out.onnx"))
    (x,) = irfront.load("qdq.onnx").inputs
    np.save("x.npy", irfront.sample_feeds(irfront.load("qdq.onnx"))[x.name])
    options = f"--rounding half_up --convert-io --feed {x.name}=x.npy"
    assert cli(f"lower qdq.onnx -o out.onnx --to-integer --channels-last {options}")[0] == 0
    graph = irfront.load("out.onnx")
    assert graph.inputs[0].dtype.itemsize == 1 and "Transpose" not in op_types(graph)
    assert [node.op.rounding for node in graph.find("Requantize")] == ["half_up"]


def test_nothing_to_rewrite_needs_no_run_and_one_fit_to_the_opset(cli, monkeypatch):
    fits, legalize = [], exporter.legalize
    monkeypatch.setattr(exporter, "legalize", lambda *args: fits.append(args) or legalize(*args))
    code, out, _ = cli("lower unknown.onnx -o out.onnx --opaque --rename x=signal")
    assert (code, out, len(fits)) == (0, "Nothing to rewrite\nWrote out.onnx\n", 1)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--rename pixel=x", 2, 'did you mean "pixels"'),
        ("--rename pixels", 2, "NAME=VALUE"),
        ("--convert float32=int8", 2, "cannot be converted"),
        ("--keep-types Conv", 2, "needs --convert"),
        ("--constant pixel=1", 2, 'no input named "pixel"'),
        ("--max-kernel 2 --keep Conv,Relu", 3, "kernel_shape may be at most 2"),
    ],
)
def test_a_wrong_option_is_explained(cli, options, code, message):
    outcome = cli(f"lower CNN -o out.onnx {options}")
    assert outcome.code == code
    assert message in outcome.err
