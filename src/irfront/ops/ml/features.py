"""Operators that select, join and rescale numeric features."""

import math
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ops
from irfront.errors import Error, quote
from irfront.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, DType, is_float
from irfront.ir.node import Value
from irfront.ir.term import Term, concat
from irfront.ir.traits import Trait
from irfront.ir.types import TensorType
from irfront.ops.kernels.arrays import first_outside, require_positions
from irfront.ops.ml.bases import FEATURES, MLOp, as_rows, require_length, table_shape
from irfront.ops.type_rules.checks import require_dtype, require_min_rank
from irfront.symbolic.facts import fresh, require_equal

__all__ = [
    "ArrayFeatureExtractor",
    "Binarizer",
    "FeatureVectorizer",
    "Imputer",
    "Normalizer",
    "Scaler",
]


@frozen
class ArrayFeatureExtractor(MLOp):
    """The entries of the last axis at the given indices, which are read as a flat list.

    A vector is taken as a matrix of one row, as in ONNX Runtime, though onnx infers a vector.
    """

    def infer(self, x: Value, indices: Value) -> TensorType:
        require_dtype(x, FEATURES | {STRING})
        require_dtype(indices, {INT64})
        shape = require_min_rank(x, 1)
        if shape is None:
            return TensorType(x.dtype, None)
        require_positions(indices.known, shape[-1])
        count = fresh("features") if indices.shape is None else math.prod(indices.shape)
        return TensorType(x.dtype, (*(shape[:-1] or (1,)), count))

    def compute(self, x: Array, indices: Array) -> Array:
        if (invalid := first_outside(indices, x.shape[-1])) is not None:
            raise Error(f"index {invalid} is out of range for {x.shape[-1]} feature(s)")
        return np.atleast_2d(x)[..., indices.ravel()]

    def formula(self, x: Term, indices: Term) -> Term:
        return as_rows(x).gather(indices.reshape([math.prod(indices.shape)]), axis=-1)


@frozen
class Binarizer(MLOp):
    """1 where an element is above the threshold, and 0 elsewhere.

    NaN gives 0, where ONNX Runtime fails.
    """

    traits = Trait.DISCONTINUOUS

    threshold: float = 0.0

    def infer(self, x: Value) -> TensorType:
        return TensorType(require_dtype(x, FEATURES), x.shape)

    def formula(self, x: Term) -> Term:
        return (x.cast(x.dtype if is_float(x.dtype) else FLOAT64) > self.threshold).cast(x.dtype)

    def discontinuities(self) -> tuple[float, ...]:
        return (self.threshold,)


@frozen
class FeatureVectorizer(MLOp):
    """The rows of all inputs side by side, each cut or padded with zeros to its stated width."""

    inputdimensions: tuple[int, ...] = ()

    def infer(self, first: Value, *others: Value) -> TensorType:
        require_length("inputdimensions", self.inputdimensions, 1 + len(others))
        if min(self.inputdimensions) < 0:
            raise Error("inputdimensions must not be negative")
        rows = None
        for x in (first, *others):
            require_dtype(x, FEATURES)
            if shape := require_min_rank(x, 1):
                own = shape[0] if len(shape) > 1 else 1
                problem = "the inputs must have the same number of rows"
                rows = own if rows is None else require_equal(rows, own, problem)
        rows = fresh("rows") if rows is None else rows
        return TensorType(FLOAT32, (rows, sum(self.inputdimensions)))

    def formula(self, *inputs: Term) -> Term:
        blocks = []
        for x, width in zip(map(as_rows, inputs), self.inputdimensions, strict=True):
            block = x.cast(FLOAT32).reshape([x.shape[0], math.prod(x.shape[1:])])
            if block.shape[1] != width:
                block = block.pad([0, 0], [0, width]).slice(1, 0, width)
            blocks.append(block)
        return concat(blocks, axis=1)


@frozen(kw_only=True)
class Imputer(MLOp):
    """Replaces a value that marks missing data, which may be NaN, with one for each feature.

    It needs one replacement or one for each feature. Given any other number of them, ONNX Runtime
    uses the first throughout.
    """

    imputed_value_floats: tuple[float, ...] = ()
    imputed_value_int64s: tuple[int, ...] = ()
    replaced_value_float: float = 0.0
    replaced_value_int64: int = 0

    def marker_and_fill(self, dtype: DType) -> tuple[float, Array]:
        """The value that is replaced in a tensor of `dtype`, and what replaces it."""
        if is_float(dtype):
            return self.replaced_value_float, per_feature(self.imputed_value_floats, dtype)
        return self.replaced_value_int64, per_feature(self.imputed_value_int64s, dtype)

    def infer(self, x: Value) -> TensorType:
        _, fill = self.marker_and_fill(require_dtype(x, FEATURES))
        if not fill.size:
            kind = "floats" if is_float(x.dtype) else "int64s"
            raise Error(f"it needs imputed_value_{kind} for {quote(x.name)}")
        _require_one_per_feature(x, fill.size, "imputed values")
        return TensorType(x.dtype, x.shape)

    def formula(self, x: Term) -> Term:
        marker, fill = self.marker_and_fill(x.dtype)
        if math.isnan(marker):
            return x.equals(x).where(x, fill)
        return x.cast(x.dtype if is_float(x.dtype) else INT64).equals(marker).where(fill, x)


@frozen
class Normalizer(MLOp):
    """Each row divided by its greatest element or its norm, unless that is 0.

    MAX takes the greatest element with its sign, and passes over NaN.
    """

    norm: Literal["MAX", "L1", "L2"] = "MAX"

    def infer(self, x: Value) -> TensorType:
        require_dtype(x, FEATURES)
        if x.shape is not None:
            table_shape(x)
        return TensorType(FLOAT32, x.shape)

    def formula(self, x: Term) -> Term:
        """The squares of float32 numbers are summed in float64, where they cannot overflow."""
        wide = x.cast(FLOAT32 if x.dtype == FLOAT32 and self.norm == "MAX" else FLOAT64)
        if self.norm == "MAX":
            norms = (
                wide.equals(wide).where(wide, -math.inf).reduce(ops.ReduceMax, [-1], keepdims=True)
            )
        elif self.norm == "L1":
            norms = abs(wide).sum([-1], keepdims=True)
        else:
            norms = (wide * wide).sum([-1], keepdims=True).sqrt()
        return (wide / norms.equals(0).where(1, norms)).cast(FLOAT32)


@frozen(kw_only=True)
class Scaler(MLOp):
    """`(x - offset) * scale`, each with one number or one for each entry of the last axis."""

    offset: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    def infer(self, x: Value) -> TensorType:
        require_dtype(x, FEATURES)
        _require_one_per_feature(x, len(self.offset), "offsets")
        _require_one_per_feature(x, len(self.scale), "scales")
        return TensorType(FLOAT32, x.shape)

    def formula(self, x: Term) -> Term:
        x = x if is_float(x.dtype) else x.cast(FLOAT32)
        x = x - per_feature(self.offset, x.dtype) if self.offset else x
        x = x * per_feature(self.scale, x.dtype) if self.scale else x
        return x.cast(FLOAT32)


def per_feature(values: tuple[float, ...], dtype: DType) -> Array:
    """A vector of `values`, or a scalar if there is one for all features."""
    return np.array(values[0] if len(values) == 1 else values).astype(dtype)


def _require_one_per_feature(x: Value, count: int, what: str) -> None:
    if count > 1 and (shape := require_min_rank(x, 1)):
        problem = f"{quote(x.name)} must have one feature for each of the {count} {what}"
        require_equal(shape[-1], count, problem)
