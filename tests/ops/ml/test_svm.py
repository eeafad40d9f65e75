import numpy as np
import pytest

from tests.ops.ml.checks import FEATURE_DTYPES, LABELS, TRANSFORMS, check, labelled, refuses
from tests.support import normal

KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
X = normal(30, 3)


def machine(classes, *, probabilities=False, kernel="RBF", labels=LABELS[0]):
    counts, duels = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    odds = {"prob_a": (normal(duels) - 2).tolist(), "prob_b": normal(duels, seed=1).tolist()}
    return {
        **labelled(labels[:classes]),
        **(odds if probabilities else {}),
        "vectors_per_class": counts,
        "support_vectors": normal(3 * sum(counts)).tolist(),
        "coefficients": normal((classes - 1) * sum(counts), seed=2).tolist(),
        "rho": (normal(duels, seed=3) / 9).tolist(),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "outputs": 2,
    }


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("probabilities", [False, True])
class TestDuels:
    @pytest.mark.parametrize("kernel", KERNELS)
    def test_kernels(self, classes, probabilities, kernel):
        attributes = machine(classes, probabilities=probabilities, kernel=kernel)
        check("SVMClassifier", X, atol=1e-5, **attributes)

    @pytest.mark.parametrize("transform", TRANSFORMS)
    def test_transforms(self, classes, probabilities, transform):
        attributes = machine(classes, probabilities=probabilities, labels=LABELS[1])
        check("SVMClassifier", X, post_transform=transform, **attributes)


@pytest.mark.parametrize("dtype", FEATURE_DTYPES)
@pytest.mark.parametrize("x", [X, X[0], X[:0]])
def test_inputs(dtype, x):
    check("SVMClassifier", (2 * x).astype(dtype), **machine(3, probabilities=True))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("sign", [np.positive, np.abs])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_classifier_without_support_vectors(classes, sign, transform):
    attributes = {"coefficients": sign(normal(3 * classes)).tolist(), "rho": [0.1]}
    attributes |= {"kernel_params": [0.0] * 3, "post_transform": transform}
    check("SVMClassifier", X, outputs=2, **labelled(LABELS[0][:classes]), **attributes)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("vectors", [0, 3])
def test_regressor(kernel, one_class, vectors):
    attributes = {"support_vectors": normal(9).tolist()} if vectors else {}
    attributes |= {"n_supports": vectors, "coefficients": [1.0, -2.0, 0.5], "rho": [0.2]}
    attributes |= {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2.0]}
    check("SVMRegressor", X, one_class=one_class, post_transform="LOGISTIC", **attributes)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("rho must have 3", {"rho": [1.0]}),
        ("prob_b must have 3", {"prob_a": [1.0] * 3}),
        ("coefficients must have 12", {"coefficients": [1.0]}),
        ("kernel_params must have 0 or 3", {"kernel_params": [1.0]}),
        ("must not be negative", {"vectors_per_class": [7, -1, 0]}),
        ("do not make 6 equal", {"support_vectors": [1.0] * 7}),
        ("must have 2 feature", {"support_vectors": [1.0] * 12}),
    ],
)
def test_refusals(message, change):
    refuses(message, "SVMClassifier", X, **machine(3) | change)
