"""Exact fractions judge the kernel, the formula and the export."""

import math
from fractions import Fraction

import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.ops.accelerator import Lookup, MulShift, Requantize
from tests.support import assert_same, run, run_ort


def graph_of(op, x, *constants):
    b = irfront.Builder()
    value = b.input("x", irfront.TensorType(x.dtype, x.shape))
    return b.finish(b.emit(op, value, *map(b.constant, constants)))


def half_up(number):
    return math.floor(number + Fraction(1, 2))


def check(graph, x, expected):
    assert_same(run(graph, {"x": x}), [expected])
    assert_same(run(irfront.lower(graph, irfront.CORE), {"x": x}), [expected])
    assert_same(run_ort(irfront.to_onnx(graph), {"x": x}), [expected])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint16, np.int32])
@pytest.mark.parametrize(
    ("offset", "rounding"),
    [(0, "half_even"), (7, "half_even"), (-(2**31), "half_even"), (7, "half_up")],
)
def test_requantize_rounds_and_saturates(dtype, offset, rounding):
    x = np.int32([*range(-7, 8), 1000, -12345, 2**31 - 1, -(2**31)])[:, None]
    multiplier = np.int32([2**30, 3, -5, 2**31 - 1, -(2**31), 1518500250, 2**31 - 1, 0])
    shift = np.int32([31, 1, 2, 0, 62, 37, 62, 9])
    limits = np.iinfo(dtype)

    def exact(x, multiplier, shift):
        nearest = round if rounding == "half_even" else half_up
        rounded = nearest(Fraction((int(x) - offset) * int(multiplier), 2 ** int(shift)))
        return min(max(rounded + 3, limits.min), limits.max)

    graph = graph_of(
        Requantize(rounding=rounding), x, np.int32(offset), multiplier, shift, dtype(3)
    )
    check(graph, x, np.vectorize(exact, [dtype])(x, multiplier, shift))


@pytest.mark.parametrize(("shift", "largest"), [(1, 2**15), (32, 2**31), (62, 2**31)])
def test_mul_shift_rounds_ties_up(shift, largest):
    x = np.int32([*range(-3, 4), 12345, largest - 1, -largest])
    expected = [[half_up(Fraction(int(a) * int(b), 2**shift)) for b in x] for a in x]
    check(graph_of(MulShift(shift=shift), x[:, None], x), x[:, None], np.int32(expected))


def test_lookup_starts_at_the_lowest_code():
    table, x = np.arange(256, dtype=np.uint8)[::-1], np.int8([[-128, -1], [0, 127]])
    check(graph_of(Lookup(table), x), x, np.uint8([[255, 128], [127, 0]]))


@pytest.mark.parametrize(
    ("op", "operands", "problem"),
    [
        (Requantize(), [*np.int32([0, 0, 1, 63]), np.int8(0)], "shift must be from 0 to 62"),
        (Requantize(), [np.float32(1), *np.int32([0, 1, 0]), np.int8(0)], "f32"),
        (MulShift(shift=0), np.int32([1, 1]), "shift must be from 1 to 62"),
        (Lookup(np.zeros(255, np.int8)), [np.int8(0)], "must have 256 entries"),
        (ops.accelerator.ChannelsLastGlobalMaxPool(), [np.zeros((2, 2))], "rank of 3 or more"),
    ],
)
def test_bad_operands(op, operands, problem):
    with pytest.raises(irfront.ModelError, match=problem):
        graph_of(op, *operands)


def test_a_lookup_table_is_an_array_that_a_file_holds_once():
    table = np.arange(256, dtype=np.uint8)[::-1]
    graph = graph_of(Lookup(table), np.int8([1, 2]))
    model = irfront.to_onnx(graph)
    assert model.SerializeToString().count(table.tobytes()) == 1
    op = irfront.load(model).nodes[0].op
    assert type(op.table) is np.ndarray and not op.table.flags.writeable
    assert op.table.tolist() == table.tolist()
    assert {op} == {Lookup(table)} != {Lookup(table[::-1])}
