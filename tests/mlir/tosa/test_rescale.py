"""Any Requantize is exact, also one that RESCALE does not allow."""

from fractions import Fraction

import numpy as np
import pytest

import irfront
from irfront import ops
from tests.mlir.tosa.tools import check_exact, operations, refusals


def requantize(x, x_zero, multiplier, shift, y_zero, rounding):
    b = irfront.Builder()
    constants = [b.constant(np.asarray(n, np.int32)) for n in (x_zero, multiplier, shift)]
    codes = b.input("x", irfront.TensorType(x.dtype, x.shape))
    op = ops.accelerator.Requantize(rounding=rounding)
    return b.finish([b.emit(op, codes, *constants, b.constant(y_zero))])


def random_case(rng):
    source, target = (rng.choice(["int8", "uint8", "int16", "uint16", "int32"]) for _ in "xy")
    limits, shape = np.iinfo(source), [(), (3, 1, 1), (3, 1, 40)][rng.integers(3)]
    x = rng.integers(limits.min, limits.max, (3, 4, 40), source, endpoint=True)
    x >>= rng.integers(0, limits.bits, x.shape, source)
    x[:, 0], x[:, 1, ::2], x[:, 1, 1::2] = x[:, 0] << 3, limits.min, limits.max
    multiplier = rng.integers(0, 2**31, shape) >> rng.choice([0, 0, 12, 29], shape)
    multiplier = multiplier << rng.integers(0, 31) & 2**31 - 1  # Trailing zeros make ties.
    shift = np.clip(rng.integers(0, 40) + rng.integers(-6, 7, shape), 0, 62)
    x_zero = 0
    if source != "int32":
        x_zero = rng.integers(limits.min, limits.max, shape if rng.random() < 0.3 else ())
        multiplier *= rng.choice([1, 1, 1, -1], shape)
    y_zero = np.array(0 if target == "int32" else rng.integers(0, 100), target)
    rounding = rng.choice(["half_up", "half_even"]).item()
    return requantize(x, x_zero, multiplier, shift, y_zero, rounding), {"x": x}


@pytest.mark.slow
def test_any_multiplier_shift_and_rounding():
    rng = np.random.default_rng(0)
    check_exact({f"case {k}": random_case(rng) for k in range(150)})


@pytest.mark.slow
def test_ties_go_to_even():
    x = np.arange(-128, 128, dtype=np.int8)
    graph = requantize(x, 3, 2**30, 32, np.int8(-7), "half_even")
    compiled, feeds = check_exact({"quarter": (graph, {"x": x})})
    assert compiled(feeds)[0].tolist() == [round(Fraction(n - 3, 4)) - 7 for n in x.tolist()]


def test_rounding_to_even_costs_nothing_where_there_can_be_no_tie():
    x = np.zeros(4, np.int8)
    assert operations(requantize(x, 3, 2**30 + 1, 32, np.int8(0), "half_even")) == ["rescale"]
    assert operations(requantize(x, 3, 2**30, 32, np.int8(0), "half_up")) == ["rescale"]
    assert "select" in operations(requantize(x, 3, 2**30, 32, np.int8(0), "half_even"))


def test_an_input_beyond_the_range_of_rescale_is_not_given_to_it():
    graph = requantize(np.zeros(4, np.int32), 0, 2**30, 20, np.int8(0), "half_up")
    assert "rescale" not in operations(graph)


def test_a_difference_that_may_overflow_is_refused():
    (reason,) = refusals(requantize(np.zeros(4, np.int32), 1, 2**30, 40, np.int8(0), "half_up"))
    assert "may not fit in int32" in reason
