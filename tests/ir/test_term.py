"""Each operator and method of `Term`, against NumPy."""

import numpy as np
import pytest

import irfront
from irfront import Builder, TensorType, Term, ops
from tests.support import assert_same, normal, run

X = abs(normal(2, 3)) + 0.25


def term(dtype="float32"):
    b = Builder()
    return Term(b, b.input("x", TensorType(dtype, ["n", 3])))


def result_of(function):
    x = term()
    return run(x.b.finish(function(x).value), {"x": X})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (1 + x) * (x - 2) / (3 - x) + 2 / -x,
        lambda x: x % 0.5 + 2 % x + x**2 + 2**x + abs(x - 1),
        lambda x: np.ones((4, 2), "float32") @ x @ np.ones((3, 1), "float32"),
        lambda x: ((x < 0.5) | (x >= 1)) & ~(x > 2) ^ (x <= 0.4),
        lambda x: True ^ (False | (True & (x < 0.5))),
    ],
)
def test_operators(function):
    assert_same(result_of(function), [function(X)])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.exp() + x.log() + x.sqrt(), np.exp(X) + np.log(X) + np.sqrt(X)),
        (
            lambda x: x.floor() + 2 * x.ceil() + 4 * x.round(),
            X // 1 + 2 * np.ceil(X) + 4 * X.round(),
        ),
        (lambda x: x.maximum(0.4).minimum(0.7), X.clip(0.4, 0.7)),
        (lambda x: x.floor().equals(0).where(x, -1), np.where(X < 1, X, -1)),
        (lambda x: x.sum([0]) + x.mean(0), X.sum(0) + X.mean(0)),
        (lambda x: x.max([1], keepdims=True) - x.min([1], keepdims=True), np.ptp(X, 1)[:, None]),
        (lambda x: x.reduce(ops.ReduceProd, []), X),
        (lambda x: x.reshape([3 * x.shape[0]]), X.ravel()),
        (lambda x: x.unsqueeze(0).move_axis(0, 2).squeeze(2).transpose(1, 0), X.T),
        (lambda x: x.slice(1, None, None, -1).gather([0], axis=1).expand([1, 2]), X[:, [2, 2]]),
        (lambda x: x.pad([1, 0], [0, 2], 7), np.pad(X, [(1, 0), (0, 2)], constant_values=7)),
        (lambda x: x.concat(-x, axis=1), np.hstack([X, -X])),
        (lambda x: x / x.shape[0], X / 2),
        (lambda x: x.arange(x.shape[0]) + x.sizes(x.shape), np.array([2, 4])),
        (lambda x: x.cast("float16").widen(), X.astype("float16").astype("float32")),
    ],
)
def test_methods(function, expected):
    assert_same(result_of(function), [expected])


@pytest.mark.parametrize(
    ("dtype", "function", "advice"),
    [
        ("float32", lambda x: max(x, 0), "where"),
        ("float32", lambda x: 0 < x < 1, "where"),
        ("float32", lambda x: x * (x != 0), "equals"),
        ("float32", lambda x: x.unsqueeze(0).transpose(0, 1), "rank 2"),
        ("int32", lambda x: x * 0.5, "cast"),
    ],
)
def test_python_that_would_silently_mean_something_else_is_refused(dtype, function, advice):
    with pytest.raises(irfront.Error, match=advice):
        function(term(dtype))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * np.float32(0.5), "holds integers"),
        (lambda x: x * np.array([1, 0.5, 2]), "holds integers"),
        (lambda x: x + np.array([300]), "holds integers"),
        (lambda x: (x > 0).where(1.0, 0.5), "needs a term"),
        (lambda x: bool((x > 0) & (x < 9)), "neither true nor false"),
        (lambda x: bool(~(x > 0)), "neither true nor false"),
        (lambda x: x.move_axis(0, 2), "cannot move axis 0 to 2"),
        (lambda x: x.move_axis(-3, 0), "cannot move axis -3"),
    ],
)
def test_what_would_silently_mean_something_else_is_refused(function, message):
    with pytest.raises(irfront.Error, match=message):
        function(term("uint8"))
