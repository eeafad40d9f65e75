import json

import numpy as np
import onnx
import pytest

import irfront
from tests.support import assert_same, model, normal, op_types, run_ort

ROOT = "(float[2] x) => (float[2] y) { n = Neg(x) r = Sqrt(n) y = Exp(r) }"


def test_run_and_trace_say_where_nan_began(cli):
    onnx.save(model(ROOT), "root.onnx")
    np.save("x.npy", np.float32([4, 9]))
    assert 'y has NaN or infinity, which began at Sqrt "r"' in cli("run root.onnx --feed x.npy").out
    assert 'first appears at Sqrt "r"' in cli("trace root.onnx --feed x.npy").out
    data = json.loads(cli("trace root.onnx --feed x.npy --json").out)
    assert data["first_nonfinite"] == "r"
    assert [(row["name"], row["max"]) for row in data["values"]][1:3] == [("n", -4), ("r", "nan")]


def test_compare(cli):
    for name, factor in (("a", 1), ("b", 1.01)):
        text = "(float[8] x) => (float[8] y) { s = Mul(x, k) y = Neg(s) }"
        onnx.save(model(text, k=np.float32(factor)), f"{name}.onnx")
    assert "SNR 40.0 dB" in cli("compare a.onnx b.onnx").out
    assert json.loads(cli("compare a.onnx b.onnx --json").out)["worst"] == ["s"]


def test_extract(cli):
    onnx.save(model(ROOT), "root.onnx")
    assert cli("extract root.onnx --from n --to r -o part.onnx").code == 0
    assert_same(run_ort("part.onnx", {"n": abs(normal(2))}), [np.sqrt(abs(normal(2)))])
    assert cli("extract root.onnx --to nothing -o part.onnx").code == 2


@pytest.mark.slow
def test_verify_against_a_backend(cli):
    assert cli("verify CNN --against onnxruntime").code == 0
    code, out, _ = cli("verify CNN --against tests.verification.faults:leaks --reproducer bug")
    assert code == 1 and "The smallest failing case has 1 node" in out
    assert op_types(irfront.load("bug/model.onnx")) == ["Relu"]


@pytest.mark.slow
def test_a_site_that_fails_alone_is_saved_with_both_sides(cli):
    text = "(float[n, 8] x) => (y) { a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) y = OP(c, h) }"
    for op in ("Greater", "GreaterOrEqual"):
        onnx.save(model(text.replace("OP", op), w=normal(8, 8), h=np.float32(0.5)), f"{op}.onnx")
    for _ in range(2):  # The second run replaces the first one's files.
        assert cli("verify Greater.onnx GreaterOrEqual.onnx --reproducer bug").code == 1
    assert op_types(irfront.load("bug/model.onnx")) == ["Greater"]
    assert op_types(irfront.load("bug/after.onnx")) == ["GreaterOrEqual"]
    assert cli("verify bug/model.onnx bug/after.onnx").code == 1


@pytest.mark.slow
def test_a_backend_may_be_allowed_quantization_steps(cli):
    text = "(float[64] x) => (y) { y = QuantizeLinear(x, s, z) }"
    onnx.save(model(text, s=np.float32(0.03), z=np.int8(0)), "q.onnx")
    line = "verify q.onnx --against tests.verification.faults:truncates --quantization-steps 1"
    assert cli(line).code == 0


@pytest.mark.slow
def test_verify_needs_a_second_model_or_a_backend(cli):
    for line in ("", "CNN --against onnxruntime", "--against no.such:thing"):
        assert cli(f"verify CNN {line}").code == 2


@pytest.mark.slow
def test_no_output_replaces_the_module_of_the_backend(cli, tmp_path):
    (tmp_path / "mine.py").write_text("compile = print")
    code, _, err = cli("verify CNN --against mine:compile --save-feeds mine.py")
    assert code == 3 and "replace the input" in err
