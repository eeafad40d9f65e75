"""Support vector machines, in the layout of LIBSVM."""

from functools import cached_property
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.errors import Error
from irfront.ops.ml.bases import (
    MLOp,
    PostTransform,
    as_table,
    for_both_classes,
    logistic,
    one_of,
    require_features,
    require_length,
    row_length,
    transformed,
)

__all__ = ["SVMClassifier", "SVMRegressor"]

_LEAST_ODDS = 1e-7
_MAX_SWEEPS = 100
_TOLERANCE = 0.005


@frozen(kw_only=True)
class _Machine(MLOp):
    """Without support vectors, it is a linear model whose coefficients weigh the features."""

    coefficients: tuple[float, ...] = ()
    kernel_params: tuple[float, ...] = ()
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR"
    post_transform: PostTransform = "NONE"
    rho: tuple[float, ...] = ()
    support_vectors: tuple[float, ...] = ()

    @cached_property
    def _vectors(self) -> ir.Array:
        return np.array(self.support_vectors, ir.FLOAT64)

    def _feature_count(self, vectors: int, outputs: int) -> int:
        require_length("kernel_params", self.kernel_params, 0, 3)
        if not self.rho:
            raise Error("it needs rho")
        if vectors:
            return row_length("support_vectors", self.support_vectors, vectors)
        return row_length("coefficients", self.coefficients, outputs)

    def _linear_scores(self, x: ir.Array, outputs: int) -> ir.Array:
        scores: ir.Array = (
            _samples(x) @ np.reshape(self.coefficients, (outputs, -1)).T + self.rho[0]
        )
        return scores

    def _kernel(self, x: ir.Array, count: int) -> ir.Array:
        """The kernel function of each sample and each of the `count` support vectors."""
        samples, vectors = _samples(x), self._vectors.reshape(count, -1)
        gamma, offset, degree = self.kernel_params or (0.0, 0.0, 0.0)
        if self.kernel_type == "RBF":
            from scipy.spatial.distance import cdist

            return np.exp(-gamma * cdist(samples, vectors, "sqeuclidean"))
        products: ir.Array = samples @ vectors.T
        if self.kernel_type == "LINEAR":
            return products
        shifted = gamma * products + offset
        return shifted**degree if self.kernel_type == "POLY" else np.tanh(shifted)


@frozen(kw_only=True)
class SVMClassifier(_Machine):
    """The class with most one-vs-one votes, and each pair's margin or each class's probability.

    As in ONNX Runtime, the label comes from the votes even where the probabilities favor another
    class, and the one margin `s` of two classes is given as `-s` and `s` (`1 - s` and `s` in place
    of a softmax). Without support vectors, two classes and no probabilities, the second class
    wins once either score is positive (0.5 or more, if no coefficient is negative).
    """

    classlabels_ints: tuple[int, ...] = ()
    classlabels_strings: tuple[str, ...] = ()
    prob_a: tuple[float, ...] = ()
    prob_b: tuple[float, ...] = ()
    vectors_per_class: tuple[int, ...] = ()

    @cached_property
    def _labels(self) -> ir.Array:
        return one_of(self, "classlabels_ints", "classlabels_strings")

    def infer(self, x: ir.Value) -> tuple[ir.TensorType, ir.TensorType]:
        classes, vectors = len(self._labels), sum(self.vectors_per_class)
        if min(self.vectors_per_class, default=0) < 0:
            raise Error("vectors_per_class must not be negative")
        rows, columns = require_features(x, self._feature_count(vectors, classes)), classes
        if vectors:
            duels = classes * (classes - 1) // 2
            require_length("vectors_per_class", self.vectors_per_class, classes)
            require_length("coefficients", self.coefficients, (classes - 1) * vectors)
            require_length("rho", self.rho, duels)
            require_length("prob_a", self.prob_a, 0, duels)
            require_length("prob_b", self.prob_b, len(self.prob_a))
            columns = classes if self.prob_a else max(duels, 2)
        return ir.TensorType(self._labels.dtype, (rows,)), ir.TensorType(
            ir.FLOAT32, (rows, columns)
        )

    def compute(self, x: ir.Array) -> tuple[ir.Array, ir.Array]:
        decide = self._by_duels if any(self.vectors_per_class) else self._by_linear_scores
        winners, scores = decide(x, len(self._labels))
        return self._labels[winners], scores.astype(ir.FLOAT32)

    def _by_linear_scores(self, x: ir.Array, classes: int) -> tuple[ir.Array, ir.Array]:
        scores = self._linear_scores(x, classes)
        winners = scores.argmax(axis=1)
        if classes == 2 and not self.prob_a:
            best = scores.max(axis=1)
            winners[best > 0 if min(self.coefficients) < 0 else best >= 0.5] = 1
        return winners, transformed(scores, self.post_transform)

    def _by_duels(self, x: ir.Array, classes: int) -> tuple[ir.Array, ir.Array]:
        first, second = np.triu_indices(classes, 1)
        shares = self._shares(x, classes)
        margins = shares[:, first, second - 1] + shares[:, second, first] + self.rho
        votes = np.zeros((len(margins), classes), int)
        np.add.at(votes, (np.arange(len(votes))[:, None], np.where(margins > 0, first, second)), 1)
        winners, transform = votes.argmax(axis=1), self.post_transform
        if self.prob_a:
            chances = logistic(-(margins * self.prob_a + self.prob_b))
            beats = np.zeros((len(votes), classes, classes))
            beats[:, first, second] = chances.clip(_LEAST_ODDS, 1 - _LEAST_ODDS)
            beats[:, second, first] = 1 - beats[:, first, second]
            return winners, transformed(_coupled(beats), transform)
        if classes == 2:
            is_margin = transform == "NONE"
            return winners, for_both_classes(margins[:, 0], transform, is_margin=is_margin)
        return winners, transformed(margins, transform)

    def _shares(self, x: ir.Array, classes: int) -> ir.Array:
        """By sample, class and other class: what the class's vectors add to that pair's margin."""
        likeness = self._kernel(x, sum(self.vectors_per_class))
        weights = np.reshape(self.coefficients, (classes - 1, -1))
        ends = np.cumsum(self.vectors_per_class)
        spans = map(slice, ends - self.vectors_per_class, ends)
        return np.stack([likeness[:, own] @ weights[:, own].T for own in spans], axis=1)


@frozen(kw_only=True)
class SVMRegressor(_Machine):
    """A weighted sum of kernels; with `one_class`, 1 where that is positive and -1 elsewhere.

    As in ONNX Runtime, `post_transform` has no effect.
    """

    n_supports: int = 0
    one_class: bool = False

    def infer(self, x: ir.Value) -> ir.TensorType:
        rows = require_features(x, self._feature_count(self.n_supports, 1))
        if self.n_supports:
            require_length("coefficients", self.coefficients, self.n_supports)
        return ir.TensorType(ir.FLOAT32, (rows, 1))

    def compute(self, x: ir.Array) -> ir.Array:
        if self.n_supports:
            weights = np.reshape(self.coefficients, (-1, 1))
            scores = self._kernel(x, self.n_supports) @ weights + self.rho[0]
        else:
            scores = self._linear_scores(x, 1)
        return np.asarray(np.where(scores > 0, 1, -1) if self.one_class else scores, ir.FLOAT32)


def _samples(x: ir.Array) -> ir.Array:
    """The features are rounded to float32, but summed in float64 since the terms cancel."""
    return as_table(x).astype(ir.FLOAT32, copy=False).astype(ir.FLOAT64)


def _coupled(beats: ir.Array) -> ir.Array:
    """The probability of each class, from the chance `beats[sample, i, j]` that i beats j.

    This is the second method of Wu, Lin and Weng (2004), which minimizes `p @ q @ p`. It stops as
    early as LIBSVM does, since the exact minimum differs from that in the third decimal.
    """
    samples, classes, _ = beats.shape
    q = -beats * beats.mT
    q[:, range(classes), range(classes)] = np.square(beats).sum(axis=1)
    p = np.full((samples, classes), 1 / classes)

    def imbalance() -> ir.Array:
        slopes: ir.Array = np.vecdot(q, p[:, None])
        slopes -= np.vecdot(p, slopes)[:, None]
        return slopes

    for _ in range(_MAX_SWEEPS):
        is_moving = (np.abs(imbalance()) >= _TOLERANCE / classes).any(axis=1)
        if not is_moving.any():
            break
        for k in range(classes):
            p[:, k] -= np.where(is_moving, imbalance()[:, k] / q[:, k, k], 0)
            p /= p.sum(axis=1, keepdims=True)
    return p
