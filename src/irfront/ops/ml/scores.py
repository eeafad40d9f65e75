"""Turns the raw scores of a model, one row for each sample, into those that it reports."""

from typing import Literal, TypeAlias

import numpy as np

from irfront.ir.dtypes import Array

PostTransform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

NEGLIGIBLE = 1e-7
"""SOFTMAX_ZERO takes scores up to this size for zeros."""


def logistic(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    result: Array = 1 / (1 + np.exp(-x))
    return result


def transformed(scores: Array, transform: PostTransform) -> Array:
    """The matrix `scores` after `transform`. Only PROBIT applies to a single column."""
    if transform == "PROBIT":
        from scipy.special import ndtri

        return np.asarray(ndtri(scores), scores.dtype)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return logistic(scores)
    if transform == "SOFTMAX_ZERO":
        scores = np.where(np.abs(scores) <= NEGLIGIBLE, -np.inf, scores)
    terms = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares: Array = terms / terms.sum(axis=1, keepdims=True)
    return shares


def for_both_classes(score: Array, transform: PostTransform, *, is_margin: bool) -> Array:
    """Two columns from the vector of the second class's scores.

    The first class gets the negative of a margin, and the complement of anything else.
    """
    is_negated = transform == "LOGISTIC" or (is_margin and transform != "PROBIT")
    pair = np.stack([-score if is_negated else 1 - score, score], axis=1)
    return transformed(pair, transform) if transform in ("LOGISTIC", "PROBIT") else pair
