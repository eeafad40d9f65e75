import itertools

import numpy as np
import pytest

import irfront
from tests.passes.test_random_graphs import RandomGraph
from tests.support import CNN, assert_same, model, normal, op_types, run, run_ort


def run_in_order(parts, feeds, runner):
    values = dict(feeds)
    for part in parts:
        results = runner(part, {value.name: values[value.name] for value in part.inputs})
        values |= zip((value.name for value in part.outputs), results, strict=True)
    return values


def test_a_compound_size_on_a_cut_becomes_a_symbol():
    graph, feeds = irfront.load(CNN), {"pixels": normal(2, 3, 17, 9)}
    piece = irfront.extract(graph, ["reduced"], ["features", "joined"])
    assert op_types(piece) == ["Conv", "Add", "Relu"]
    assert str(piece["features"].type) == "f32[batch, 4, height_1, width_1]"
    reduced, *expected = run(graph, feeds, ["reduced", "features", "joined"])
    assert_same(run(piece, {"reduced": reduced}), expected)


def test_extract_says_which_input_is_missing():
    graph = irfront.load(CNN)
    with pytest.raises(irfront.Error, match='also depend on "pixels"'):
        irfront.extract(graph, ["branch"], ["joined"])
    assert len(irfront.extract(graph, None, "activated").nodes) == 3
    assert op_types(irfront.extract(graph, "flat", None)) == ["Gemm"]


def test_the_parts_of_a_cnn_run_in_onnx_runtime():
    graph, feeds = irfront.load(CNN), {"pixels": normal(2, 3, 17, 9)}
    parts = irfront.partition(graph, ["Conv", "Relu", "Add", "BatchNormalization", "Gemm"])
    assert parts.supported == (True, False, True, False, True)
    values = run_in_order(parts, feeds, lambda part, feeds: run_ort(irfront.to_onnx(part), feeds))
    assert_same([values["logits"]], run(graph, feeds), atol=1e-5)


def test_branches_are_gathered_into_as_few_parts_as_possible():
    text = "(float[2] x) => (y) { a = Neg(x) b = Sin(x) c = Neg(b) d = Sin(b) y = Sum(a, c, d) }"
    parts = irfront.partition(irfront.load(model(text)), ["Neg", "Sum"])
    assert list(map(op_types, parts)) == [["Sin", "Sin"], ["Neg", "Neg", "Sum"]]


def test_a_subgraph_must_be_supported_too():
    text = """(bool c, float[2] x) => (y) {
        y = If(c) <then_branch = a () => (r) { r = Sin(x) }, else_branch = b () => (x) {}>
    }"""
    graph = irfront.load(model(text))
    assert irfront.partition(graph, ["If"]).supported == (False,)
    assert irfront.partition(graph, ["If", "Sin"]).supported == (True,)


def needs_sizes_beyond(keep, node):
    """Whether `node` is a Reshape or Expand to a shape that `keep` lacks the operators for."""
    if node.op.op_type not in ("Reshape", "Expand") or node.inputs[1].known is not None:
        return False
    sources = [node.inputs[1].producer]
    for source in sources:
        sources += [v.producer for v in source.inputs if v.producer and v.producer.computes_sizes]
    return any(source.op.op_type not in keep for source in sources)


@pytest.mark.parametrize("keeps_sizes", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_random_partitions_alternate_and_give_the_original_result(seed, keeps_sizes):
    random = RandomGraph(seed)
    names = sorted(set(op_types(random.graph)))
    keep = [name for name in names if np.random.default_rng([seed, len(name)]).random() < 0.5]
    sizes = [(irfront.Op, lambda node: node.computes_sizes)] * keeps_sizes
    parts = irfront.partition(random.graph, keep + sizes)
    assert all(a != b for a, b in itertools.pairwise(parts.supported))
    for part, supported in zip(parts, parts.supported, strict=True):
        for node in part.nodes:
            is_kept = node.op.op_type in keep
            if node.computes_sizes:  # Each part computes its own.
                assert is_kept or keeps_sizes or not supported
            elif supported or keeps_sizes or not needs_sizes_beyond(keep, node):
                assert is_kept == supported
    feeds, expected = random.sample(n=2, m=5)
    values = run_in_order(parts, feeds, run)
    assert_same([values[v.name] for v in random.graph.outputs], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["fill", "sizes", "doubled"])
def test_what_a_subgraph_relies_on_cannot_become_an_input(name):
    text = """(float[3] x, bool c) => (y, z) {
        sizes = Shape(x)
        doubled = Add(sizes, sizes)
        z = Mul(x, fill)
        y = If(c) <
            then_branch = t() => (r) { r = Expand(fill, doubled) },
            else_branch = e() => (s) { s = Neg(x) }
        >
    }"""
    graph = irfront.load(model(text, fill=np.float32(2)))
    with pytest.raises(irfront.Error, match=f'"{name}" cannot become an input'):
        irfront.extract(graph, ["x", "c", name], ["y"])
    assert op_types(irfront.extract(graph, ["x", name], ["z"])) == ["Mul"]


def test_a_new_size_is_not_named_like_one_in_a_subgraph():
    text = """(float[5] x, float[5] w, bool c) => (y, z) {
        y = If(c) <
            then_branch = t() => (r) { r = NonZero(x) },
            else_branch = e() => (s) { s = NonZero(x) }
        >
        z = NonZero(w)
    }"""
    piece = irfront.extract(irfront.load(model(text)), None, None)
    counts = [node.outputs[0].shape[1] for node in piece.find("NonZero")]
    assert len(set(counts)) == 3


QUANTISERS = ["QuantizeLinear", "DequantizeLinear"]
QDQ = """(int8[n, 4] x) => (y, d) {
    w = DequantizeLinear(codes, s)
    t = Transpose(w)
    a = DequantizeLinear(x, s)
    p = MatMul(a, t)
    r = Relu(p)
    q = QuantizeLinear(r, s, zero)
    d = DequantizeLinear(q, s)
    e = Sigmoid(d)
    f = QuantizeLinear(e, s, zero)
    g = DequantizeLinear(f, s)
    h = Gemm(g, t, d)
    y = QuantizeLinear(h, s, zero)
}"""


@pytest.mark.parametrize(
    ("keep", "supported"),
    [
        ([*QUANTISERS, "Transpose", "MatMul", "Relu", "Gemm"], (True, False, True)),
        ([*QUANTISERS, "Sigmoid"], (False, True, False)),
        ([*QUANTISERS, "Transpose", "MatMul", "Gemm"], (False, True)),
        (["Transpose", "MatMul", "Relu", "Gemm"], (False,)),
    ],
)
@pytest.mark.parametrize("domain", ["", "com.microsoft."])
def test_only_quantised_activations_pass_between_parts(keep, supported, domain):
    codes = (normal(4, 4) * 9).astype(np.int8)
    text = QDQ.replace("= Deq", f"= {domain}Deq").replace("= Q", f"= {domain}Q")
    proto = model(text, codes=codes, s=np.float32(0.1), zero=np.int8(0))
    named = [domain + name if name in QUANTISERS else name for name in keep]
    parts = irfront.partition(irfront.load(proto), named)
    assert parts.supported == supported
    assert {value.name for part in parts for value in part.inputs} <= {"x", "q", "f"}
    for part, is_supported in zip(parts, supported, strict=True):
        assert not is_supported or set(op_types(part)) <= set(keep)
    feeds = {"x": codes[:3]}
    values = run_in_order(parts, feeds, run)
    assert_same([values["y"], values["d"]], run_ort(proto, feeds))
