import numpy as np
import pytest

import irfront
from tests.support import check_node, ints, node_model, normal, run

NLL = "NegativeLogLikelihoodLoss"


@pytest.mark.parametrize(("name", "outputs"), [(NLL, 1), ("SoftmaxCrossEntropyLoss", 2)])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("weights", [None, np.float32([0.5, 2, 3])])
def test_ignored_targets(name, outputs, reduction, weights):
    target = ints(2, -100, 0, 1, 2, -100, 1, 1).reshape(2, 4)
    inputs = [normal(2, 3, 4), target, *([] if weights is None else [weights])]
    options = {"reduction": reduction, "ignore_index": -100, "outputs": outputs}
    check_node(name, *inputs, fed=3, opset=13, **options)


def test_what_is_ignored_may_be_infinite():
    x = np.float32([[-np.inf, 0], [-1, -3]])
    check_node(NLL, x, np.int32([0, 1]), ignore_index=0, expected=[np.float32(3)])


def test_the_mean_of_nothing():
    check_node(NLL, normal(2, 3), ints(1, 1), ignore_index=1, expected=[np.float32(np.nan)])
    check_node(NLL, normal(0, 3), ints(), reduction="sum", expected=[np.float32(0)])


@pytest.mark.parametrize(
    ("target", "message"),
    [(ints(0, 3), "target 3 is out of"), (ints(0, -1), "target -1 is out of"), (ints(0), "shape")],
)
def test_bad_targets(target, message):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model(NLL, normal(2, 3), target, fed=2))
