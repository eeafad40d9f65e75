"""XLA gives the expected results of onnx's conformance cases, or the case is refused."""

import os
import random

import pytest

import irfront
from tests.conformance import passable_cases
from tests.mlir.stablehlo.compilers import reusing, xla

pytestmark = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")


def is_expressible(graph):
    try:
        irfront.to_stablehlo(graph)
    except irfront.ExportError:
        return False
    return True


def sample(count):
    cases = passable_cases()
    chosen = (
        cases if os.environ.get("IRFRONT_ALL_CASES") else random.Random(count).sample(cases, count)
    )
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


def check(case, graph):
    try:
        compiled = xla(graph)
    except irfront.ExportError as error:
        pytest.skip(f"refused: {str(error).splitlines()[1].strip()}")
    case.check_lowered(compiled(case.feeds))
    report = irfront.verify_backend(graph, reusing(graph, compiled), case.feeds)
    assert report or report.inconclusive, str(report)  # An empty result is inconclusive.


def test_few_cases_are_refused():
    assert sum(is_expressible(case.graph) for case in passable_cases()) >= 1800


@sample(120)
def test_with_constant_sizes(case):
    check(case, case.graph)


@sample(60)
def test_with_symbolic_sizes(case):
    check(case, case.symbolic_graph)
