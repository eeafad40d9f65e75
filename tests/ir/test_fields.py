import numpy as np
import pytest

import irfront
from irfront import ops


@pytest.mark.parametrize("count", [2, 200])
def test_long_lists_are_converted_as_short_ones_are(count):
    floats = ops.Scaler(scale=[0.1, 1e300] * count, offset=[1, 0.5] * count)
    assert floats.scale == (float(np.float32(0.1)), np.inf) * count
    assert set(map(type, floats.offset)) == {float}
    assert set(map(type, ops.ZipMap(classlabels_int64s=[1, True] * count).classlabels_int64s)) == {
        int
    }
    with pytest.raises(irfront.ModelError, match="must be an integer"):
        ops.ZipMap(classlabels_int64s=[1] * count + [0.5])
    with pytest.raises(irfront.ModelError, match="must be one of"):
        ops.TreeEnsembleRegressor(nodes_modes=["LEAF"] * count + ["TWIG"])
