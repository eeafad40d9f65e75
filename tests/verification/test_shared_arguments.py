"""`verify`, `verify_backend`, `trace` and `compare` take the same graphs, feeds and sizes."""

from functools import partial

import numpy as np
import pytest
from attrs import frozen

import irfront
from tests.support import model, normal

GRAPH = irfront.load(model("(float[n] x, float[n] z) => (float[n] y) { s = Add(x, z) y = Abs(s) }"))
X = np.float32([1, 2, 3])
CHECKS = {
    "verify": partial(irfront.verify, GRAPH, GRAPH),
    "verify_backend": partial(irfront.verify_backend, GRAPH, lambda g: partial(irfront.run, g)),
    "trace": partial(irfront.trace, GRAPH),
    "compare": partial(irfront.compare, GRAPH, GRAPH),
}


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("feeds", [None, {"x": X}, {"x": X, "z": X}])
def test_an_unknown_symbol_is_refused(name, feeds):
    with pytest.raises(irfront.UnknownNameError, match="batch"):
        CHECKS[name](feeds, dims={"batch": 3})


@pytest.mark.parametrize("name", CHECKS)
def test_an_empty_list_of_feeds_is_refused(name):
    with pytest.raises(irfront.RunError, match="empty"):
        CHECKS[name]([])


def test_trace_completes_feeds_and_takes_sizes_and_several_sets():
    traced = irfront.trace(GRAPH, {"x": X})
    assert (traced["x"].max, traced["z"].count) == (3, 3)
    assert irfront.trace(GRAPH, dims={"n": 5})["y"].count == 5
    assert irfront.trace(GRAPH, [{"x": X, "z": X}, {"x": X, "z": -X}])["y"].mean == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda graph: irfront.specialize(graph, dims={"n": 3}),
        lambda graph: irfront.specialize(graph, values={"z": X}),
        lambda graph: irfront.rename(graph, {"x": "first"}),
    ],
)
@pytest.mark.parametrize("feeds", [None, {"x": X}])
def test_compare_takes_the_pairs_that_verify_takes(change, feeds):
    other = change(GRAPH)
    found = irfront.compare(GRAPH, other, feeds)
    assert irfront.verify(GRAPH, other, feeds) and found.graph is other
    assert {name: each.max_error for name, each in found.items()} == dict.fromkeys("xzsy", 0)


def test_values_are_matched_after_their_branch_is_inlined():
    text = """(float[3] x, bool c) => (float[3] y) { y = If(c) <
        then_branch = t () => (float[3] r) { s = Sin(x) r = Neg(s) },
        else_branch = e () => (float[3] q) { q = Abs(x) }> }"""
    graph = irfront.load(model(text))
    inlined = irfront.simplify(irfront.specialize(graph, values={"c": True}))
    assert not inlined.find("If") and irfront.compare(graph, inlined)["s"].max_error == 0


def test_trace_reads_defaults_that_are_on_disk(tmp_path):
    text = "(float[512] x, float[512] w, float[512] unused) => (float[512] y) { y = Mul(x, w) }"
    w = normal(512)
    irfront.save(irfront.load(model(text, w=w, unused=-w)), tmp_path / "m.onnx", external_data=True)
    traced = irfront.trace(irfront.load(tmp_path / "m.onnx"))
    assert (traced["w"].max, traced["w"].count, traced["unused"].min) == (w.max(), 512, -w.max())


def test_a_color_does_not_change_a_verdict():
    def report(color):
        @frozen
        class Tiny(irfront.Op):
            domain, family = "test", color

            def infer(self, x):
                return x.type

            def compute(self, x):
                return x * np.float32(1e-7)

        def graph(factor):
            b = irfront.Builder()
            y = b.emit(Tiny(), b.input("x", irfront.TensorType("float32", [3])))
            return b.finish(b.emit(irfront.ops.Mul(), y, b.constant(factor, "float32")))

        return irfront.verify(graph(1), graph(1.01), {"x": X})

    assert {str(report(color)).splitlines()[0] for color in irfront.Family} == {
        "The results differ"
    }
