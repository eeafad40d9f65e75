"""What the operators of `ai.onnx.ml` share: rows of features, attribute lists and scores."""

from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.type_rules.checks import require_dtype

FEATURES = frozenset({ir.FLOAT32, ir.FLOAT64, ir.INT32, ir.INT64})

_DTYPES = {int: ir.INT64, float: ir.FLOAT32, str: ir.STRING}

PostTransform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

NEGLIGIBLE = 1e-7
"""SOFTMAX_ZERO takes scores up to this size for zeros."""


@frozen
class MLOp(ir.Op):
    """An operator of the domain for classical machine learning."""

    domain: ClassVar[str] = "ai.onnx.ml"


def as_vector(attribute: tuple[Any, ...] | ir.TensorData | None) -> ir.Array:
    """A list or tensor attribute as a flat array, which is empty if the attribute is not set."""
    if isinstance(attribute, ir.TensorData):
        if len(attribute.shape) != 1:
            raise Error(f"a tensor attribute must have rank 1, not {len(attribute.shape)}")
        return attribute.read()
    return (
        np.array(attribute, _DTYPES[type(attribute[0])]) if attribute else np.empty(0, ir.FLOAT32)
    )


def one_of(op: ir.Op, *names: str, required: bool = True) -> ir.Array:
    """The vector in the one attribute among `names` that is set."""
    given = [name for name in names if getattr(op, name)]
    if len(given) > 1 or (required and not given):
        raise Error(f"it needs exactly one of {', '.join(names)}, but has {len(given)}")
    return as_vector(getattr(op, given[0]) if given else None)


def require_length(name: str, values: tuple[Any, ...] | ir.Array, *allowed: int) -> None:
    """An attribute must have one of the `allowed` lengths."""
    if len(values) not in allowed:
        lengths = " or ".join(map(str, sorted(set(allowed))))
        raise Error(f"{name} must have {lengths} entries, not {len(values)}")


def row_length(name: str, values: tuple[float, ...], rows: int) -> int:
    """The number of columns of an attribute that lists a matrix row by row."""
    if rows < 1 or not values or len(values) % rows:
        raise Error(f"the {len(values)} entries of {name} do not make {rows} equal row(s)")
    return len(values) // rows


def table_shape(x: ir.Value) -> tuple[symbolic.Size, symbolic.Size]:
    """The rows and columns of a matrix. A vector is one row."""
    if x.shape is None:
        return symbolic.fresh("rows"), symbolic.fresh("features")
    if len(x.shape) not in (1, 2):
        raise Error(f"{quote(x.name)} must have rank 1 or 2, not {len(x.shape)}")
    return (x.shape[0] if len(x.shape) == 2 else 1), x.shape[-1]


def require_features(x: ir.Value, count: int) -> symbolic.Size:
    """The number of rows of `x`, each of which must hold `count` numbers."""
    require_dtype(x, FEATURES)
    rows, features = table_shape(x)
    symbolic.require_equal(features, count, lambda: f"{quote(x.name)} must have {count} feature(s)")
    return rows


def as_table(x: ir.Array) -> ir.Array:
    """A matrix as it is, and a vector as one row."""
    if x.ndim not in (1, 2):
        raise Error(f"its input must have rank 1 or 2, not {x.ndim}")
    return np.atleast_2d(x)


def as_rows(x: ir.Term) -> ir.Term:
    return x.unsqueeze(0) if x.rank == 1 else x


def logistic(x: ir.Array) -> ir.Array:
    """`1 / (1 + exp(-x))`."""
    result: ir.Array = 1 / (1 + np.exp(-x))
    return result


def transformed(scores: ir.Array, transform: PostTransform) -> ir.Array:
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
    shares: ir.Array = terms / terms.sum(axis=1, keepdims=True)
    return shares


def for_both_classes(score: ir.Array, transform: PostTransform, *, is_margin: bool) -> ir.Array:
    """Two columns from the vector of the second class's scores.

    The first class gets the negative of a margin, and the complement of anything else.
    """
    is_negated = transform == "LOGISTIC" or (is_margin and transform != "PROBIT")
    pair = np.stack([-score if is_negated else 1 - score, score], axis=1)
    return transformed(pair, transform) if transform in ("LOGISTIC", "PROBIT") else pair
