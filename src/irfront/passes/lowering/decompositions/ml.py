"""The operators of `ai.onnx.ml` that are short formulas."""

import math

import numpy as np

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, is_float
from irfront.ops.ml.features import per_feature
from irfront.ops.ml.scores import NEGLIGIBLE, PostTransform
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula


def _as_rows(x: Term) -> Term:
    return x.unsqueeze(0) if x.rank == 1 else x


@formula(ops.ArrayFeatureExtractor)
def features_by_gather(op: ops.ArrayFeatureExtractor, x: Term, indices: Term) -> Term:
    return _as_rows(x).gather(indices.reshape([math.prod(indices.shape)]), axis=-1)


@formula(ops.Binarizer)
def binarizer_by_comparison(op: ops.Binarizer, x: Term) -> Term:
    return (x.cast(x.dtype if is_float(x.dtype) else FLOAT64) > op.threshold).cast(x.dtype)


@formula(ops.FeatureVectorizer)
def features_by_concat(op: ops.FeatureVectorizer, *inputs: Term) -> Term:
    blocks = []
    for x, width in zip(map(_as_rows, inputs), op.inputdimensions, strict=True):
        block = x.cast(FLOAT32).reshape([x.shape[0], math.prod(x.shape[1:])])
        if block.shape[1] != width:
            block = block.pad([0, 0], [0, width]).slice(1, 0, width)
        blocks.append(block)
    return concat(blocks, axis=1)


@formula(ops.Imputer)
def imputer_by_where(op: ops.Imputer, x: Term) -> Term:
    marker, fill = op.marker_and_fill(x.dtype)
    if math.isnan(marker):
        return x.equals(x).where(x, fill)
    return x.cast(x.dtype if is_float(x.dtype) else INT64).equals(marker).where(fill, x)


@formula(ops.Normalizer)
def normalizer_by_division(op: ops.Normalizer, x: Term) -> Term:
    """The squares of float32 numbers are summed in float64, where they cannot overflow."""
    wide = x.cast(FLOAT32 if x.dtype == FLOAT32 and op.norm == "MAX" else FLOAT64)
    if op.norm == "MAX":
        norms = wide.equals(wide).where(wide, -math.inf).reduce(ops.ReduceMax, [-1], keepdims=True)
    elif op.norm == "L1":
        norms = abs(wide).sum([-1], keepdims=True)
    else:
        norms = (wide * wide).sum([-1], keepdims=True).sqrt()
    return (wide / norms.equals(0).where(1, norms)).cast(FLOAT32)


@formula(ops.Scaler)
def scaler_by_arithmetic(op: ops.Scaler, x: Term) -> Term:
    x = x if is_float(x.dtype) else x.cast(FLOAT32)
    x = x - per_feature(op.offset, x.dtype) if op.offset else x
    x = x * per_feature(op.scale, x.dtype) if op.scale else x
    return x.cast(FLOAT32)


@formula(ops.OneHotEncoder)
def one_hot_by_comparison(op: ops.OneHotEncoder, x: Term) -> Term:
    categories = op.cats_strings or op.cats_int64s
    if not op.zeros:
        raise NotApplicable("zeros=False must fail on an unknown category, which no formula can")
    if len(set(categories)) < len(categories):
        raise NotApplicable("it lists a category twice")
    if is_float(x.dtype):
        x = x.cast(FLOAT64)
        x = (x < 0).where(-(-x).floor(), x.floor())
    elif x.dtype != STRING:
        x = x.cast(INT64)
    return x.unsqueeze(-1).equals(x.constant(categories)).cast(FLOAT32)


@formula(ops.LinearRegressor)
def regressor_by_product(op: ops.LinearRegressor, x: Term) -> Term:
    scores = _affine(x, op.coefficients, op.intercepts, op.targets)
    return _transformed(scores, op.post_transform)


@formula(ops.LinearClassifier)
def classifier_by_product(op: ops.LinearClassifier, x: Term, *, outputs: int) -> list[Term]:
    names = op.classlabels_strings or op.classlabels_ints
    labels = x.constant(names, STRING if op.classlabels_strings else INT64)
    rows = len(op.intercepts) or len(names)
    scores = _affine(x, op.coefficients, op.intercepts, rows)
    transform = op.post_transform
    if rows == len(names):
        winners = scores.apply(ops.ArgMax(axis=1, keepdims=False))
    else:
        winners = (scores > 0).squeeze(1).cast(INT64)
        scores = concat([-scores if transform == "LOGISTIC" else 1 - scores, scores], axis=1)
        transform = "NONE" if transform.startswith("SOFTMAX") else transform
    return [labels.gather(winners), _transformed(scores, transform)][:outputs]


def _affine(
    x: Term, coefficients: tuple[float, ...], intercepts: tuple[float, ...], outputs: int
) -> Term:
    scores = _as_rows(x).cast(FLOAT32) @ np.reshape(coefficients, (outputs, -1)).T
    return scores + np.array(intercepts) if intercepts else scores


def _transformed(scores: Term, transform: PostTransform) -> Term:
    if transform == "PROBIT":
        raise NotApplicable("no operator inverts the error function, as PROBIT does")
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return scores.apply(ops.Sigmoid())
    if transform == "SOFTMAX_ZERO":
        scores = (abs(scores) <= NEGLIGIBLE).where(-math.inf, scores)
    return scores.apply(ops.Softmax(axis=1))
