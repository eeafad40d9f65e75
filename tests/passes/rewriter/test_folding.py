"""No pass computes what is too large to hold."""

import numpy as np
import pytest

import irfront
from tests.fuzz.trial import Trial
from tests.onnx.model_files import linux_only
from tests.support import graph_of, ints, normal, op_types

HUGE = 2**62


def doubling(step, **start):
    nodes = " ".join(f"a{k + 1} = {step}(a{k}, a{k})" for k in range(40))
    return graph_of(f"{nodes} y = Identity(a40)", **start)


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


@linux_only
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
