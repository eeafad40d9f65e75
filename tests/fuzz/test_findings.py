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
    "constant position out of range": (
        graph_of("y = RoiAlign(x, r, i)", "float[1, 1, 2, 2] x, float[1, 4] r", i=ints(1)),
        "index 1 is out of range",
    ),
    "wrong type at unknown rank": (
        graph_of("y = Col2Im(x, a, a)", "float[1, 1, 4] x, bool[n] a"),
        "must be one of i64",
    ),
    "scan that reshapes its state": (
        graph_of(
            """y = Scan(s, x) <num_scan_inputs = 1,
              body = b (float[1] p, float[2] e) => (float[2] q) { q = Add(p, e) }>""",
            "float[1] s, float[3, 2] x",
        ),
        "turns the state",
    ),
    "huge axis at unknown rank": (
        graph_of(f"y = RMSNormalization<axis = -{HUGE}>(x, w)", "float[] x, float[2] w"),
        "out of range",
    ),
    "more sizes than axes": (
        graph_of("y = CenterCropPad<axes = [0]>(x, s)", "float[] x, int64[2] s"),
        "cannot take",
    ),
    "number for a string": (
        graph_of("y = Pad<pads = [1, 1], value = 1.0>(x)", "string[2] x", opset=2),
        "cannot be a constant",
    ),
    "too few pads for fed axes": (
        graph_of('y = Pad(x, p, "", axes)', "float[2] x, int64[1] axes", p=ints(1)),
        r"must have shape \[2\]",
    ),
    "scales along no axis": (
        graph_of("y = QuantizeLinear<axis = -1000>(x, s)", "float[] x, float[3] s"),
        "single element",
    ),
    "attributes for different ranks": (
        graph_of("y = ConvTranspose<strides = [1], output_padding = [0, 0]>(x, x)", "float[] x"),
        "must have . entries",
    ),
    "no categories": (
        graph_of("y = ai.onnx.ml.CategoryMapper(x)", "int64 x", opset={"": 21, "ai.onnx.ml": 1}),
        "at least one category",
    ),
    "huge new axis at unknown rank": (
        graph_of(f"y = OneHot<axis = -{HUGE}>(x, n, v)", "int64[] x, int64 n, float[2] v"),
        "out of range",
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
    "size past int64": graph_of(
        "y = GroupNormalization<num_groups = 1>(x, w, w)", f"float[1, 4, {HUGE}] x", w=normal(4)
    ),
    "count past int64": graph_of("y = Size(x)", f"float[{HUGE}, 4] x"),
    "huge scale of a fusion": graph_of(
        """squares = Pow(x, two) mean = ReduceMean<axes = [-1]>(squares)
        safe = Add(mean, epsilon) root = Sqrt(safe) y = Div(x, root)""",
        f"float[2, {2**30}] x",
        opset=17,
        two=np.float32(2),
        epsilon=np.float32(1e-5),
    ),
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


def test_a_rule_is_not_blamed_for_a_node_that_folding_shows_to_be_invalid():
    nodes = "t = ReduceL1(many) y = NegativeLogLikelihoodLoss(x, t, w)"
    graph = irfront.load(graph_of(nodes, "float[1, 3] x, float[3] w", many=np.full(300, 1)))
    with pytest.raises(irfront.LoweringError, match="target 300 is out of range"):
        irfront.lower(graph, keep=irfront.CORE)


def test_a_node_without_outputs_is_dropped():
    proto = graph_of("z = Reshape(x, s) y = Neg(x)", "float[2] x", s=ints(0), opset=9)
    proto.graph.node[0].output[0] = ""
    assert op_types(irfront.load(irfront.to_onnx(irfront.load(proto)))) == ["Neg"]


def test_an_old_operator_may_end_in_omitted_inputs():
    proto = graph_of('y = Add<broadcast = 1, axis = 0>(x, x, "")', "float[2] x", opset=6)
    assert_same(run(proto, {"x": np.float32([1, 2])}), [np.float32([2, 4])])


def test_a_tree_ensemble_on_one_sample_is_exported_strictly():
    nodes = """y = ai.onnx.ml.TreeEnsemble<
      n_targets = 1, tree_roots = [0], nodes_featureids = [1], nodes_modes = uint8[1] {0},
      nodes_splits = float[1] {0}, nodes_truenodeids = [0], nodes_trueleafs = [1],
      nodes_falsenodeids = [1], nodes_falseleafs = [1], leaf_targetids = [0, 0],
      leaf_weights = float[2] {3, 5}>(x)"""
    proto = graph_of(nodes, "float[2] x", opset={"": 21, "ai.onnx.ml": 5})
    assert "verify export" in steps_passed(proto)


def test_a_guessed_type_does_not_excuse_too_many_inputs():
    with pytest.raises(irfront.ModelError, match="at most 2"):
        irfront.load(graph_of("t = Odd(x) y = Add(x, t, t)", "float x"), strict=False)


def test_an_old_dropout_draws_the_same_after_an_export():
    proto, _ = node_model("Dropout", normal(40), outputs=2, opset=6)
    assert "verify export" in steps_passed(proto)


def test_the_peak_of_an_integer_window_is_1():
    proto, feeds = node_model("BlackmanWindow", np.int64(3), periodic=0, output_datatype=7)
    graph = irfront.load(proto)
    for each in (graph, irfront.lower(graph, keep=irfront.CORE)):
        assert_same(run(each, feeds), [ints(0, 1, 0)])


def test_an_operand_of_unknown_rank_is_checked_when_it_is_there():
    graph = irfront.load(graph_of("y = ReverseSequence(x, n)", "float[2, 2] x, int64[] n"))
    with pytest.raises(irfront.RunError, match="rank 1"):
        irfront.run(graph, {"x": normal(2, 2), "n": np.ones((2, 2), np.int64)})


def test_a_result_of_unknown_rank_keeps_to_the_limit():
    graph = irfront.load(graph_of("y = ConstantOfShape(s)", "int64[n] s"))
    with pytest.raises(irfront.RunError, match="at most 32"):
        irfront.run(graph, {"s": np.ones(33, np.int64)})


def test_a_factor_stays_out_of_weights_that_it_would_overflow():
    weights = {"w": np.float16([[[300]]]), "k": np.float16(400)}
    graph = irfront.load(graph_of("t = Conv(x, w) y = Mul(t, k)", "float16[1, 1, 1] x", **weights))
    results = run(irfront.simplify(graph), {"x": np.float16([[[2**-7]]])})
    assert_same(results, [np.float16([[[937.5]]])])


def test_a_loop_is_exported_with_a_scalar_condition():
    nodes = """y = Loop(n, go, x) <body = b (int64 i, bool c, float p) => (bool d, float q) {
      d = Identity(c) q = Add(p, p) }>"""
    assert "verify export" in steps_passed(graph_of(nodes, "float x, bool[1] go", n=ints(2)))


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
        ("TopK", [normal(2, 4), ints(0)], {"outputs": 2}),
        ("StringNormalizer", [np.array([["a", "b"]], object)], {"symbolic": True}),
        ("Resize", [normal(3), None, np.float32([2])], {"keep_aspect_ratio_policy": "not_larger"}),
        ("Compress", [np.float32(3), np.array([True])], {}),
        ("Dropout", [normal(4), np.float32([0.5]), np.array([False])], {}),
        ("DFT", [normal(1, 4, 1), None, ints(1)], {}),
        ("Range", [ints(0), ints(5), ints(2)], {}),
        ("Unsqueeze", [normal(4), np.int64(0)], {}),
        ("HannWindow", [np.int64(0)], {"fed": 0}),
        (
            "TfIdfVectorizer",
            [np.int64(7)],
            {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
            | {"ngram_counts": [0], "ngram_indexes": [0], "pool_int64s": [7]},
        ),
        ("MeanVarianceNormalization", [normal(2, 3, dtype=np.float64)], {"axes": [1]}),
        ("Pad", [normal(2, 3), ints(1, 2), None, np.int32([-1])], {}),
        ("STFT", [normal(1, 9, 2), np.int64(2), normal(4)], {}),
        ("STFT", [normal(1, 9), np.int64(2), normal(4)], {}),
        ("GatherND", [normal(2, 3), np.zeros((2, 4, 0), np.int64)], {"batch_dims": 1}),
        ("Resize", [normal(2, 3), None, None, ints(4)], {"axes": [1], "fed": 4, "symbolic": True}),
        ("OneHot", [np.int64(1), np.int64(3), np.float32([2, 5])], {}),
        ("Attention", [normal(1, 1, 2, 4, seed=k) for k in range(3)], {"outputs": 2}),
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
