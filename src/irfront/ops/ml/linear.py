"""Linear models."""

import math
from functools import cached_property

import numpy as np
from attrs import frozen

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.ml.bases import (
    NEGLIGIBLE,
    MLOp,
    PostTransform,
    as_rows,
    as_table,
    for_both_classes,
    one_of,
    require_features,
    require_length,
    row_length,
    transformed,
)

__all__ = ["LinearClassifier", "LinearRegressor"]


@frozen(kw_only=True)
class LinearClassifier(MLOp):
    """The best class and the scores of all, from one row of coefficients for each class.

    Two classes may share one score `s`. Then, as in ONNX Runtime, the second wins if `s` is
    positive, the scores are `1 - s` and `s` (LOGISTIC: of `-s` and `s`), and the softmaxes do not
    apply. `multi_class` has no effect. PROBIT is exact, where ONNX Runtime approximates it.
    """

    coefficients: tuple[float, ...]
    intercepts: tuple[float, ...] = ()
    classlabels_ints: tuple[int, ...] = ()
    classlabels_strings: tuple[str, ...] = ()
    multi_class: int = 0
    post_transform: PostTransform = "NONE"

    @cached_property
    def _labels(self) -> ir.Array:
        return one_of(self, "classlabels_ints", "classlabels_strings")

    @cached_property
    def _weights(self) -> ir.Array:
        classes = len(self._labels)
        require_length("intercepts", self.intercepts, 0, classes, 1 if classes == 2 else classes)
        return _weights(self.coefficients, len(self.intercepts) or classes)

    def infer(self, x: ir.Value) -> tuple[ir.TensorType, ir.TensorType]:
        rows, labels = require_features(x, len(self._weights)), self._labels
        return ir.TensorType(labels.dtype, (rows,)), ir.TensorType(ir.FLOAT32, (rows, len(labels)))

    def compute(self, x: ir.Array) -> tuple[ir.Array, ir.Array]:
        scores = _scores(x, self._weights, self.intercepts)
        if scores.shape[1] == len(self._labels):
            return self._labels[scores.argmax(axis=1)], transformed(scores, self.post_transform)
        score = scores[:, 0]
        both = for_both_classes(score, self.post_transform, is_margin=False)
        return self._labels.take(score > 0), both

    def formula(self, x: ir.Term, *, outputs: int) -> list[ir.Term]:
        names = self.classlabels_strings or self.classlabels_ints
        labels = x.constant(names, ir.STRING if self.classlabels_strings else ir.INT64)
        rows = len(self.intercepts) or len(names)
        scores = _affine(x, self.coefficients, self.intercepts, rows)
        transform = self.post_transform
        if rows == len(names):
            winners = scores.apply(ops.ArgMax(axis=1, keepdims=False))
        else:
            winners = (scores > 0).squeeze(1).cast(ir.INT64)
            scores = ir.concat([-scores if transform == "LOGISTIC" else 1 - scores, scores], axis=1)
            transform = "NONE" if transform.startswith("SOFTMAX") else transform
        return [labels.gather(winners), _transformed(scores, transform)][:outputs]


@frozen(kw_only=True)
class LinearRegressor(MLOp):
    """An affine function of the features, from one row of coefficients for each target.

    As in ONNX Runtime, PROBIT is the only `post_transform` that applies to a single target.
    """

    coefficients: tuple[float, ...] = ()
    intercepts: tuple[float, ...] = ()
    targets: int = 1
    post_transform: PostTransform = "NONE"

    @cached_property
    def _weights(self) -> ir.Array:
        return _weights(self.coefficients, self.targets)

    def infer(self, x: ir.Value) -> ir.TensorType:
        rows = require_features(x, len(self._weights))
        require_length("intercepts", self.intercepts, 0, self.targets)
        return ir.TensorType(ir.FLOAT32, (rows, self.targets))

    def compute(self, x: ir.Array) -> ir.Array:
        return transformed(_scores(x, self._weights, self.intercepts), self.post_transform)

    def formula(self, x: ir.Term) -> ir.Term:
        scores = _affine(x, self.coefficients, self.intercepts, self.targets)
        return _transformed(scores, self.post_transform)


def _weights(coefficients: tuple[float, ...], outputs: int) -> ir.Array:
    """A matrix with a row for each feature."""
    features = row_length("coefficients", coefficients, outputs)
    return np.array(coefficients, ir.FLOAT32).reshape(outputs, features).T


def _scores(x: ir.Array, weights: ir.Array, intercepts: tuple[float, ...]) -> ir.Array:
    scores: ir.Array = as_table(x).astype(ir.FLOAT32, copy=False) @ weights
    scores += np.array(intercepts or 0, ir.FLOAT32)
    return scores


def _affine(
    x: ir.Term, coefficients: tuple[float, ...], intercepts: tuple[float, ...], outputs: int
) -> ir.Term:
    scores = as_rows(x).cast(ir.FLOAT32) @ np.reshape(coefficients, (outputs, -1)).T
    return scores + np.array(intercepts) if intercepts else scores


def _transformed(scores: ir.Term, transform: PostTransform) -> ir.Term:
    if transform == "PROBIT":
        raise NotApplicable("no operator inverts the error function, as PROBIT does")
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return scores.apply(ops.Sigmoid())
    if transform == "SOFTMAX_ZERO":
        scores = (abs(scores) <= NEGLIGIBLE).where(-math.inf, scores)
    return scores.apply(ops.Softmax(axis=1))
