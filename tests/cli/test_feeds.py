import re

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support import model


def save(name, text, **weights):
    onnx.save(model(text, **weights), name)


@pytest.mark.parametrize(("kind", "dtype"), [("float", "f4"), ("bfloat16", ml_dtypes.bfloat16)])
def test_saved_feeds_show_the_mismatch_again(cli, kind, dtype):
    save("a.onnx", f"({kind}[n] x) => (y) {{ y = Min(x, top) }}", top=np.array(80, dtype))
    save("b.onnx", f"({kind}[n] x) => (y) {{ y = Identity(x) }}")
    first = cli("verify a.onnx b.onnx --save-feeds case.npz")
    again = cli("verify a.onnx b.onnx --feed case.npz")
    assert (first.code, again.code) == (1, 1)
    assert re.sub(r"on \w+ generated feeds", "on your feeds", first.out).startswith(again.out)
    assert np.load("case.npz")["x"].max() > 80


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("shape", ["", "[1]", "[k]"])
def test_a_feed_may_be_a_number_and_the_others_are_generated(cli, shape):
    save("m.onnx", f"(float[n] x, int64{shape} sr) => (y, z) {{ y = Neg(x) z = Neg(sr) }}")
    code, out, _ = cli("run m.onnx --feed sr=16000")
    assert code == 0
    assert "[-16000]" in out
    assert out.count("generated") == 1
    assert cli("verify m.onnx m.onnx --feed sr=16000").code == 0


@pytest.mark.parametrize(
    ("feed", "message"),
    [("sr=0.5", "not all i64"), ("rs=1", 'no input named "rs"'), ("sr=fast", "cannot read fast")],
)
def test_a_number_that_does_not_fit_gets_an_error(cli, feed, message):
    save("m.onnx", "(int64 sr) => (y) { y = Neg(sr) }")
    code, _, err = cli(f"run m.onnx --feed {feed}")
    assert code == (2 if "no input" in message else 3)
    assert message in err


def test_lower_needs_no_feeds_when_there_is_nothing_to_rewrite(cli):
    save("m.onnx", "(float[101] x, int64[2] parts) => (y, z) { y, z = Split(x, parts) }")
    assert "--feed" in cli("run m.onnx").err
    assert cli("run m.onnx --feed parts=[100,1]").code == 0
    assert cli("lower m.onnx -o out.onnx").code == 0


def test_lowering_gelu_verifies(cli):
    save("m.onnx", "(float[n] x) => (y) { y = Gelu(x) }")
    assert cli("lower m.onnx -o out.onnx --keep core").code == 0
