"""Wrong rewrites that ordinary feeds do not show, each with feeds that do in ONNX Runtime."""

import numpy as np
import pytest

import irfront
from irfront.verification.sites.bounds import has_constant_result
from tests.support import model, normal
from tests.verification.mutations.rewrites import differ_in_ort

FLOATS = {"zero": 0, "one": 1, "half": 0.5, "key": 1234, "inf": np.inf}
CONSTANTS = {name: np.float32(number) for name, number in FLOATS.items()}
CONSTANTS |= {"first": np.array([0]), "two": np.array([2])}

FAR = "s = ReduceSum<keepdims = 0>(x) d = Sub(s, key) far = Abs(d)"
RARE = f"{FAR} rare = Less(far, half)"
CHAIN = " ".join(f"t{k + 1} = Tanh(t{k})" for k in range(6))
AT_THE_KEY = {"x": np.float32([700, 537, -1, -2])}
SINE = "p = Sin(x)", "p = Cos(x)"
ABS = "p = Abs(x)", "p = Identity(x)"


def versions(nodes, old, new, inputs="float[4] x", **weights):
    texts = (f"({inputs}) => (y) {{ {nodes.replace('SITE', each)} }}" for each in (old, new))
    return [irfront.load(model(text, **CONSTANTS, **weights)) for text in texts]


NEVER_SELECTED = {
    "Where": (f"{RARE} SITE y = Where(rare, p, x)", *SINE),
    "a distant Where": (f"{RARE} SITE t0 = Neg(p) {CHAIN} y = Where(rare, t6, x)", *SINE),
    "If": (f"""{RARE} SITE y = If(rare) <then_branch = t() => (a) {{ a = Neg(p) }},
        else_branch = e() => (b) {{ b = Neg(x) }}>""", *SINE),
    "Max": (f"{FAR} SITE y = Max(p, far)", *SINE),
    "Min": (f"{FAR} SITE n = Neg(far) y = Min(p, n)", *SINE),
    "Clip": (f"{FAR} SITE q = Add(p, far) c = Clip(q, zero, one) y = Add(c, x)", *SINE),
    "Relu": (f"{FAR} SITE q = Sub(p, far) c = Relu(q) y = Add(c, x)", *SINE),
    "a mask": (f"{RARE} m = Cast<to = 1>(rare) SITE q = Mul(p, m) y = Add(q, x)", *SINE),
    "a soft gate": (f"{FAR} g = Sub(one, far) m = Relu(g) SITE q = Mul(p, m) y = Add(q, x)", *SINE),
    "Gather": (f"""{RARE} i = Cast<to = 7>(rare) SITE a = Unsqueeze(x, first)
        b = Unsqueeze(p, first) c = Concat<axis = 0>(a, b) y = Gather(c, i)""", *SINE),
    "TopK": (f"""{FAR} SITE q = Sub(p, far) h = Tanh(x) n = Abs(h) e = Neg(n)
        c = Concat<axis = 0>(q, e) y, i = TopK(c, two)""", *SINE),
    "one of two readers": (f"{FAR} SITE a = Abs(p) b = Max(p, far) y = Add(a, b)",
        "q = Sin(x) p = Neg(q)", "p = Sin(x)"),
    "half of a condition": (f"{RARE} g = Greater(x, zero) c = Or(g, rare) "
        "SITE y = Where(c, p, zero)", *ABS),
    "an operand": (f"{RARE} a = Abs(x) b = Where(rare, x, a) SITE y = Sin(p)",
        "p = Relu(b)", "p = Identity(b)"),
    "a distant operand": (f"{RARE} a = Abs(x) t0 = Where(rare, x, a) {CHAIN} SITE y = Sin(p)",
        "p = Relu(t6)", "p = Identity(t6)"),
    "a dropped Where": ("SITE", f"{RARE} p = Sin(x) y = Where(rare, p, x)", "y = Identity(x)"),
    "a dropped inner Where": ("h = Neg(x) SITE y = Sin(w)", f"{RARE} w = Where(rare, x, h)",
        "w = Identity(h)"),
    "another bound": (f"{FAR} SITE y = Where(rare, one, x)",
        "rare = Less(far, half)", "rare = Less(far, zero)"),
}  # fmt: skip


ADDED = {
    "an added Where": ("SITE", "y = Sin(x)", f"{RARE} p = Sin(x) y = Where(rare, x, p)"),
    "an added gate": ("SITE", "y = Sin(x)",
        f"{FAR} p = Sin(x) g = Sub(one, far) m = Relu(g) y = Add(p, m)"),
    "an added Max": ("p = Sin(x) SITE", "y = Identity(p)",
        f"{FAR} g = Sub(one, far) y = Max(p, g)"),
}  # fmt: skip


@pytest.mark.parametrize("name", [*ADDED, "Where", "If", "a mask", "Gather", "a dropped Where"])
def test_feeds_are_aimed_at_a_rare_condition(name):
    graphs = versions(*(NEVER_SELECTED | ADDED)[name], "float[n] x")
    report = irfront.verify(*graphs)
    assert not report and not report.inconclusive
    assert differ_in_ort(*graphs, report.feeds)


def test_aiming_leaves_the_users_feeds_alone():
    nodes, *changed = ADDED["an added Where"]
    graphs = versions(nodes, *changed, "float[4] x, float[4] unused")
    assert irfront.verify(*graphs, {"x": np.float32([1, 2, 3, 4])})


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("name", NEVER_SELECTED)
def test_a_fault_that_no_run_selects_does_not_pass(name, unaimed):
    graphs = versions(*NEVER_SELECTED[name])
    assert differ_in_ort(*graphs, AT_THE_KEY)
    assert not irfront.verify(*graphs)


@pytest.mark.parametrize("name", ["Where", "Max", "a dropped Where"])
def test_a_tolerance_does_not_let_such_a_fault_pass(name, unaimed):
    assert irfront.verify(*versions(*NEVER_SELECTED[name]), rtol=1e-3).inconclusive


POSITIVE = "c = Greater(x, zero)"
NOT_NEGATIVE = "c = Less(r, zero) p = Where(c, one, r)", "p = Identity(r)"
RIGHT_IN_CONTEXT = {
    "Abs of positive numbers": (f"{POSITIVE} SITE y = Where(c, p, zero)", *ABS),
    "Abs under a mask": (f"{POSITIVE} m = Cast<to = 1>(c) SITE y = Mul(p, m)", *ABS),
    "a safe Log": (f"{POSITIVE} SITE y = Where(c, p, zero)",
        "w = Where(c, x, one) p = Log(w)", "p = Log(x)"),
    "Relu before Max": ("SITE y = Max(p, half)", "p = Relu(x)", "p = Identity(x)"),
    "Exp before ArgMax": ("t = Sin(x) SITE y = ArgMax(p)", "p = Add(t, t)", "p = Identity(t)"),
    "a part that is cut off": ("SITE c = Concat<axis = 0>(x, p) y = Slice(c, first, two)", *SINE),
    "only the shape": ("SITE n = Shape(p) y = Reshape(x, n)", *SINE),
    "an impossible condition": ("r = Relu(x) SITE y = Sin(p)",
        "c = Less(r, zero) p = Where(c, one, r)", "p = Identity(r)"),
    "an impossible infinity": ("r = Tanh(x) SITE y = Sin(p)",
        "c = IsInf(r) p = Where(c, one, r)", "p = Identity(r)"),
    "a negative probability": ("r = Softmax(x) SITE y = Sin(p)", *NOT_NEGATIVE),
    "a negative sum of squares": ("q = Mul(x, x) t = Transpose(q) r = ReduceSum(t) SITE "
        "y = Sqrt(p)", *NOT_NEGATIVE),
    "a negative ArgMax": ("i = ArgMax(x) r = Cast<to = 1>(i) SITE y = Sin(p)", *NOT_NEGATIVE),
    "a second guard": ("n = IsNaN(x) r = Where(n, zero, x) SITE y = Sin(p)",
        "c = IsNaN(r) p = Where(c, one, r)", "p = Identity(r)"),
    "beside a rare condition": (f"{RARE} SITE a = Abs(p) y = Where(rare, x, a)",
        "p = Neg(x)", "p = Identity(x)"),
    "a Where as Relu": ("SITE", f"{POSITIVE} y = Where(c, x, zero)", "y = Relu(x)"),
    "another form of a guard": ("SITE",
        "c = IsNaN(x) y = Where(c, zero, x)", "c = Equal(x, x) y = Where(c, x, zero)"),
}  # fmt: skip


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("name", RIGHT_IN_CONTEXT)
def test_a_selection_can_make_a_rewrite_right(name):
    report = irfront.verify(*versions(*RIGHT_IN_CONTEXT[name]))
    assert report, report
    assert irfront.verify(*versions(*RIGHT_IN_CONTEXT[name]), rtol=1e-3)


def test_a_peak_between_the_bounds_of_an_operand_is_seen():
    text = "(float[n] x) => (y) { c = Clip(x, low, high) s = Sin(c) y = Greater(s, top) }"
    numbers = {"low": 100, "high": 103, "top": 0.99}  # The sine is 1 at 102.1.
    graph = irfront.load(model(text, **{k: np.float32(n) for k, n in numbers.items()}))
    assert not has_constant_result(graph.nodes[-1])


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("use", [
    "a = Relu(x) b = Relu(x) y = Where(rare, a, b)",
    "c = And(rare, never) y = Where(c, one, x)",
    "p = Where(rare, one, x) y = Where(never, p, x)",
    """p = Where(rare, one, x) y = If(never) <then_branch = t() => (a) { a = Neg(p) },
        else_branch = e() => (b) { b = Sin(x) }>""",
])  # fmt: skip
def test_a_condition_without_effect_may_go(use, unaimed):
    graph, _ = versions(f"{RARE} never = Less(one, zero) {use}", "", "")
    report = irfront.verify(graph, irfront.simplify(graph))
    assert report, report


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("function", ["Reciprocal", "Tan"])
def test_a_condition_near_a_pole_is_possible(function, unaimed):
    nodes = f"{FAR} r = {function}(d) low = Neg(key) SITE y = Sin(p)"
    assert not irfront.verify(
        *versions(nodes, "c = Less(r, low) p = Where(c, one, x)", "p = Identity(x)")
    )


GUARDS = {
    "IsNaN": "c = IsNaN(h) p = Where(c, zero, h)",
    "IsInf": "c = IsInf(h) p = Where(c, zero, h)",
    "unequal to itself": "e = Equal(h, h) c = Not(e) p = Where(c, zero, h)",
    "below infinity": "a = Abs(h) c = Less(a, inf) p = Where(c, h, zero)",
}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("reader", ["y = Identity(p)", "y = Atan(p)"])
def test_a_dropped_guard_is_a_mismatch_on_generated_feeds(guard, reader):
    graphs = versions(f"h = Neg(x) SITE {reader}", GUARDS[guard], "p = Identity(h)", "float[n] x")
    report = irfront.verify(*graphs)
    assert not report and not report.inconclusive
    assert differ_in_ort(*graphs, report.feeds)


@pytest.mark.slow
@pytest.mark.parametrize("guard", GUARDS)
def test_a_dropped_guard_deep_in_a_network_does_not_pass(guard):
    nodes = "g = MatMul(x, w) h = MatMul(g, w) SITE y = MatMul(p, w)"
    changed = GUARDS[guard], "p = Identity(h)"
    assert not irfront.verify(*versions(nodes, *changed, "float[n, 64] x", w=normal(64, 64)))


def test_a_guard_that_one_reader_bypasses_is_a_mismatch():
    nodes = "c = IsNaN(x) p = Where(c, zero, x) a = Sin(p) SITE y = Add(a, b)"
    report = irfront.verify(*versions(nodes, "b = Cos(p)", "b = Cos(x)", "float[n] x"))
    assert not report and not report.inconclusive
