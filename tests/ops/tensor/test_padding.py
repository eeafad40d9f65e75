import numpy as np
import pytest

import irfront
from tests.ops.plumbing import check_sizes, counting, load, shape_text
from tests.support import assert_same, check_node, ints, node_model, run, run_ort

MODES = ["constant", "reflect", "edge", "wrap"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("pads", [(1, 2, 2, 0), (0, -1, 1, 2), (-1, 1, -1, -2)])
def test_modes_with_cuts(mode, pads):
    check_node("Pad", counting(3, 5), ints(*pads), mode=mode)


@pytest.mark.parametrize("mode", MODES)
def test_pads_longer_than_the_axis(mode):
    x = counting(1, 3)
    check_node("Pad", x, ints(2, 7, 0, 5), mode=mode, expected=[np.pad(x, [(2, 0), (7, 5)], mode)])


def test_a_cut_may_reach_into_the_other_side_s_padding():
    check_node("Pad", counting(4), ints(-5, 4), np.float32(7))


def test_operands_at_run_time():
    check_node("Pad", counting(2, 3, 2), ints(1, 0, 0, 2), np.float32([7]), ints(-1, 0), fed=4)
    graph = load("float[n, 3] x, int64[2] pads", "y = Pad(x, pads, , axes)", axes=[1])
    assert shape_text(graph) == "n, size"


@pytest.mark.parametrize("mode", MODES[1:])
def test_amounts_at_run_time_lower_to_gathers(mode):
    proto, feeds = node_model("Pad", counting(3, 5), ints(1, -1, -1, 2), fed=2, mode=mode)
    lowered = irfront.lower(irfront.load(proto), irfront.CORE - {irfront.ops.Pad})
    assert_same(run(lowered, feeds), run_ort(proto, feeds))


def test_strings_are_padded_with_empty_ones():
    expected = np.array(["", "a", ""], object)
    check_node("Pad", np.array(["a"], object), ints(1, 1), expected=[expected])


def test_padding_to_a_multiple():
    body = """n = Shape(x)  minus = Neg(n)  extra = Mod(minus, four)
        pads = Concat<axis=0>(zero, extra)  y = Pad(x, pads)"""
    check_sizes("float[n] x", body, shape="4 * ((n + 3) // 4)", four=[4], zero=[0])


@pytest.mark.parametrize(
    ("pads", "mode", "message"),
    [
        ([1, 1], "constant", "must hold 4 amounts"),
        ([-3, 0, 0, 0], "constant", "cut off more"),
        ([-2, 0, 1, 0], "edge", "empty axis"),
        ([2**62, 0, 0, 0], "constant", "too large"),
    ],
)
@pytest.mark.parametrize("fed", [1, 2])
def test_bad_pads(pads, mode, message, fed):
    with pytest.raises(irfront.Error, match=message):
        check_node("Pad", counting(2, 3), pads, mode=mode, fed=fed, expected=[])


@pytest.mark.parametrize("fed", [1, 2])
def test_center_crop_pad_with_odd_differences(fed):
    x = counting(5, 2, 2)
    expected = np.pad(x[1:3], [(0, 0), (0, 0), (1, 2)])
    check_node("CenterCropPad", x, np.int32([5, 2]), axes=[-1, 0], fed=fed, expected=[expected])
