import numpy as np
import pytest

import irfront
from tests.ops.plumbing import check_sizes, counting, load, needs
from tests.support import check_node, ints


@pytest.mark.parametrize("indices", [np.int64(-1), ints(), np.int32([[2, -3], [0, 0]])])
@pytest.mark.parametrize("axis", [0, -1])
def test_gather(indices, axis):
    check_node("Gather", counting(3, 2, 4), indices, axis=axis)


def test_gather_of_one_string():
    check_node("Gather", np.array(["a", "b"], object), np.int64(1))


def test_constant_indices_need_an_axis_that_long():
    check_sizes("float[n] x", "y = Gather(x, i)", shape="2", requirements=["n >= 3"], i=[0, -3])


@pytest.mark.parametrize(
    ("bounds", "shape", "requirements"),
    [("zero, n", "1, n, 2", ["n <= 4"]), ("past, total", "1, n, 2", ["n + past <= 4"])],
)
def test_counted_positions_must_fit_their_table(bounds, shape, requirements):
    body = f"""n = Size(x)  past = Size(cache)  total = Add(n, past)  first = Gather(x, zero)
        r = Range({bounds}, one)  p = Unsqueeze(r, axes)  y = Gather(table, p)"""
    constants = {"zero": 0, "one": 1, "axes": [0], "table": counting(4, 2)}
    inputs = "float[n] x, float[past] cache"
    check_sizes(inputs, body, shape=shape, requirements=["n >= 1", *requirements], **constants)


def test_a_range_with_gaps_may_end_past_its_table():
    body = "n = Size(x)  r = Range(zero, n, two)  y = Gather(table, r)"
    assert needs(load("float[n] x", body, zero=0, two=2, table=counting(3))) == []


def test_gather_elements_with_fewer_indices_than_rows():
    check_node(
        "GatherElements", counting(3, 4, 2), ints(-1, 0, 2, 1).reshape(2, 2, 1), axis=1, fed=2
    )


@pytest.mark.parametrize(("batch_dims", "depth"), [(0, 1), (0, 3), (1, 2), (2, 1), (2, 2)])
@pytest.mark.parametrize("fed", [1, 2])
def test_gather_nd(batch_dims, depth, fed):
    indices = np.random.default_rng(0).integers(-2, 2, (2, 3, 2, depth))
    check_node("GatherND", counting(2, 3, 4, 5), indices, batch_dims=batch_dims, fed=fed)


@pytest.mark.parametrize("fed", [1, 2])
def test_gather_nd_without_indices(fed):
    x = counting(2, 3)
    check_node("GatherND", x, ints().reshape(0, 1), fed=fed, expected=[x[:0]])
    check_node("GatherND", x, ints().reshape(2, 0), fed=fed, expected=[np.stack([x, x])])


@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND"])
@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("fed", [1, 2])
def test_an_index_out_of_range(op_type, index, fed):
    with pytest.raises(irfront.Error, match=f"the index {index} is out of range"):
        check_node(op_type, counting(3), ints(index), fed=fed, expected=[])
