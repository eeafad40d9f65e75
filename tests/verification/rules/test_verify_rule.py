import numpy as np
import onnx
import pytest
from attrs import evolve

import irfront
from irfront import ops, verify_rule
from tests.support import CNN, model, normal
from tests.verification.rules import held_out, right, wrong

CASES = {case.name: case for case in (*wrong.CASES, *held_out.CASES, *right.CASES)}
RELU = irfront.load(model("(float[2, 3] x) => (y) { y = Relu(x) }"))
SAMPLE = [
    "swish_of_two_values",  # another operand
    "divide_integers_by_reciprocal",  # another element type
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in """pad_into_pool_that_does_not_count_it outer_clip_replaces_inner
        drop_ones_that_broadcast fold_batch_of_a_vector_product flatten_with_two_unknown_sizes
        cancel_split_in_any_order factor_into_conv_without_bias pad_into_conv_with_other_readers
        take_a_default_for_a_constant drop_repeated_leaky_relu drop_slice_of_same_shape
        norm_into_grouped_conv_transpose""".split()
    ),
]


@pytest.mark.slow
def test_each_wrong_rule_changes_its_example_and_is_right_on_it():
    cases = wrong.CASES + held_out.CASES
    assert len(cases) == 50
    for case in cases:
        after = case.apply(case.example)
        assert str(after) != str(case.example), case.name
        assert irfront.verify(case.example, after), case.name


@pytest.mark.parametrize("name", SAMPLE)
def test_it_finds_a_wrong_rule_and_the_printed_graph_shows_it(name):
    case = CASES[name]
    report = verify_rule(case.rule, case.example)
    assert not report and not report.inconclusive
    assert 0 < report.fired <= report.variants
    assert case.is_shown_by(report.reproducer)


@pytest.mark.slow
@pytest.mark.parametrize("case", right.CASES, ids=lambda case: case.name)
def test_it_passes_a_right_rule(case):
    report = verify_rule(case.rule, case.example, effort=0.08)
    assert report, str(report)


def test_a_pass_counts_the_variants_and_repeats():
    first, second = (verify_rule(right.relu_as_max, RELU, effort=0.02) for _ in range(2))
    assert first and first.reproducer is None
    assert 10 < first.fired <= first.variants
    assert f"fired in {first.fired} of {first.variants} variants, and broke none" in str(first)
    assert (first.fired, first.variants) == (second.fired, second.variants)


def test_the_report_can_be_pasted_and_is_as_small_as_can_be():
    case = CASES["divide_integers_by_reciprocal"]
    report = verify_rule(case.rule, case.example)
    pasted = irfront.load(str(report).split("that it breaks:\n")[1].encode())
    (x,) = pasted.inputs
    assert (len(pasted.nodes), x.shape, x.dtype.kind in "iu") == (1, (), True)
    assert not irfront.verify(pasted, case.apply(pasted), report.reproducer.feeds)
    assert report.departure.origin.rules == (case.name,)


@pytest.mark.parametrize("rule", [irfront.rule(ops.Relu)(lambda b, node: None), lambda g: g, []])
def test_a_rule_that_never_fires_is_inconclusive(rule):
    report = verify_rule(rule, RELU, effort=0.01)
    assert not report and report.inconclusive and report.fired == 0


def test_a_list_names_its_rules_that_never_fired():
    report = verify_rule([right.relu_as_max, right.norm_into_conv], RELU, effort=0.01)
    assert report
    assert "never fired, so they are unchecked: norm_into_conv" in report.notes[-1]


def test_a_crash_on_a_valid_variant_is_a_failure_with_its_place():
    @irfront.rule(ops.Relu)
    def only_matrices(b, node):
        _, _ = node.inputs[0].shape

    report = verify_rule(only_matrices, RELU)
    assert "ValueError" in report.problems[0] and "test_verify_rule.py:" in report.problems[0]
    assert len(report.reproducer.graph.inputs[0].shape) != 2


def test_a_function_may_decline_but_not_change_the_outputs():
    def declines(graph):
        if graph.outputs[0].dtype != np.float32:
            raise irfront.NotApplicable("only float32")
        return irfront.rewrite(graph, right.relu_as_max)

    def keeps_one_output(graph):
        return irfront.extract(declines(graph), None, graph.outputs[:1])

    assert verify_rule(declines, RELU, effort=0.02)
    assert "2 and 1 outputs" in verify_rule(keeps_one_output, RELU).problems[0]


@pytest.mark.slow
def test_it_aims_at_a_size_that_the_rule_mentions():
    @irfront.formula(ops.Relu)
    def tiled(op, x):
        is_long = x.rank and isinstance(x.shape[-1], int) and x.shape[-1] > 1000
        return x if is_long else x.maximum(0)

    assert verify_rule(tiled, RELU).reproducer.graph.inputs[0].shape[-1] > 1000


@pytest.mark.slow
def test_it_varies_the_sites_of_a_model_and_keeps_its_numbers_out():
    body = " ".join(f"a{k} = MatMul(t{k}, w) t{k + 1} = Add(a{k}, secret)" for k in range(6))
    weights = {"w": normal(300, 300, seed=7) / 17, "secret": normal(300, seed=8)}
    proto = model(f"(float[n, 300] t0) => (t6) {{ {body} }}", **weights)
    proto.graph.node[0].doc_string = "confidential"
    report = verify_rule(wrong.gemm_with_bias_that_widens, irfront.load(proto))
    graph = report.reproducer.graph
    assert len(graph.nodes) == 2 and report.reproducer.private == ()
    for value in graph.constants:
        assert value.constant.size <= 4
        assert not any(np.isin(value.constant, array).any() for array in weights.values())
    assert "secret" not in str(report) and "confidential" not in str(irfront.to_onnx(graph))


@pytest.mark.slow
def test_it_finds_sites_in_subgraphs():
    text = """(bool c, float[2, 3] x) => (y) {
        y = If<then_branch=one() => (a) { s = Sigmoid(x) a = Mul(x, s) },
               else_branch=other() => (b) { b = Neg(x) }>(c) }"""
    report = verify_rule(wrong.swish_of_two_values, irfront.load(model(text)))
    assert [node.op.op_type for node in report.reproducer.graph.nodes] == ["Sigmoid", "Mul"]


@pytest.mark.slow
def test_a_fault_that_needs_the_whole_example_is_found_too():
    @irfront.rule(ops.Relu)
    def by_name(b, node):
        return node.inputs[0] if b.graph.name != "variant" else right.relu_as_max(b, node)

    graph = irfront.load(onnx.parser.parse_model(CNN.read_text()))
    report = verify_rule(by_name, graph, effort=0.01)
    assert not report and not report.inconclusive


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((right.relu_as_max,), {}, "needs an example"),
        ((right.relu_as_max, "model.onnx"), {}, "needs a Graph"),
        ((right.relu_as_max, RELU), {"effort": 0}, "effort must be"),
        ((lambda b, node: None, RELU), {}, "decorate it"),
        ((lambda graph: None, RELU), {}, "must return a Graph"),
        ((None, RELU), {}, "needs a rule"),
        (([len], RELU), {}, "is not a rule"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(irfront.Error, match=message):
        verify_rule(*arguments, **options)


@pytest.mark.slow
def test_a_change_to_an_attribute_of_a_scan_counts_as_firing():
    @irfront.rule(ops.Scan)
    def forwards(b, node):
        return b.emit(evolve(node.op, scan_input_directions=(0,)), *node.inputs)

    text = """(float[3, 2] x) => (y) {
        y = Scan<num_scan_inputs = 1, scan_input_directions = [1],
                 body = b (float[2] row) => (float[2] out) { out = Neg(row) }>(x) }"""
    report = verify_rule(forwards, irfront.load(model(text)))
    assert not report and not report.inconclusive


@pytest.mark.slow
def test_a_value_computed_from_a_weight_stays_out_of_the_reproducer():
    @irfront.rule(ops.Add)
    def subtract(b, node):
        return b.emit(ops.Sub(), *node.inputs)

    text = "(float[2] x) => (y) { t = Identity(w)  y = Add(x, t) }"
    graph = irfront.load(model(text, w=np.float32([1.2345, 6.789])))
    case = verify_rule(subtract, graph).reproducer
    assert case.private == ()
    assert "1.2345" not in case.text and "6.789" not in case.text
