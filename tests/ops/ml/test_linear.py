from statistics import NormalDist

import numpy as np
import pytest

import irfront
from tests.ops.ml.checks import (
    FEATURE_DTYPES,
    LABELS,
    TRANSFORMS,
    check,
    floats,
    labelled,
    refuses,
)
from tests.support import ints, normal


def weights(rows):
    return {"coefficients": normal(rows * 3).tolist(), "intercepts": normal(rows).tolist()}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(("classes", "rows"), [(2, 1), (2, 2), (4, 4)])
def test_classifier(transform, labels, classes, rows):
    attributes = labelled(labels[:classes]) | weights(rows) | {"post_transform": transform}
    check("LinearClassifier", normal(20, 3), outputs=2, lowers=True, **attributes)


@pytest.mark.parametrize("dtype", FEATURE_DTYPES)
@pytest.mark.parametrize("shape", [(3,), (5, 3), (0, 3)])
def test_classifier_inputs(dtype, shape):
    x = (3 * normal(*shape)).astype(dtype)
    check("LinearClassifier", x, outputs=2, lowers=True, classlabels_ints=[4, 2], **weights(2))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 4])
def test_regressor(transform, targets):
    attributes = weights(targets) | {"targets": targets, "post_transform": transform}
    check("LinearRegressor", normal(5, 3), lowers=True, **attributes)


def test_softmax_zero_leaves_zeros_out():
    attributes = {"coefficients": [1.0, 0.0, -2.0], "post_transform": "SOFTMAX_ZERO"}
    check("LinearRegressor", floats([1], [-2]), targets=3, lowers=True, **attributes)


def test_probit_is_exact_and_has_no_formula():
    chances = [0.01, 0.25, 0.5, 0.9]
    x, expected = floats(chances).T, floats([NormalDist().inv_cdf(p) for p in chances]).T
    attributes = {"coefficients": [1.0], "post_transform": "PROBIT"}
    check("LinearRegressor", x, rtol=2e-3, **attributes)
    graph = check("LinearRegressor", x, expected=[expected], **attributes)
    with pytest.raises(irfront.LoweringError, match="PROBIT"):
        irfront.lower(graph, keep=irfront.CORE)
    expected = [ints(1, 1, 1, 1), np.hstack([-expected, expected])]
    attributes |= {"intercepts": [0.0], "classlabels_ints": [0, 1]}
    check("LinearClassifier", x, outputs=2, expected=expected, **attributes)


def test_refusals():
    x = normal(2, 3)
    refuses("must have 6 feature", "LinearRegressor", x, coefficients=[1.0] * 6)
    refuses("do not make 0 equal row", "LinearRegressor", x, targets=0, **weights(1))
    refuses("exactly one of", "LinearClassifier", x, **weights(2))
    refuses("0 or 3 entries", "LinearClassifier", x, classlabels_ints=[1, 2, 3], **weights(2))
