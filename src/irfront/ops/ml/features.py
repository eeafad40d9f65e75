"""Operators that select, join and rescale numeric features."""

import math
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.kernels.arrays import first_outside, require_positions
from irfront.ops.ml.bases import FEATURES, MLOp, as_rows, require_length, table_shape
from irfront.ops.type_rules.checks import require_dtype, require_min_rank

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

    def infer(self, x: ir.Value, indices: ir.Value) -> ir.TensorType:
        require_dtype(x, FEATURES | {ir.STRING})
        require_dtype(indices, {ir.INT64})
        shape = require_min_rank(x, 1)
        if shape is None:
            return ir.TensorType(x.dtype, None)
        require_positions(indices.known, shape[-1])
        count = symbolic.fresh("features") if indices.shape is None else math.prod(indices.shape)
        return ir.TensorType(x.dtype, (*(shape[:-1] or (1,)), count))

    def compute(self, x: ir.Array, indices: ir.Array) -> ir.Array:
        if (invalid := first_outside(indices, x.shape[-1])) is not None:
            raise Error(f"index {invalid} is out of range for {x.shape[-1]} feature(s)")
        return np.atleast_2d(x)[..., indices.ravel()]

    def formula(self, x: ir.Term, indices: ir.Term) -> ir.Term:
        return as_rows(x).gather(indices.reshape([math.prod(indices.shape)]), axis=-1)


@frozen
class Binarizer(MLOp):
    """1 where an element is above the threshold, and 0 elsewhere.

    NaN gives 0, where ONNX Runtime fails.
    """

    traits = ir.Trait.DISCONTINUOUS

    threshold: float = 0.0

    def infer(self, x: ir.Value) -> ir.TensorType:
        return ir.TensorType(require_dtype(x, FEATURES), x.shape)

    def formula(self, x: ir.Term) -> ir.Term:
        return (x.cast(x.dtype if ir.is_float(x.dtype) else ir.FLOAT64) > self.threshold).cast(
            x.dtype
        )

    def discontinuities(self) -> tuple[float, ...]:
        return (self.threshold,)


@frozen
class FeatureVectorizer(MLOp):
    """The rows of all inputs side by side, each cut or padded with zeros to its stated width."""

    inputdimensions: tuple[int, ...] = ()

    def infer(self, first: ir.Value, *others: ir.Value) -> ir.TensorType:
        require_length("inputdimensions", self.inputdimensions, 1 + len(others))
        if min(self.inputdimensions) < 0:
            raise Error("inputdimensions must not be negative")
        rows = None
        for x in (first, *others):
            require_dtype(x, FEATURES)
            if shape := require_min_rank(x, 1):
                own = shape[0] if len(shape) > 1 else 1
                problem = "the inputs must have the same number of rows"
                rows = own if rows is None else symbolic.require_equal(rows, own, problem)
        rows = symbolic.fresh("rows") if rows is None else rows
        return ir.TensorType(ir.FLOAT32, (rows, sum(self.inputdimensions)))

    def formula(self, *inputs: ir.Term) -> ir.Term:
        blocks = []
        for x, width in zip(map(as_rows, inputs), self.inputdimensions, strict=True):
            block = x.cast(ir.FLOAT32).reshape([x.shape[0], math.prod(x.shape[1:])])
            if block.shape[1] != width:
                block = block.pad([0, 0], [0, width]).slice(1, 0, width)
            blocks.append(block)
        return ir.concat(blocks, axis=1)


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

    def marker_and_fill(self, dtype: ir.DType) -> tuple[float, ir.Array]:
        """The value that is replaced in a tensor of `dtype`, and what replaces it."""
        if ir.is_float(dtype):
            return self.replaced_value_float, per_feature(self.imputed_value_floats, dtype)
        return self.replaced_value_int64, per_feature(self.imputed_value_int64s, dtype)

    def infer(self, x: ir.Value) -> ir.TensorType:
        _, fill = self.marker_and_fill(require_dtype(x, FEATURES))
        if not fill.size:
            kind = "floats" if ir.is_float(x.dtype) else "int64s"
            raise Error(f"it needs imputed_value_{kind} for {quote(x.name)}")
        _require_one_per_feature(x, fill.size, "imputed values")
        return ir.TensorType(x.dtype, x.shape)

    def formula(self, x: ir.Term) -> ir.Term:
        marker, fill = self.marker_and_fill(x.dtype)
        if math.isnan(marker):
            return x.equals(x).where(x, fill)
        return x.cast(x.dtype if ir.is_float(x.dtype) else ir.INT64).equals(marker).where(fill, x)


@frozen
class Normalizer(MLOp):
    """Each row divided by its greatest element or its norm, unless that is 0.

    MAX takes the greatest element with its sign, and passes over NaN.
    """

    norm: Literal["MAX", "L1", "L2"] = "MAX"

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, FEATURES)
        if x.shape is not None:
            table_shape(x)
        return ir.TensorType(ir.FLOAT32, x.shape)

    def formula(self, x: ir.Term) -> ir.Term:
        """The squares of float32 numbers are summed in float64, where they cannot overflow."""
        wide = x.cast(ir.FLOAT32 if x.dtype == ir.FLOAT32 and self.norm == "MAX" else ir.FLOAT64)
        if self.norm == "MAX":
            norms = (
                wide.equals(wide).where(wide, -math.inf).reduce(ops.ReduceMax, [-1], keepdims=True)
            )
        elif self.norm == "L1":
            norms = abs(wide).sum([-1], keepdims=True)
        else:
            norms = (wide * wide).sum([-1], keepdims=True).sqrt()
        return (wide / norms.equals(0).where(1, norms)).cast(ir.FLOAT32)


@frozen(kw_only=True)
class Scaler(MLOp):
    """`(x - offset) * scale`, each with one number or one for each entry of the last axis."""

    offset: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, FEATURES)
        _require_one_per_feature(x, len(self.offset), "offsets")
        _require_one_per_feature(x, len(self.scale), "scales")
        return ir.TensorType(ir.FLOAT32, x.shape)

    def formula(self, x: ir.Term) -> ir.Term:
        x = x if ir.is_float(x.dtype) else x.cast(ir.FLOAT32)
        x = x - per_feature(self.offset, x.dtype) if self.offset else x
        x = x * per_feature(self.scale, x.dtype) if self.scale else x
        return x.cast(ir.FLOAT32)


def per_feature(values: tuple[float, ...], dtype: ir.DType) -> ir.Array:
    """A vector of `values`, or a scalar if there is one for all features."""
    return np.array(values[0] if len(values) == 1 else values).astype(dtype)


def _require_one_per_feature(x: ir.Value, count: int, what: str) -> None:
    if count > 1 and (shape := require_min_rank(x, 1)):
        problem = f"{quote(x.name)} must have one feature for each of the {count} {what}"
        symbolic.require_equal(shape[-1], count, problem)
