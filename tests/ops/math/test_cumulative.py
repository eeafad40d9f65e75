import numpy as np
import pytest

import irfront
from tests.support import assert_same, check_node, node_model, normal, op_types, run

MODES = [(0, 0), (0, 1), (1, 0), (1, 1)]


def by_prefixes(reduce, x, exclusive, reverse):
    """Along axis 1, each total from scratch."""
    y = np.empty_like(x)
    for k in range(x.shape[1]):
        y[:, k] = reduce(x[:, k + exclusive :] if reverse else x[:, : k + 1 - exclusive], axis=1)
    return y


@pytest.mark.parametrize(("exclusive", "reverse"), MODES)
@pytest.mark.parametrize("shape", [(2, 4, 3), (1, 40), (2, 0, 3), (0, 3)])
@pytest.mark.parametrize("fed", [1, 2])
def test_products(exclusive, reverse, shape, fed):
    x = normal(*shape)
    expected = [by_prefixes(np.prod, x, exclusive, reverse)]
    modes = {"exclusive": exclusive, "reverse": reverse}
    check_node("CumProd", x, np.int32(1 - x.ndim), fed=fed, opset=26, expected=expected, **modes)


@pytest.mark.parametrize(("exclusive", "reverse"), MODES)
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_sums_also_on_targets_without_them(exclusive, reverse, dtype):
    x, modes = (normal(2, 5, 3) * 9).astype(dtype), {"exclusive": exclusive, "reverse": reverse}
    graph = check_node("CumSum", x, np.int64(1), **modes)
    for missing in ({"CumSum"}, {"CumSum", "Loop"}):
        lowered = irfront.lower(graph, keep={cls.__name__ for cls in irfront.CORE} - missing)
        assert ("Loop" in op_types(lowered)) == ("Loop" not in missing)
        expected = [by_prefixes(np.sum, x, exclusive, reverse)]
        assert_same(run(lowered, {"x0": x}), expected, atol=1e-5)


def test_a_short_axis_needs_no_loop():
    proto, _ = node_model("CumProd", normal(5), np.int64(0), opset=26)
    assert "Loop" not in op_types(irfront.lower(irfront.load(proto), keep=irfront.CORE))


def test_a_zero_is_not_lost_to_a_later_overflow():
    x = np.float32([0, 1e30, 1e30, 1e30])
    check_node("CumProd", x, np.int64(0), opset=26, expected=[np.zeros(4, "f4")])


def test_half_precision_accumulates_in_float32():
    expected = [np.arange(1, 4097).astype("f2")]
    check_node("CumSum", np.ones(4096, "f2"), np.int64(0), expected=expected)


def test_log_cum_sum_exp_at_the_extremes():
    x = np.float32([-np.inf, -1000, -1000, 1000, np.inf, np.inf, np.nan, 0])
    y = np.float32([-np.inf, -1000, -1000 + np.log(2), 1000, np.inf, np.inf, np.nan, np.nan])
    check_node("LogCumSumExp", x, opset=29, expected=[y])


@pytest.mark.parametrize("fed", [1, 2])
def test_axis_out_of_range(fed):
    with pytest.raises(irfront.Error, match="axis 1 is out of range"):
        run(*node_model("CumSum", normal(3), np.int64(1), fed=fed))
