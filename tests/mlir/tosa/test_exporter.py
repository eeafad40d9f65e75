import numpy as np
import pytest

import irfront
from tests.mlir.tosa.tools import check_exact, operations, refusals
from tests.support import CNN, ints, model


def load(text, **weights):
    return irfront.load(model(text, **weights))


def test_main_has_the_inputs_and_outputs_in_order():
    graph = load("""(float[2, 3] a, uint8[4] b, float[1] bias) => (y, z) <float[1] bias = {2}> {
        [first] y = Identity(b) [second] z = Add(a, bias) }""")
    text = irfront.to_tosa(graph)
    header = " ".join(text[: text.index("{\n", 10)].split())
    assert header.index('tensor<2x3xf32> loc("a")') < header.index('tensor<4xi8> loc("b")')
    assert header.endswith("-> (tensor<4xi8>, tensor<2x3xf32>)") and "bias" not in header
    assert next(line for line in text.splitlines() if "tosa.add" in line).endswith('loc("second")')


@pytest.mark.slow
def test_results_that_are_inputs_constants_or_repeats():
    text = """(float[2] x, bool unread) => (a, b, c, d, e) {
        a = Identity(x) b = Relu(x) c = Relu(x) d = Shape(x) e = Cast<to=6>(d) }"""
    graph = irfront.extract(load(text), ["x", "unread"], list("abce"))
    check_exact({"results": (graph, {"x": np.float32([-1, 2]), "unread": np.array(True)})})


def test_all_refusals_come_at_once():
    graph = load("""(float[3] x, int64[3] ids, double[3] wide, int32[3] n) => (a, b, c, d) {
        [angle] a = Atan(x) [found] f = NonZero(x) b = Cast<to=1>(f) [root] r = Sqrt(wide)
        c = Cast<to=1>(r) m = Cast<to=7>(n) [square] s = Mul(m, m) d = Cast<to=1>(s) }""")
    text = "\n".join(refusals(graph))
    assert 'input "ids": TOSA has no int64' in text
    assert 'input "wide": TOSA\'s profiles have no f64' in text
    assert 'Atan "angle": it has no counterpart in TOSA' in text
    assert 'NonZero "found"' in text and 'Sqrt "root"' in text
    assert 'Mul "square": TOSA has no int64, and its numbers may not fit in int32' in text


def test_a_symbolic_size_is_reported_at_its_input():
    (reason,) = refusals(irfront.load(CNN))
    assert reason.startswith('input "pixels"') and "pin its sizes" in reason
    graph = load("(float[n] x) => (y) { s = Shape(x) e = Expand(x, s) y = Atan(e) }")
    assert [reason.split()[0] for reason in refusals(graph)] == ["input", "Atan"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[0] x) => (y) { y = Relu(x) }", "no empty tensors"),
        ("(float[1, 1, 1, 1, 1, 1, 2] x) => (y) { y = Relu(x) }", "no more than 6 axes"),
        ("(float[32768, 16384] x) => (y) { y = Relu(x) }", "no tensor of 2 GiB"),
        ("(float[2] x) => (y) { n = Cast<to=7>(x) y = Cast<to=1>(n) }", "may not fit in int32"),
        ("(int32[2] x) => (y) { n = Cast<to=12>(x) y = Cast<to=1>(n) }", "may not fit in int32"),
        ("(float[2] x) => (y) { y = Mod<fmod=1>(x, x) }", "no exact remainder"),
        ("(int8[1, 140000] x, int8[140000, 1] w) => (y) { y = MatMulInteger(x, w) }", "its sums"),
        ("(float[2] x) => (y) { y = RandomUniformLike(x) }", "RandomUniformLike"),
    ],
)
def test_what_tosa_lacks(text, reason):
    assert reason in "\n".join(refusals(load(text)))


def test_int64_that_is_known_to_fit_is_int32():
    text = """(int8[5, 3] x) => (y) { k = ArgMax<axis=1>(x) m = Mul(k, three)
        g = Gather(table, m) y = Cast<to=1>(g) }"""
    graph = load(text, three=ints(3), table=np.arange(7) * 10**8)
    assert {"argmax", "gather"} <= set(operations(graph))
    assert "xi64>" not in irfront.to_tosa(graph)


def test_save_goes_by_the_suffix(tmp_path):
    graph = load("(float[2] x) => (y) { y = Relu(x) }")
    irfront.save(graph, tmp_path / "m.tosa.mlir")
    assert (tmp_path / "m.tosa.mlir").read_text() == irfront.to_tosa(graph)
    with pytest.raises(irfront.ExportError, match="TOSA has no opsets"):
        irfront.save(graph, tmp_path / "m.tosa.mlir", 17)
    with pytest.raises(irfront.ExportError, match="Atan"):
        irfront.save(load("(float[2] x) => (y) { y = Atan(x) }"), tmp_path / "m.tosa.mlir")
    assert (tmp_path / "m.tosa.mlir").read_text() == irfront.to_tosa(graph)
