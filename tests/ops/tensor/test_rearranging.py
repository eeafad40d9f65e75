import numpy as np
import pytest

import irfront
from tests.ops.plumbing import check_sizes, counting
from tests.support import check_node, ints, node_model, run_ort


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_move_there_and_back(mode):
    x = counting(2, 12, 3, 5)
    check_node("DepthToSpace", x, blocksize=2, mode=mode)
    (spread,) = run_ort(*node_model("DepthToSpace", x, blocksize=2, mode=mode))
    check_node("SpaceToDepth", spread, blocksize=2, mode=mode, opset=28, expected=[x])


def test_blocks_must_tile_the_image():
    body, requirements = "y = SpaceToDepth<blocksize=2>(x)", ["h % 2 == 0"]
    check_sizes("float[1, 3, h, 4] x", body, shape="1, 12, h // 2, 2", requirements=requirements)


@pytest.mark.parametrize("k", [-(2**63), -1, 0, 2, 2**63 - 1])
@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, bool])
def test_trilu_clears_even_nan(k, upper, dtype):
    x = counting(2, 3, 4)
    x[:, 0, 3] = x[:, 2, 0] = np.nan
    x = x.astype(dtype)
    expected = (np.triu if upper else np.tril)(x, min(max(k, -9), 9))
    check_node("Trilu", x, np.int64(k), upper=upper, fed=2, expected=[expected])


@pytest.mark.parametrize("batch_axis", [0, 1])
def test_reverse_sequence(batch_axis):
    axes = {"batch_axis": batch_axis, "time_axis": 1 - batch_axis}
    check_node("ReverseSequence", counting(4, 4, 2), ints(0, 4, 1, 3), fed=2, **axes)


@pytest.mark.parametrize(
    ("op_type", "operands", "options", "message"),
    [
        ("DepthToSpace", [], {"blocksize": 0}, "blocksize must be"),
        ("DepthToSpace", [], {"blocksize": 2}, "do not fill"),
        ("SpaceToDepth", [], {"blocksize": 2}, "does not split"),
        ("ReverseSequence", [ints(1, 3)], {}, "from 0 to 2"),
        ("ReverseSequence", [ints(1, 1)], {"time_axis": 1}, "must differ"),
    ],
)
def test_bad_input(op_type, operands, options, message):
    with pytest.raises(irfront.Error, match=message):
        check_node(op_type, counting(2, 2, 3, 4), *operands, expected=[], **options)
