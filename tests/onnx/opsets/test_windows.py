import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model, normal


@pytest.mark.parametrize("p", [2.0, 1.5])
def test_lp_pools_once_took_any_p(p):
    x = normal(2, 3, 4)
    pairs = np.linalg.norm(x.reshape(2, 3, 2, 2), p, axis=3)
    check_node("LpPool", x, opset=1, p=p, kernel_shape=[2], strides=[2], expected=[pairs])
    whole = np.linalg.norm(x, p, axis=2, keepdims=True)
    check_node("GlobalLpPool", x, opset=1, p=p, expected=[whole])


@pytest.mark.parametrize("p", [np.inf, np.nan, -1.5])
def test_p_must_be_positive_and_finite(p):
    model, _ = node_model("GlobalLpPool", normal(2, 3, 4), opset=1, p=p)
    with pytest.raises(irfront.Error, match="positive and finite"):
        irfront.load(model)


def test_average_pool_never_counted_pads_before_it_could():
    x, expected = np.float32([[[2, 4]]]), [np.float32([[[2, 3, 4]]])]
    check_node("AveragePool", x, opset=1, kernel_shape=[2], pads=[1, 1], expected=expected)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_same_padding_has_not_changed(op_type, auto_pad):
    check_node(op_type, normal(1, 2, 5), normal(2, 2, 3), opset=7, strides=[2], auto_pad=auto_pad)
