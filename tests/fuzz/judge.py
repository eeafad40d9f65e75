"""Compares a mutant's results with ONNX Runtime's. Where they differ, either may be wrong."""

import numpy as np
import onnx

from tests.fuzz.damage import messages_in
from tests.fuzz.isolation import Died, Isolated
from tests.fuzz.trial import MOST_ELEMENTS, Fault
from tests.support import assert_same, run_ort

RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def _run(content, feeds):
    """The operators and results of a model, or `None` if ONNX Runtime refuses it."""
    try:
        proto = onnx.load_from_string(content)
        del proto.graph.value_info[:]
        for output in proto.graph.output:
            output.ClearField("type")
        return [m.op_type for m in messages_in(proto) if isinstance(m, onnx.NodeProto)], run_ort(
            proto, feeds
        )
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
    subject = "+".join(op_types[:2])
    for ours, theirs in zip(results, expected, strict=False):
        if getattr(ours, "size", 0) > MOST_ELEMENTS:
            continue
        if isinstance(ours, np.ndarray) and ours.dtype.name.startswith("float8"):
            theirs = theirs.view(ours.dtype)  # It hands these back as bytes.
        try:
            assert_same(ours, theirs, rtol=1e-2, atol=1e-4, of_largest=1e-3)
        except (AssertionError, TypeError, ValueError):
            detail = f"ours:   {_excerpt(ours, theirs)}\ntheirs: {_excerpt(theirs, ours)}"
            yield Fault(f"ONNX Runtime: {subject} differs", detail)
            return


def _excerpt(result, other):
    """The type of `result`, and its first elements that are unlike those of `other`."""
    if not isinstance(result, np.ndarray) or not isinstance(other, np.ndarray):
        return f"{result!r:.200}"
    unlike = result.ravel()
    if result.shape == other.shape and result.dtype.kind == other.dtype.kind == "f":
        unlike = result[~np.isclose(result, other, rtol=1e-3, equal_nan=True)]
    return f"{result.dtype}{list(result.shape)} {unlike[:8]}"
