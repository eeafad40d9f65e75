import numpy as np
import pytest

import irfront
from tests.support import run


def graph_of_tiles():
    b, tiles = irfront.Builder(), irfront.Dim("tiles")
    x = b.input("x", irfront.TensorType("float32", (8 * tiles + 1, 2 * tiles)))
    return b.finish(b.emit(irfront.ops.Identity(), x))


@pytest.mark.parametrize("shape", [(1, 0), (17, 4)])
def test_feeds_that_fit_a_formula(shape):
    assert run(graph_of_tiles(), {"x": np.zeros(shape, np.float32)})[0].shape == shape


@pytest.mark.parametrize("shape", [(0, 0), (16, 4), (18, 4), (17, 2)])
def test_feeds_that_do_not(shape):
    with pytest.raises(irfront.RunError, match=r"8 \* tiles \+ 1"):
        run(graph_of_tiles(), {"x": np.zeros(shape, np.float32)})
