import numpy as np
import pytest

from tests.support import check_node, normal


@pytest.mark.parametrize("attributes", [{}, {"axis": -2}])
def test_dft_17_runs_along_axis_1_by_default(attributes):
    check_node("DFT", normal(2, 3, 4, 2), opset=17, atol=1e-5, **attributes)


def test_hamming_window_17_has_its_own_coefficients():
    check_node("HammingWindow", np.int64(8), opset=17)
