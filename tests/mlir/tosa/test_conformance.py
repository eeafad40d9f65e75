"""Each of onnx's conformance cases is right in the reference model, or is refused."""

import pytest

import irfront
from tests.conformance import Failures, failures, passable_cases
from tests.mlir.tosa.tools import Compiled, side_by_side

pytestmark = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")


def pinned(case):
    """A static graph has its int64 operands, which are sizes, axes and indices, as constants."""
    values = {name: x for name, x in case.feeds.items() if getattr(x, "dtype", None) == "int64"}
    if "Resize" in case.name.title() or "Upsample" in case.name.title():
        values = dict(list(case.feeds.items())[1:])
    return (
        irfront.specialize(case.graph, values=values)
        if len(values) < len(case.feeds)
        else case.graph
    )


def wrong_results(cases):
    """The errors of the cases that are wrong, and of those that are refused."""
    graphs = {}

    def write(case):
        irfront.to_tosa(graph := pinned(case))
        graphs[case.name] = graph, case.feeds

    refused = failures(cases, write)
    graph, feeds = side_by_side(graphs)
    results = iter(Compiled(graph)(feeds))
    written = [case for case in cases if case.name in graphs]
    own = {case.name: [next(results) for _ in case.expected] for case in written}
    return failures(written, lambda case: case.check_lowered(own[case.name])), refused


def check_right_or_refused(cases):
    wrong, refused = wrong_results(cases)
    crashed = {k: e for k, e in refused.items() if not isinstance(e, irfront.ExportError)}
    assert (wrong, Failures(crashed)) == ({}, {})
    return len(cases) - len(refused)


@pytest.mark.slow
def test_a_sample():
    cases = passable_cases()[::12]
    assert check_right_or_refused(cases) > len(cases) / 2


@pytest.mark.models  # It takes a minute.
def test_all():
    assert sum(check_right_or_refused(passable_cases()[k::8]) for k in range(8)) >= 1350
