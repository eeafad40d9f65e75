"""Contents through elementwise operators: as short as can be, and never wrong."""

import random

import numpy as np
import pytest

import irfront
from irfront import Builder, Dim, TensorType, ops
from irfront.symbolic.dims import evaluate, maximum, minimum
from tests.support import ints, model, run

n, m = Dim("n"), Dim("m")
CONSTANTS = {"minus": ints(-1), "one": ints(1), "two": ints(2), "seven": ints(7)}
FLOATS = {"f1": 1, "f2": 2, "f7": 7, "f41": 41, "half": 0.5, "third": 1 / 3, "tenth": 0.1}
SMALL_INPUTS = [(0, 1), (1, 1), (5, 3), (21, 41), (41, 2), (70, 70)]


def tracked(body):
    """The graph in which `body` computes `y` from the sizes `n` and `m` and the floats of them."""
    floats = {name: np.float32([number]) for name, number in FLOATS.items()}
    text = f"""(float[n] a, float[m] b, int64[1] free) => (int64[k] y) {{
        n = Shape(a) m = Shape(b) fn = Cast<to=1>(n) fm = Cast<to=1>(m) {body} }}"""
    graph = irfront.load(model(text, **CONSTANTS, **floats))
    for a, b in SMALL_INPUTS:
        feeds = {"a": np.zeros(a, np.float32), "b": np.zeros(b, np.float32), "free": ints(3)}
        run(graph, feeds)
    return graph


def entries(graph):
    (y,) = graph.outputs
    held = y.contents if y.known is None else y.known
    return None if held is None else held.ravel().tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Mul(n, two) y = Sub(t, m)", [2 * n - m]),
        ("y = Div(n, seven)", [n // 7]),
        ("t = Neg(n) y = Div(t, seven)", [-(n // 7)]),
        ("t = Neg(n) y = Mod(t, seven)", [-n % 7]),
        ("t = Neg(n) y = Mod<fmod=1>(t, seven)", [-(n % 7)]),
        ("t = Neg(n) y = Abs(t)", [n]),
        ("y = Pow(n, two)", [n * n]),
        ("y = Max(n, m, two)", [maximum(n, m, 2)]),
        ('y = Clip(n, "", seven)', [minimum(n, 7)]),
        ("t = Concat<axis=0>(n, free, two) y = Add(t, one)", [n + 1, None, 3]),
        ("t = Concat<axis=0>(n, minus) c = Equal(t, minus) y = Where(c, one, t)", [n, 1]),
        ("c = Less(n, m) y = Where(c, n, m)", [minimum(n, m)]),
        ("c = Less(n, minus) d = Less(free, n) e = And(c, d) y = Where(e, free, m)", [m]),
        ("t = Cast<to=11>(n) y = Cast<to=7>(t)", [n]),
    ],
)
def test_sizes_that_need_no_requirement(body, expected):
    graph = tracked(body)
    assert entries(graph) == expected
    assert not graph.requirements


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Cast<to=6>(n)", n),
        ("t = Identity(fn)", n),
        ("t = Mul(fn, half)", n // 2),
        ("q = Div(fn, f2) t = Ceil(q)", (n + 1) // 2),
        ("q = Div(fn, f7) t = Floor(q)", n // 7),
        ("q = Div(fn, f7) r = Add(q, f1) t = Ceil(r)", (n + 13) // 7),
        ("t = Mul(fn, third)", n // 3),
        ("q = Mul(tenth, fn) t = Ceil(q)", (n + 9) // 10),
        ("p = Mul(fn, fm) q = Div(p, f7) t = Div(q, f7)", n * m // 49),
        ("d = Add(fm, f1) t = Div(fn, d)", n // (m + 1)),
    ],
)
def test_detours_hold_under_mild_bounds(body, expected):
    graph = tracked(f"{body} y = Cast<to=7>(t)")
    assert entries(graph) == [expected]
    assert all(need.holds({"n": 1000, "m": 1000}) for need in graph.requirements)
    assert not all(need.holds({"n": 2**31, "m": 1}) for need in graph.requirements)


@pytest.mark.parametrize(
    "body",
    [
        "t = Cast<to=3>(n)",
        "t = Cast<to=10>(n)",
        "d = Sub(n, m) t = Cast<to=12>(d)",
        "q = Div(fn, f41) t = Mul(q, f41)",
        "r = Reciprocal(f41) t = Mul(fn, r)",
        "t = Add(fn, tenth)",
        "big = Constant<value_int=9223372036854775807>() t = Add(n, big)",
    ],
)
def test_what_could_be_wrong_is_not_stated(body):
    graph = tracked(f"{body} y = Cast<to=7>(t)")
    assert entries(graph) is None
    assert not graph.requirements


def test_a_narrow_cast_that_provably_fits():
    graph = tracked("r = Mod(n, seven) t = Cast<to=3>(r) y = Cast<to=7>(t)")
    assert entries(graph) == [n % 7]


def test_a_size_that_stays_a_float_is_not_bounded():
    assert not tracked("t = Div(a, fn) y = Cast<to=7>(t)").requirements


INTEGER_STEPS = [
    *[(op(), 2) for op in (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Mod, ops.Min, ops.Max)],
    *[(op(), 1) for op in (ops.Neg, ops.Abs, ops.Sign, ops.Relu)],
    *[(op(), 2) for op in (ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual)],
    (ops.Mod(fmod=True), 2),
    (ops.Clip(), 3),
]
FLOAT_STEPS = [
    *[(op(), 2) for op in (ops.Add, ops.Sub, ops.Min, ops.Max, *[ops.Mul, ops.Div] * 3)],
    *[(op(), 1) for op in (ops.Neg, ops.Abs, ops.Floor, ops.Ceil, ops.Round)],
    *[(ops.Cast(dtype), 1) for dtype in (np.float32, np.float64)],
]
FACTORS = [1, 2, 3, -3, 7, 10, 41, 0.5, 0.25, 1.5, 0.1, 0.3, 0.7, 1 / 3, 2 / 3, 1 / 7, 1 / 41, 1.1]


def random_program(rng, dtype):
    """Steps from the sizes `n` and `m` to an integer: each op with the recipe for its operands."""
    steps, numbers = (INTEGER_STEPS, range(-4, 8)) if dtype == np.int64 else (FLOAT_STEPS, FACTORS)
    program = []
    for op, count in rng.choices(steps, k=rng.randint(1, 4)):
        operands = ["last", *(rng.choice(["n", "m", *rng.choices(numbers, k=4)]) for _ in "ab")]
        program.append((op, rng.sample(operands[:count], count)))
    return program


def perform(program, apply, constant, sizes, dtype):
    last = apply(ops.Cast(dtype), sizes["n"])
    for op, recipe in program:
        named = {k: apply(ops.Cast(last.dtype), v) for k, v in sizes.items()} | {"last": last}
        operands = [named.get(k) if k in named else constant(k, last.dtype) for k in recipe]
        last = apply(op, *operands)
        if last.dtype == bool:
            last = apply(ops.Where(), last, *operands[::-1]) if "m" in recipe else last
            last = apply(ops.Cast(dtype), last)
    return apply(ops.Cast(np.int64), last)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
def test_no_stated_size_differs_from_the_kernels(dtype):
    rng, compared = random.Random(0), 0
    top = 8 if dtype == np.int64 else 23  # Products of sizes are taken to fit in int64.
    for _ in range(150):
        program, b = random_program(rng, dtype), Builder()
        shapes = {k: b.emit(ops.Shape(), b.input(k, TensorType(bool, [k]))) for k in "nm"}
        graph = b.finish(perform(program, b.emit, b.constant, shapes, dtype))
        for entry in entries(graph) or ():
            for _ in range(40):
                # Multiples of the divisors are where rounding shows, at every magnitude.
                sizes = {
                    k: rng.choice([1, 3, 7, 10, 41]) * int(2 ** rng.uniform(-1, top)) for k in "nm"
                }
                sizes["m"] = rng.choice([sizes["m"], rng.randrange(9)])
                arrays = {k: ints(size) for k, size in sizes.items()}
                try:
                    with np.errstate(all="ignore"):
                        actual = perform(program, compute, np.array, arrays, dtype)
                    if not all(need.holds(sizes) for need in graph.requirements):
                        continue
                except irfront.Error:  # An integer was divided by zero.
                    continue
                assert evaluate(entry, sizes) == actual.item(), (program, sizes)
                compared += 1
    assert compared > 2000


def compute(op, *arrays):
    return op.compute(*arrays)
