import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings

from irfront.errors import Error
from irfront.symbolic.dims import (
    Dim,
    SizeOverflow,
    broadcast,
    ceil_div,
    evaluate,
    is_static,
    maximum,
    minimum,
    product,
    substitute,
    symbols_of,
    trunc_div,
)
from tests.symbolic.size_expressions import (
    POINTS,
    as_size,
    defined_values,
    plain_broadcast,
    plain_value,
    trees,
    value_by_structure,
)

batch, height, m, n, past, seq = map(Dim, ["batch", "height", "m", "n", "past", "seq"])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.mark.slow
@seeded
@given(trees(8))
def test_a_size_and_its_text_evaluate_as_integers_do(tree):
    size = as_size(tree)
    text = compile(str(size), "size", "eval")
    for point, expected in defined_values([tree], POINTS):
        assert evaluate(size, point) == expected
        assert eval(text, {"broadcast": plain_broadcast}, point) == expected


@seeded
@given(trees(6))
def test_operator_and_operands_describe_the_size(tree):
    size = as_size(tree)
    for point, expected in defined_values([tree], POINTS[::17]):
        assert value_by_structure(size, point) == expected


@seeded
@given(trees(5), trees(3))
def test_substitution_is_composition(outer, inner):
    size, replacement = as_size(outer), as_size(inner)
    for point, value in defined_values([inner], POINTS[::11]):
        expected = plain_value(outer, point | {"a": value})
        if value >= 0 and expected is not None:
            assert evaluate(substitute(size, {"a": replacement}), point) == expected


def after_windows(size, *windows):
    for kernel, padding in windows:
        size = (size + 2 * padding - kernel) // 2 + 1
    return size


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (after_windows(height, (7, 3), (3, 1), (3, 1), (1, 0), (3, 1)), "(height + 31) // 32"),
        ((height - 1) // 32 + 1, "(height + 31) // 32"),
        (ceil_div(height, 32), "(height + 31) // 32"),
        (after_windows(height, (3, 0), (3, 0)), "(height - 3) // 4"),
        (height // 2 - 1, "height // 2 - 1"),
        (seq * batch, "batch * seq"),
        (seq * 4608 * seq, "4608 * seq**2"),
        (5 - n, "5 - n"),
        (-(n // 2), "-(n // 2)"),
        (batch * (n // 2) ** 2, "batch * (n // 2)**2"),
        (6 * n // 4, "(3 * n) // 2"),
        (batch * n // (batch * m), "n // m"),
        (n // m // 2, "n // (2 * m)"),
        (n % 4, "n % 4"),
        (2 * n % 8, "2 * (n % 4)"),
        (n % m, "n % m"),
        ((n + 1) // 4 % 3, "((n + 1) // 4) % 3"),
        ((7 - height % 7) % 7, "(-height) % 7"),
        (height + (7 - height % 7) % 7, "7 * ((height + 6) // 7)"),
        (minimum(512, seq), "min(seq, 512)"),
        (minimum(seq + 1, minimum(seq, 600), 512, 2 * seq), "min(seq, 512)"),
        (maximum(maximum(n - 1, 0) - 1, 0), "max(n - 2, 0)"),
        (maximum(n // 2, n, 0), "n"),
        (broadcast(n, broadcast(m, n)), "broadcast(m, n)"),
        (broadcast(2 * n, m), "2 * n"),
        (trunc_div(n, 2), "n // 2"),
        (trunc_div(-n, 2), "-(n // 2)"),
        (Dim("past + 1"), "past + 1"),
        (2 * Dim("past + 1") + Dim("a.b"), '"a.b" + 2 * "past + 1"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sizes_read_as_a_person_would_write_them(size, text):
    assert str(size) == repr(size) == text


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (n - n, 0),
        (batch * seq * 384 // (batch * seq), 384),
        (batch * (past + seq) * 64 // (batch * (past + seq)), 64),
        ((n**2 - 1) // (n + 1) - n, -1),
        (n // 7 * 7 + n % 7 - n, 0),
        (n // m * m + n % m - n, 0),
        ((height + (7 - height % 7) % 7) % 7, 0),
        (n % 7 // 7, 0),
        (minimum(n, 0), 0),
        (minimum(1, maximum(0, n + 2 - n // 2)), 1),
        (broadcast(n, 5), 5),
        (broadcast(0, 1), 0),
        (trunc_div(-7, 2), -3),
        (n**0, 1),
        (product([]), 1),
        (product([n, 0]), 0),
        ((n * m).substitute({"n": np.int64(2), "m": 3}), 6),
    ],
)
def test_a_constant_result_is_a_plain_int(size, expected):
    assert type(size) is int
    assert size == expected


def test_numpy_integers_and_object_arrays_are_operands():
    assert np.int64(2) * n + np.uint8(1) == 2 * n + 1
    assert np.int32(7) // n == 7 // n
    sizes = np.array([n, 3], dtype=object)
    assert list(sizes * np.array([2, 5]) - 1) == [2 * n - 1, 14]
    assert list(m * sizes) == [m * n, 3 * m]
    assert (n**3).evaluate({"n": np.int32(2**20)}) == 2**60


@pytest.mark.parametrize(
    "guess", [bool, int, float, range, lambda d: d < 1, lambda d: d >= m, lambda d: d * 0.5]
)
def test_nobody_can_guess(guess):
    with pytest.raises(TypeError):
        guess(n)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: n // 0, "divided by zero"),
        (lambda: n % 0, "divided by zero"),
        (lambda: ceil_div(1, 0), "divided by zero"),
        (lambda: (n // m).evaluate({"n": 1, "m": 0}), "divided by zero"),
        (lambda: (n + m).evaluate({"n": 1}), 'no value for the size "m"'),
        (lambda: broadcast(n, m).evaluate({"n": 2, "m": 3}), "2 and 3 do not broadcast"),
        (lambda: broadcast(0, 3), "0 and 3 do not broadcast"),
        (lambda: n**-1, "negative power"),
        (lambda: Dim(""), "non-empty string"),
    ],
)
def test_mistakes_are_errors(mistake, message):
    with pytest.raises(Error, match=message):
        mistake()


def test_inspection():
    size = batch * (seq % 4) + 1
    assert (size.name, seq.name) == (None, "seq")
    assert symbols_of(size) == {"batch", "seq"}
    assert symbols_of(3) == set()
    assert (size.operator, size.operands) == ("add", (batch * (seq % 4), 1))
    assert ((seq % 4).operator, (seq % 4).operands) == ("mod", (seq, 4))
    assert (seq.operator, seq.operands) == ("symbol", ())
    assert (n - m).substitute({"n": m, "m": n}) == m - n
    assert [is_static(shape) for shape in [(), (2, 3), (2, n), None]] == [True, True, False, False]


@pytest.mark.parametrize(
    ("step", "limit"),
    [
        (lambda size, i: size * n, "degree"),
        (lambda size, i: size * 1000, "bits"),
        (lambda size, i: size * (Dim(f"s{i}") + 1), "terms"),
        (lambda size, i: (3 * size + 1) // 2, "depth"),
        (lambda size, i: size // m + size // seq, "length"),
    ],
)
def test_growth_is_bounded(step, limit):
    size = n
    with pytest.raises(SizeOverflow, match=limit):
        for i in range(40):
            size = step(size, i)


def test_huge_results_are_refused_before_they_are_computed():
    wide = sum(Dim(f"s{i}") * n for i in range(300))
    assert wide.evaluate(dict.fromkeys(wide.symbols, 2)) == 1200
    for too_much in (lambda: wide * wide, lambda: n ** (10**12)):
        with pytest.raises(SizeOverflow):
            too_much()


def test_copies_and_threads_make_the_same_size():
    def build(_):
        return [minimum(Dim(f"t{i}") // 3, n) * m for i in range(50)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(4))
    for other in [*others, copy.deepcopy(first), pickle.loads(pickle.dumps(first))]:
        assert other == first
        assert set(other) == set(first)


@pytest.mark.slow
def test_another_process_agrees_on_form_and_text():
    size = minimum(n, m, seq) + broadcast(past, batch) * height + seq // 2
    program = (
        "import pickle, sys; from irfront.symbolic.dims import Dim;"
        "size = pickle.load(sys.stdin.buffer); print(size + Dim('n') - Dim('seq') // 2)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps(size),
        env=os.environ | {"PYTHONHASHSEED": "7"},
    )
    assert printed.decode().strip() == str(size + n - seq // 2)
