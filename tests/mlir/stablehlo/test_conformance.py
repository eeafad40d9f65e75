"""XLA gives the expected results of onnx's conformance cases, or the case is refused."""

import pytest

import irfront
from tests.conformance import failures, passable_cases
from tests.mlir.stablehlo.compilers import reusing, xla

pytestmark = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")


@pytest.mark.slow
def test_few_cases_are_refused():
    refused = failures(passable_cases(), lambda case: irfront.to_stablehlo(case.graph))
    assert {k: e for k, e in refused.items() if not isinstance(e, irfront.ExportError)} == {}
    assert len(passable_cases()) - len(refused) >= 1800


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("symbolic", [False, True])
def test_refused_or_right(cases, symbolic):
    def check(case):
        graph = case.symbolic_graph if symbolic else case.graph
        compiled = xla(graph)
        case.check_lowered(compiled(case.feeds))
        report = irfront.verify_backend(graph, reusing(graph, compiled), case.feeds)
        assert report or report.inconclusive, str(report)  # An empty result is inconclusive.

    failed = failures(cases, check)
    assert {k: e for k, e in failed.items() if not isinstance(e, irfront.ExportError)} == {}
    assert len(failed) < len(cases) / 2
