"""onnx's conformance cases: as they are, with symbolic sizes, lowered, simplified and exported."""

import onnx
import pytest

import irfront
from tests.conformance import GAPS, all_cases, passable_cases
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


class Failures(dict):
    def __repr__(self):
        return "\n".join(f"{name}: {error!r:.300}" for name, error in self.items())


def failures(check):
    """The cases on which `check` raises. One test for each would take longer to report than run."""
    failed = Failures()
    for case in passable_cases():
        try:
            check(case)
        except Exception as error:
            failed[case.name] = error
    return failed


def test_the_suite_is_whole():
    assert (len(passable_cases()), len(all_cases())) == (2197, 2228)


def test_as_they_are():
    assert failures(lambda case: case.check(run(case.graph, case.feeds))) == {}


def test_with_every_input_size_a_symbol():
    assert failures(lambda case: case.check(run(case.symbolic_graph, case.feeds))) == {}


def test_simplified_and_fused():
    def check(case):
        case.check(run(irfront.fuse(irfront.simplify(case.symbolic_graph)), case.feeds))

    assert failures(check) == {}


@pytest.mark.parametrize("symbolic", [False, True])
def test_lowered_to_core(symbolic):
    def check(case):
        graph = case.symbolic_graph if symbolic else case.graph
        case.check_lowered(run(irfront.lower(graph, keep=irfront.CORE), case.feeds))

    failed = failures(check)
    assert {k: e for k, e in failed.items() if not isinstance(e, irfront.LoweringError)} == {}
    assert sorted(name.removeprefix("test_") for name in failed) == GAPS["not_lowered"]
    left = {(n.op.domain, n.op.op_type) for error in failed.values() for n in error.remaining}
    assert {op_type for domain, op_type in left if not domain} <= NOT_LOWERED


def test_exported_they_are_valid_and_load_again():
    def check(case):
        exported = irfront.to_onnx(case.graph)
        onnx.checker.check_model(exported, full_check=True)
        case.check(run(exported, case.feeds))

    assert failures(check) == {}


def test_what_onnx_runtime_passes_it_passes_after_export():
    beyond = failures(lambda case: case.check(run_ort(case.model, case.feeds)))

    def check(case):
        if case.name not in beyond:
            case.check(run_ort(irfront.to_onnx(case.graph), case.feeds))

    assert len(passable_cases()) - len(beyond) > 1500
    assert failures(check) == {}


def test_training_operators_are_reported():
    training = [c for c in all_cases() if c.model.graph.node[0].domain.endswith("training")]
    assert len(training) == 7
    for case in training:
        with pytest.raises(irfront.UnsupportedError, match=case.model.graph.node[0].op_type):
            irfront.load(case.model)
