import itertools

import numpy as np
import pytest

import irfront
from irfront.symbolic.dims import evaluate
from tests.ops.plumbing import check_sizes, counting, load, needs, shape_text
from tests.support import check_node, ints, run, run_ort

MAX, MIN = 2**63 - 1, -(2**63)


def selected(size, start, end, step):
    """The indices that a slice takes, by the clamping rules of the specification."""
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        return list(range(min(max(start, 0), size), min(max(end, 0), size), step))
    return list(range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step))


def sliced(start, end, step):
    bounds = {"s": ints(start), "e": ints(end), "a": ints(0), "t": ints(step)}
    return load("float[n] x", "y = Slice(x, s, e, a, t)", **bounds)


@pytest.mark.parametrize("step", [1, 2, -1, -3, MAX, MIN])
def test_constant_bounds_are_exact_for_every_size(step):
    for start, end in itertools.product([MIN, -4, -1, 0, 2, MAX], repeat=2):
        graph = sliced(start, end, step)
        assert needs(graph) == []
        for size in (0, 1, 2, 3, 6):
            (y,) = run(graph, {"x": np.arange(size, dtype=np.float32)})
            assert y.tolist() == selected(size, start, end, step)
            assert evaluate(graph["y"].shape[0], {"n": size}) == len(y)


BOUNDS = {
    "m": lambda n, m: m,
    "minus_m": lambda n, m: -m,
    "difference": lambda n, m: n - m,
    "last": lambda n, m: n - 1,
    "zero": lambda n, m: 0,
}


@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize(("start", "end"), list(itertools.permutations(BOUNDS, 2)))
def test_symbolic_bounds_of_either_sign_are_exact(start, end, step):
    body = f"""n = Shape(x)  m = Shape(z)  minus_m = Neg(m)  difference = Sub(n, m)
        last = Sub(n, one)  y = Slice(x, {start}, {end}, zero, step)"""
    graph = load("float[n] x, float[m] z", body, zero=ints(0), one=ints(1), step=ints(step))
    assert needs(graph) == []
    for n, m in itertools.product(range(6), range(9)):
        expected = selected(n, BOUNDS[start](n, m), BOUNDS[end](n, m), step)
        assert evaluate(graph["y"].shape[0], {"n": n, "m": m}) == len(expected)


@pytest.mark.parametrize(
    ("start", "end", "step", "shape", "requirements"),
    [
        (0, MAX, 1, "n", []),
        (-1, MIN, -1, "n", []),
        (MAX, -MAX, -1, "n", []),
        (1, MAX, 1, "max(n - 1, 0)", []),
        (0, -1, 1, "max(n - 1, 0)", []),
        (-1, MAX, 1, "min(n, 1)", []),
        (0, MAX, 2, "(n + 1) // 2", []),
        (1, MAX, 2, "n // 2", []),
        (0, 512, 1, "min(n, 512)", []),
        (0, 2**31 - 1, 1, "n", ["n <= 2147483647"]),
        (0, 10**9, 1, "n", ["n <= 1000000000"]),
        (-1, MAX, -1, "0", []),
    ],
)
def test_sizes_read_as_a_person_writes_them(start, end, step, shape, requirements):
    graph = sliced(start, end, step)
    assert (shape_text(graph), needs(graph)) == (shape, requirements)


def test_a_position_table_bounds_the_length():
    body = "n = Shape(x)  p = Slice(table, zero, n)  y = Add(x, p)"
    table = counting(4)
    check_sizes("float[n] x", body, shape="n", requirements=["n <= 4"], table=table, zero=ints(0))


def test_positions_after_a_cache_that_may_be_empty():
    body = """all = Concat<axis=0>(cache, x)  start = Shape(cache)  end = Shape(all)
        y = Slice(all, start, end)"""
    check_sizes("float[past] cache, float[n] x", body, shape="n")


def test_one_run_time_bound_gives_one_symbol():
    body = "y = Slice(x, zero, end)  z = Slice(x, zero, end)  w = Slice(x, end, far)"
    graph = load("float[n, 3] x, int64[1] end", body, zero=ints(0), far=ints(MAX))
    assert [shape_text(graph, name) for name in "yzw"] == ["size, 3", "size, 3", "size_1, 3"]


def test_all_operands_at_run_time():
    operands = np.int32([[-1, 1], [-5, 9], [-1, 0], [-2, 2]])
    check_node("Slice", counting(4, 2, 5), *operands, fed=5)


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ([[0], [1], [0], [0]], "step cannot be 0"),
        ([[0, 0], [1], [0], [1]], "equally long"),
        ([[0, 0], [1, 1], [0, -2], [1, 1]], "one axis twice"),
        ([[0], [1], [2], [1]], "out of range"),
    ],
)
@pytest.mark.parametrize("fed", [1, 5])
def test_bad_operands(operands, message, fed):
    with pytest.raises(irfront.Error, match=message):
        check_node("Slice", counting(2, 3), *map(np.array, operands), fed=fed, expected=[])


def table_slice(start, end):
    """`table[start - n : end + n]`, of nine entries."""
    nodes = "n = Shape(x) s = Sub(a, n) e = Add(b, n) y = Slice(table, s, e)"
    return load("float[n] x", nodes, a=ints(start), b=ints(end), table=np.arange(9))


@pytest.mark.parametrize(
    ("end", "shape", "limits"), [(4, "2 * n - 1", ["n <= 5", "n >= 1"]), (5, None, ["n <= 5"])]
)
def test_a_centred_slice_is_assumed_to_fit_its_table(end, shape, limits):
    graph = table_slice(5, end)
    assert needs(graph) == limits
    assert shape in (None, str(graph["y"].shape[0]))
    for n in range(1, 6):
        (y,) = run(graph, {"x": np.zeros(n, np.float32)})
        assert y.tolist() == selected(9, 5 - n, end + n, 1)
        assert evaluate(graph["y"].shape[0], {"n": n}) == len(y)


def test_a_slice_that_has_no_centre_assumes_nothing():
    assert needs(table_slice(5, 0)) == []


def test_a_slice_whose_start_stays_in_the_table_assumes_nothing():
    nodes = "n = Shape(x) s = Mod(n, two) e = Div(n, two) y = Slice(table, s, e)"
    graph = load("float[n] x", nodes, two=ints(2), table=np.arange(9))
    assert needs(graph) == []
    for n in (0, 1, 5, 30):
        (y,) = run(graph, {"x": np.zeros(n, np.float32)})
        assert y.tolist() == selected(9, n % 2, n // 2, 1)


def test_export_guards_a_centred_slice_whose_size_was_used():
    nodes = """n = Shape(x) s = Sub(a, n) e = Add(b, n) part = Slice(table, s, e)
        count = Shape(part) more = Add(count, one) half = Div(more, two) y = Expand(a, half)"""
    weights = {"a": ints(5), "b": ints(4), "one": ints(1), "two": ints(2), "table": np.arange(9)}
    saved = irfront.to_onnx(irfront.simplify(load("float[n] x", nodes, **weights)))
    assert run_ort(saved, {"x": np.zeros(5, np.float32)})[0].tolist() == [5] * 5
    with pytest.raises(Exception, match="n <= 5"):
        run_ort(saved, {"x": np.zeros(6, np.float32)})
