"""A tensor or a loop past the limit is refused before time or memory is spent on it."""

import platform
import subprocess
import sys

import numpy as np
import pytest

import irfront
from irfront.ops.control.trips import certain_trips
from tests.support import assert_same, ints, model, normal

MILLION = 10**6
ONE = np.float32([1])


def loop(name, count, body, *, condition='""', going="Identity($k)"):
    text = f"""$y = Loop({count}, {condition}, x) <
        body = $g (int64 $i, bool $k, float[1] $a) => (bool $go, float[1] $b) {{
            $go = {going} {body}
        }}>"""
    return text.replace("$", name)


def counting(start, step, condition):
    """A `while` loop whose carried variable goes from `m` to `next`."""
    return f"""last, y = Loop("", yes, {start}, x) <
        body = g (int64 i, bool k, int64 m, float[1] a) => (go, next, b) {{
            next = {step} go = {condition} b = Add(a, a)
        }}>"""


def nested(count, before=""):
    inner = loop("in_", count, "in_b = Sin(in_a)")
    return loop("", "million", f"{before} {inner} b = Add(a, in_y)")


def load(inputs, nodes):
    constants = {"million": MILLION, "many": MILLION**2, "endless": 2**63 - 1, "three": 3}
    constants |= {"huge": ints(MILLION**2), "zero": ints(0), "yes": np.array(True)}
    return irfront.load(model(f"(float[1] x{inputs}) => (y) {{ {nodes} }}", **constants))


WIDE = np.broadcast_to(np.float32(1), (MILLION,))
PAST = {
    "a constant shape": ("", "e = Expand(x, huge) y = ReduceSum(e)", {}),
    "a fed shape": (", int64[2] s", "y = Expand(x, s)", {"s": ints(MILLION, MILLION)}),
    "fed repeats": (", int64[1] s", "y = Tile(x, s)", {"s": ints(MILLION**2)}),
    "a fed range": (", int64 n", "y = Range(three, n, three)", {"n": MILLION**2}),
    "fed sizes": (
        ", float[n] v",
        "u = Unsqueeze(v, zero) t = Transpose(u) y = Add(t, v)",
        {"v": WIDE},
    ),
    "sizes from data": (
        ", float[n] v",
        "i = NonZero(v) t = Transpose(i) y = Add(t, i)",
        {"v": WIDE},
    ),
    "a taken branch": (
        ", bool c",
        """y = If(c) <then_branch = a () => (p) { e = Expand(x, huge) p = ReduceSum(e) },
            else_branch = b () => (q) { q = Neg(x) }>""",
        {"c": np.array(True)},
    ),
    "constant trips": ("", loop("", "many", "b = Sin(a)"), {}),
    "fed trips": (", int64 n", loop("", "n", "b = Sin(a)"), {"n": MILLION**2}),
    "no end": ("", loop("", '""', "b = Sin(a)", condition="yes"), {}),
    "a condition that only counts": (
        "",
        loop("", "endless", "b = Sin(a)", going="Less(i, many)"),
        {},
    ),
    "a condition that counts to a feed": (
        ", int64 n",
        """y = Loop(endless, "", x) <body = g (int64 i, bool k, float[1] a) => (go, b) {
            next = Add(i, three) go = Greater(n, next) b = Sin(a) }>""",
        {"n": MILLION**2},
    ),
    "a carried count": ("", counting("three", "Add(three, m)", "Less(next, many)"), {}),
    "a carried countdown": (
        ", int64 n",
        counting("n", "Sub(m, three)", "Greater(m, three)"),
        {"n": MILLION**2},
    ),
    "a captured condition": (
        ", bool c",
        loop("", "endless", "b = Sin(a)", going="Identity(c)"),
        {"c": np.array(True)},
    ),
    "nested loops": ("", nested("million"), {}),
    "nested loops with fed trips": (", int64 n", nested("n"), {"n": MILLION}),
    "nested loops over a size": (", float[n] v", nested("m", "m = Size(v)"), {"v": WIDE}),
    "a loop in a scan": (
        ", float[n] v",
        f"""y = Scan(v) <num_scan_inputs = 1, body = g (float e) => (s) {{
            {loop("in_", "million", "in_b = Sin(in_a)")} s = Add(e, in_y) }}>""",
        {"v": WIDE},
    ),
    "a scan in a loop": (
        ", float[n] v",
        loop(
            "",
            "million",
            """r = Scan(v) <num_scan_inputs = 1, body = h (float e) => (s) { s = Neg(e) }>
            b = ReduceSum(r)""",
        ),
        {"v": WIDE},
    ),
    "scanned values": (
        ", int64 n, float[m] v",
        """y = Loop(n, "") <body = g (int64 i, bool k) => (go, s) {
            go = Identity(k) s = Neg(v) }>""",
        {"n": MILLION, "v": WIDE},
    ),
}


@pytest.mark.parametrize(("inputs", "nodes", "feeds"), PAST.values(), ids=PAST)
def test_a_run_past_the_limit_is_refused(inputs, nodes, feeds):
    with pytest.raises(irfront.RunError, match="past the limit"):
        irfront.run(load(inputs, nodes), {"x": ONE, **feeds})


RUNNERS = {
    "sample_feeds": irfront.sample_feeds,
    "verify": lambda graph: irfront.verify(graph, graph),
    "trace": irfront.trace,
    "compare": lambda graph: irfront.compare(graph, graph),
    "verify_backend": lambda graph: irfront.verify_backend(graph, lambda _: lambda feeds: [ONE]),
}


@pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)
def test_whatever_would_run_it_refuses(runner):
    huge_input = load(f", float[{MILLION}, {MILLION}] v", "y = Neg(v)")
    for graph in (huge_input, *(load(*PAST[k][:2]) for k in ("a constant shape", "nested loops"))):
        with pytest.raises(irfront.RunError, match="past the limit"):
            runner(graph)


def test_other_feeds_are_not_suggested_where_none_would_help():
    with pytest.raises(irfront.RunError, match=r"elements$"):
        irfront.sample_feeds(load(*PAST["a constant shape"][:2]))


def test_a_pass_does_not_fold_it():
    graph = load("", "c = ConstantOfShape(huge) r = ReduceSum(c) y = Add(x, r)")
    for rewritten in (irfront.simplify(graph), irfront.lower(graph)):
        with pytest.raises(irfront.RunError, match="past the limit"):
            irfront.run(rewritten, {"x": ONE})


def test_a_while_loop_is_ordinary():
    graph = load("", loop("", "endless", "b = Add(a, a)", going="Less(i, three)"))
    assert_same(irfront.run(graph, {"x": ONE}), [16 * ONE])


@pytest.mark.parametrize(
    ("start", "step", "condition", "trips"),
    [
        (MILLION**2 - 7, "Add(m, three)", "Less(next, many)", 3),
        (0, "Add(m, many)", "Less(m, many)", 2),
        (1000, "Mul(m, m)", "Less(next, many)", 2),
        (0, "Add(m, three)", "Greater(next, many)", 1),
        (0, "Sub(m, three)", "Greater(next, many)", 1),
    ],
)
def test_a_count_that_soon_ends_is_ordinary(start, step, condition, trips):
    graph = load(", int64 n", counting("n", step, condition))
    assert_same(irfront.run(graph, {"x": ONE, "n": start}), [2**trips * ONE])


def counting_in(dtype, start, step, end, test):
    """A `while` loop that adds `step` to `start`, and returns the number of its last iteration."""
    text = f"""() => (y) {{ last, y = Loop("", yes, start, zero) <
        body = g (int64 i, bool k, m, a) => (go, next, b) {{
            next = Add(m, step) {test} b = Identity(i)
        }}> }}"""
    numbers = dict(zip(("start", "step", "end"), np.array([start, step, end], dtype), strict=True))
    return irfront.load(model(text, yes=np.array(True), zero=0, **numbers))


BELOW, OFF = "go = Less(next, end)", "e = Equal(next, end) go = Not(e)"


@pytest.mark.parametrize(
    "case",
    [
        ("float64", 0, 1, 1e12, BELOW),
        ("float32", 0, 1, 2e7, BELOW),  # It stalls at 2**24.
        ("float32", 0, -0.5, 3, BELOW),
        ("float32", 0, 1, np.inf, BELOW),
        ("float64", 1e12, -0.5, 0, OFF),
        ("float32", 0, 1, 1e12, "c = Cast <to = 1> (i) go = Greater(end, c)"),
        ("uint64", 0, 3, 10**12, BELOW),
        ("uint32", 0, 1, 2**32 - 1, "e = GreaterOrEqual(m, end) go = Not(e)"),
        ("int64", 0, 1, 10**12, OFF),
        ("int64", 0, 1, -5, OFF),
        ("int64", 0, -1, 5, BELOW),
        ("uint8", 0, 2, 7, OFF),
        ("int64", 0, 1, 10**12, "a1 = Less(i, end) a2 = Greater(end, next) go = And(a1, a2)"),
        ("int64", 0, 1, 10**12, "a1 = Less(m, end) a2 = And(k, a1) go = Cast <to = 9> (a2)"),
        ("int64", 0, 1, 10**12, "a1 = Less(m, step) a2 = Less(m, end) go = Or(a1, a2)"),
    ],
)
def test_any_count_past_the_limit_is_refused(case):
    with pytest.raises(irfront.RunError, match="past the limit"):
        irfront.run(counting_in(*case), {})


@pytest.mark.parametrize("soon", ["a2 = Less(m, step)", "s = Mul(m, m) a2 = Less(s, step)"])
def test_a_loop_that_one_of_its_tests_soon_ends_is_ordinary(soon):
    graph = counting_in("int64", 0, 1, 10**12, f"a1 = Less(m, end) {soon} go = And(a1, a2)")
    assert irfront.run(graph, {})[0] == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16"])
@pytest.mark.parametrize("test", [BELOW, OFF, "go = GreaterOrEqual(next, end)"])
def test_a_count_is_never_overstated(dtype, test):
    holds = {BELOW: np.less, OFF: np.not_equal}.get(test, np.greater_equal)
    rng = np.random.default_rng(0)
    for _ in range(15):
        start, step, end = (rng.integers(-128, 128, 3) * [9, 0.1, 23]).astype(int).astype(dtype)
        body = counting_in(dtype, start, step, end, test).nodes[0].op.body
        stated = certain_trips(body, np.inf, True, [np.array(start)], [])
        with np.errstate(over="ignore"):
            for trips in range(1, 3000):
                if not holds(start := start + step, end):
                    assert stated <= trips
                    break


def test_what_does_not_run_is_not_refused():
    graph = load(*PAST["a taken branch"][:2])
    assert_same(irfront.run(graph, {"x": ONE, "c": np.array(False)}), [-ONE])
    graph = load(", bool c", loop("", "many", "b = Sin(a)", condition="c"))
    x = normal(1)
    assert_same(irfront.run(graph, {"x": x, "c": np.array(False)}), [x])


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's malloc")
def test_a_run_does_not_retune_the_allocator():
    """glibc maps a large block on its own, unless it has seen a larger one freed."""
    script = """if True:
        import numpy as np, irfront
        b = irfront.Builder()
        x = b.input("x", irfront.TensorType("float32", [2]))
        irfront.run(b.finish(b.emit(irfront.ops.Neg(), x)), {"x": [1, 2]})
        array = np.empty(20 * 2**20, np.uint8)
        heap = next(line for line in open("/proc/self/maps") if "[heap]" in line)
        start, end = (int(address, 16) for address in heap.split()[0].split("-"))
        assert not start <= array.ctypes.data < end
    """
    subprocess.run([sys.executable, "-c", script], check=True)
