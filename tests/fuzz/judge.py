"""Compares a mutant's results with ONNX Runtime's. Where they differ, either may be wrong."""

import onnx

from tests.fuzz.isolation import Died, Isolated
from tests.fuzz.trial import Fault
from tests.support import assert_same, run_ort

RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def _run(content, feeds):
    """The operators and results of a model, or `None` if ONNX Runtime refuses it."""
    try:
        proto = onnx.load_from_string(content)
        del proto.graph.value_info[:]
        for output in proto.graph.output:
            output.ClearField("type")
        return [node.op_type for node in proto.graph.node], run_ort(proto, feeds)
    except Exception:  # It has no base class for its errors.
        return None


_isolated = Isolated(_run, seconds=10, memory=3 * 2**30)


def disagreements(content, feeds, results):
    try:
        op_types, expected = _isolated(content, feeds) or ((), None)
    except Died:
        return
    if expected is None or any(op_type.startswith(RANDOM) for op_type in op_types):
        return
    try:
        assert_same(results, expected, rtol=1e-2, atol=1e-4, of_largest=1e-3)
    except (AssertionError, TypeError, ValueError) as error:
        subject = op_types[0] if len(op_types) == 1 else "a graph"
        detail = f"{error}\nours: {results!r:.500}\ntheirs: {expected!r:.500}"
        yield Fault(f"ONNX Runtime: {subject} differs", detail)
