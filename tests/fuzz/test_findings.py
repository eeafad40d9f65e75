"""One small model for each kind of fault that bad or odd input has shown."""

import warnings

import numpy as np
import onnx
import pytest

import irfront
from tests.fuzz.trial import Trial
from tests.onnx.model_files import linux_only
from tests.support import assert_same, ints, model, node_model, normal, op_types, run, run_ort

pytestmark = linux_only
HUGE = 2**62


def graph_of(nodes, inputs="", **options):
    return model(f"({inputs}) => (y) {{ {nodes} }}", **options)


def doubling(step, **start):
    nodes = " ".join(f"a{k + 1} = {step}(a{k}, a{k})" for k in range(40))
    return graph_of(f"{nodes} y = Identity(a40)", **start)


def steps_passed(proto):
    """Take a model through the library as the fuzzer does, which must find no fault."""
    trial = Trial()
    graph = trial.load(proto)
    assert graph is not None
    trial.use(graph, {})
    assert trial.faults == []
    return trial.passed


REFUSED = {
    "33 axes": (graph_of("y = Neg(x)", f"float[{', '.join('1' * 33)}] x"), "at most 32 axes"),
    "negative opset": (graph_of("y = Neg(x)", "float x", opset=-(2**40)), "no opset version"),
    "attribute beyond its type": (
        graph_of("y = Pad<pads = [1, 1], value = 1e10>(x)", "int8[2] x", opset=2),
        "cannot be a constant",
    ),
    "constant class out of range": (
        graph_of("y = NegativeLogLikelihoodLoss(x, t)", "float[2, 3] x", t=ints(0, 3)),
        "target 3 is out of range",
    ),
    "matrix for a list": (
        graph_of(
            "y = ai.onnx.ml.LabelEncoder<keys_int64s = [1], values_tensor = int64[1, 1] {2}>(x)",
            "int64[2] x",
            opset={"": 21, "ai.onnx.ml": 4},
        ),
        "must have rank 1",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_load_names_the_cause(name):
    proto, message = REFUSED[name]
    with pytest.raises(irfront.Error, match=message):
        irfront.load(proto)


def test_a_bad_escape_is_a_syntax_error_where_warnings_are_errors():
    with warnings.catch_warnings(action="error"), pytest.raises(irfront.FileError, match="escape"):
        irfront.load(rb'ir_version: 8 graph { name: "\-" }')


COSTLY = {
    "long loop": graph_of(
        """y = Loop(n, "", a) <body = b (int64 i, bool c, float p) => (bool d, float q) {
          d = Identity(c) q = Add(p, p) }> """,
        n=np.int64(HUGE),
        a=np.float32(1),
    ),
    "huge constant": graph_of("t = ConstantOfShape(s) y = ReduceSum(t)", s=ints(2**28)),
    "huge range": graph_of("y = Range(a, b, c)", a=np.int64(0), b=np.int64(2**30), c=np.int64(1)),
    "size found by folding": graph_of(
        "k = ReduceMax(sizes) y = ConstantOfShape(k)", sizes=np.full(300, HUGE)
    ),
    "rule past the limits": graph_of("y = Trilu(x)", f"float[{HUGE}, 2] x"),
    "huge resize": graph_of(
        'y = Resize<mode = "linear">(x, "", s)', "float[3, 3] x", s=np.float32([1, 2**24])
    ),
    "doubling tensor": doubling("Concat<axis = 0>", a0=normal(1)),
}


@pytest.mark.parametrize("name", COSTLY)
def test_what_is_huge_is_not_computed(name):
    graph = irfront.load(COSTLY[name])
    trial = Trial()
    trial.transform(graph)
    assert trial.faults == []
    assert "simplify" in trial.passed


def test_doubling_strings_are_not_computed():
    graph = irfront.simplify(irfront.load(doubling("StringConcat", a0=np.array(["ab"], object))))
    assert op_types(graph).count("StringConcat") > 20


def test_feeds_that_no_memory_holds_are_refused():
    with pytest.raises(irfront.Error, match="too large"):
        irfront.sample_feeds(irfront.load(graph_of("y = Neg(x)", f"float[{HUGE}] x")))


@pytest.mark.parametrize(
    ("shape", "message"), [([1] * 33, "at most 32"), ([2**24] * 2, "memory|too large")]
)
def test_a_fed_shape_past_the_limits_is_refused(shape, message):
    graph = irfront.load(graph_of("y = Expand(x, s)", "float x, int64[n] s"))
    with pytest.raises(irfront.RunError, match=message):
        irfront.run(graph, {"x": np.float32(1), "s": ints(*shape)})


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
def test_an_opaque_namesake_is_not_taken_for_the_standard_operator():
    loop = """(int64[1] a, int64[1] b, float[2] x) => (y, z) <int64 n = {3}, int64[2] s> {
      y = Loop(n, "") <body = body (int64 i, bool c) => (bool d, int64 e) {
        d = acme.Identity(c) e = Identity(i) }>
      s = acme.Concat(a, b)
      z = Expand(x, s)
    }"""
    graph = irfront.load(model(loop, opset={"": 21, "acme": 1}), strict=False)
    assert isinstance(graph["y"].shape[0], irfront.Dim)
    early = irfront.load(graph_of("y = Einsum(x)", "float[2] x", opset=5), strict=False)
    assert irfront.cost(early).macs == 0


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
def test_an_export_gives_no_meaning_to_an_operator_without_an_opset():
    graph = irfront.load(graph_of("y = Neg(x)", "float x", opset={"acme": 1}), strict=False)
    with pytest.raises(irfront.ExportError, match="cannot be converted"):
        irfront.to_onnx(graph)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("TopK", [normal(4), np.int64(2)], {"outputs": 2}),
        ("Dropout", [normal(4), np.float32([0.5]), np.array([False])], {}),
        ("DFT", [normal(1, 4, 1), None, ints(1)], {}),
        ("Range", [ints(0), ints(5), ints(2)], {}),
        ("Unsqueeze", [normal(4), np.int64(0)], {}),
        ("HannWindow", [np.int64(0)], {"fed": 0}),
        (
            "TfIdfVectorizer",
            [np.int64(7)],
            dict(mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0)
            | dict(ngram_counts=[0], ngram_indexes=[0], pool_int64s=[7]),
        ),
    ],
)
def test_what_is_read_leniently_is_exported_strictly(op_type, inputs, attributes):
    proto, feeds = node_model(op_type, *inputs, **attributes)
    exported = irfront.to_onnx(irfront.load(proto))
    onnx.checker.check_model(exported, full_check=True)
    assert_same(run_ort(exported, feeds), run(proto, feeds), atol=1e-5)


@pytest.mark.parametrize("op_type", ["Elu", "Selu"])
@pytest.mark.parametrize("alpha", [np.inf, np.nan])
def test_a_factor_that_is_not_finite_leaves_the_other_side_alone(op_type, alpha):
    proto, feeds = node_model(op_type, np.float32([-1, 2]), alpha=alpha)
    assert_same(run(proto, feeds), run_ort(proto, feeds))
    assert "verify lower" in steps_passed(proto)
