import ml_dtypes
import numpy as np
import pytest

import irfront
from tests.support import assert_same, check_node, node_model, normal, run

N = 40_000
X = normal(20, 30)
TRUE = np.array(True)


def draw(name, *inputs, **options):
    return run(*node_model(name, *inputs, **options))[0]


def assert_frequencies(observed, probabilities):
    """Within five standard errors, and so exact for certain and impossible events."""
    assert np.all(
        abs(observed - probabilities) <= 5 * np.sqrt(probabilities * (1 - probabilities) / N)
    )


def test_uniform():
    y = draw("RandomUniform", shape=[N], low=-1.0, high=3.0)
    assert_frequencies(np.histogram(y, [-9, -1, 0, 2, 3, 9])[0] / N, np.array([0, 1, 2, 1, 0]) / 4)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_rounding_never_reaches_the_upper_bound(dtype):
    assert 0.99 < draw("RandomUniformLike", np.zeros(N, dtype)).max() < 1


def test_normal():
    y = draw("RandomNormalLike", np.zeros(N, "i4"), dtype=11, mean=5.0, scale=2.0)
    assert_frequencies(np.mean(y[:, None] < [3, 5, 9], 0), np.array([0.1587, 0.5, 0.9772]))


def test_bernoulli():
    p = np.float32([0, 0.1, 0.7, 1])
    y = draw("Bernoulli", np.tile(p, (N, 1)), dtype=9)
    assert_frequencies(y.mean(0), p)


def test_multinomial():
    p = np.array([[0, 0.2, 0.8, 0], [0.25, 0, 0.25, 0.5]])
    with np.errstate(divide="ignore"):
        y = draw("Multinomial", np.log(p) + 1000, sample_size=N)
    assert_frequencies(np.array([np.bincount(row, minlength=4) for row in y]) / N, p)


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("RandomUniform", [], {"shape": [3, 4], "low": 2.0, "high": 5.0, "dtype": 10}),
        ("RandomNormal", [], {"shape": [3, 4], "mean": 2.0, "scale": 5.0, "seed": 1.5}),
        ("Bernoulli", [abs(X) / 3], {}),
        ("Bernoulli", [np.float16(0.5)], {"seed": 3.0, "dtype": 6}),
        ("Multinomial", [X], {"sample_size": 7, "dtype": 7}),
        ("Multinomial", [X[:0]], {}),
        ("Dropout", [X, None, TRUE], {"outputs": 2}),
        ("Dropout", [X, np.float32(0.2), TRUE], {"outputs": 2, "fed": 3, "seed": 2**24 + 1}),
        ("Dropout", [X], {"outputs": 2, "opset": 6, "ratio": 0.3}),
    ],
)
def test_lowering_draws_the_same_numbers(name, inputs, options):
    check_node(name, *inputs, expected=run(*node_model(name, *inputs, **options)), **options)


def test_a_static_shape_can_become_an_attribute():
    proto, feeds = node_model("RandomNormalLike", X, scale=2.0)
    lowered = irfront.lower(irfront.load(proto), keep=["RandomNormal"])
    assert_same(run(lowered, feeds), run(proto, feeds))
    proto, _ = node_model("RandomNormalLike", X, symbolic=True)
    with pytest.raises(irfront.Error, match="pin the sizes"):
        irfront.lower(irfront.load(proto), keep=["RandomNormal"])


def test_old_dropout_trains_unless_told_otherwise():
    y, mask = run(*node_model("Dropout", np.ones(N, "f4"), opset=6, ratio=0.75, outputs=2))
    assert_same(y, mask * 4)
    assert_frequencies(mask.mean(), 0.25)


@pytest.mark.parametrize(
    ("inputs", "options", "mask"),
    [
        ([], {"opset": 6, "is_test": 1}, "f4"),
        ([], {"opset": 7, "ratio": 0.3}, "f4"),
        ([], {"opset": 10, "ratio": 0.3}, "?"),
        ([np.float32(1), ~TRUE], {}, "?"),
        ([np.float32(1), ~TRUE], {"fed": 3}, "?"),
    ],
)
def test_dropout_outside_training(inputs, options, mask):
    check_node("Dropout", X, *inputs, outputs=2, expected=[X, np.ones(X.shape, mask)], **options)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("RandomUniform", [], {"shape": [-1]}, "integer >= 0"),
        ("RandomNormal", [], {"shape": [2**40, 2**40]}, "past the limit"),
        ("RandomUniformLike", [np.int32([1])], {}, "cannot draw i32"),
        ("Multinomial", [X], {"sample_size": -1}, "must not be negative"),
        ("Multinomial", [X - np.inf], {}, "must be finite"),
        ("Dropout", [X, np.float32(1), TRUE], {}, "below 1"),
    ],
)
def test_bad_nodes(name, inputs, options, message):
    with pytest.raises(irfront.Error, match=message):
        draw(name, *inputs, **options)
