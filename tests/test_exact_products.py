import numpy as np
import pytest

from tests.exact_products import with_operands_of_one_type
from tests.support import node_model, run_ort


@pytest.mark.parametrize("weights", [np.uint8, np.int8])
@pytest.mark.parametrize("activations", [np.uint8, np.int8])
@pytest.mark.parametrize("zero_point", [0, 5])
@pytest.mark.parametrize(
    ("op_type", "shape"), [("MatMulInteger", (64, 64)), ("ConvInteger", (64, 64, 1))]
)
def test_the_largest_products_are_exact(op_type, shape, zero_point, activations, weights):
    x, w = (np.full(shape, np.iinfo(dtype).max, dtype) for dtype in (activations, weights))
    zero_points = [None, weights(zero_point)] if zero_point else []
    proto, feeds = node_model(op_type, x, w, *zero_points)
    (sums,) = run_ort(with_operands_of_one_type(proto), feeds)
    assert np.unique(sums).tolist() == [64 * int(x.max()) * (int(w.max()) - zero_point)]
