"""onnx's conformance cases: as they are, with symbolic sizes, lowered, simplified and exported."""

import onnx
import pytest

import irfront
from tests.conformance import GAPS, all_cases, failures, passable_cases
from tests.support import run, run_ort

# These have no tensor formula.
NOT_LOWERED = {
    *("StringConcat", "StringNormalizer", "StringSplit", "RegexFullMatch", "TfIdfVectorizer"),
    *("SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"),
    *("SequenceLength", "SequenceMap", "SplitToSequence", "ConcatFromSequence"),
    *("Optional", "OptionalGetElement", "OptionalHasElement"),
    *("ImageDecoder", "NonMaxSuppression", "Unique", "Det"),
}

# One case has SAME padding with dilation, which other runtimes read differently.
pytestmark = pytest.mark.filterwarnings("ignore:.*SAME:irfront.ModelWarning")


def test_the_suite_is_whole():
    assert (len(passable_cases()), len(all_cases())) == (2197, 2228)
    assert set(GAPS["not_lowered"]) <= {case.short_name for case in passable_cases()}


def test_as_they_are():
    assert failures(passable_cases(), lambda case: case.check(run(case.graph, case.feeds))) == {}


def test_with_every_input_size_a_symbol(cases):
    assert failures(cases, lambda case: case.check(run(case.symbolic_graph, case.feeds))) == {}


@pytest.mark.slow(sample=2)
def test_simplified_and_fused(cases):
    def check(case):
        case.check(run(irfront.fuse(irfront.simplify(case.symbolic_graph)), case.feeds))

    assert failures(cases, check) == {}


@pytest.mark.parametrize("symbolic", [False, True])
def test_lowered_to_core(cases, symbolic):
    def check(case):
        graph = case.symbolic_graph if symbolic else case.graph
        case.check_lowered(run(irfront.lower(graph, keep=irfront.CORE), case.feeds))

    failed = failures(cases, check)
    assert {k: e for k, e in failed.items() if not isinstance(e, irfront.LoweringError)} == {}
    assert set(failed) == {case.name for case in cases if case.short_name in GAPS["not_lowered"]}
    left = {(n.op.domain, n.op.op_type) for error in failed.values() for n in error.remaining}
    assert {op_type for domain, op_type in left if not domain} <= NOT_LOWERED


def test_exported_they_are_valid_and_load_again(cases):
    def check(case):
        exported = irfront.to_onnx(case.graph)
        onnx.checker.check_model(exported, full_check=True)
        case.check(run(exported, case.feeds))

    assert failures(cases, check) == {}


@pytest.mark.slow
def test_what_onnx_runtime_passes_it_passes_after_export():
    cases = passable_cases()
    beyond = failures(cases, lambda case: case.check(run_ort(case.model, case.feeds)))

    def check(case):
        if case.name not in beyond:
            case.check(run_ort(irfront.to_onnx(case.graph), case.feeds))

    assert len(cases) - len(beyond) > 1500
    assert failures(cases, check) == {}


def test_training_operators_are_reported():
    training = [c for c in all_cases() if c.model.graph.node[0].domain.endswith("training")]
    assert len(training) == 7
    for case in training:
        with pytest.raises(irfront.UnsupportedError, match=case.model.graph.node[0].op_type):
            irfront.load(case.model)
