"""Operators between maps and tensors. At run time a map is a dict of Python scalars."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.kernels.arrays import require_room
from irfront.ops.ml.bases import MLOp, as_table, one_of, require_features
from irfront.ops.type_rules.checks import require_dtype

__all__ = ["CastMap", "DictVectorizer", "ZipMap"]

_TARGETS = {"TO_FLOAT": ir.FLOAT32, "TO_INT64": ir.INT64, "TO_STRING": ir.STRING}


@frozen(kw_only=True)
class CastMap(MLOp):
    """The values of a map as one row: in the order of their keys, or SPARSE, at their keys.

    As in ONNX Runtime, keys from `max_map` on are left out, floats are written with six decimals,
    and the gaps in a row of strings hold "0.f". A string must be a number as a whole.
    """

    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT"
    map_form: Literal["DENSE", "SPARSE"] = "DENSE"
    max_map: int = 1

    def infer(self, x: ir.Value) -> ir.TensorType:
        _require_map(x, ir.INT64, {ir.STRING, ir.FLOAT32})
        if self.map_form == "SPARSE" and self.max_map < 1:
            raise Error(f"max_map must be positive, not {self.max_map}")
        width = self.max_map if self.map_form == "SPARSE" else symbolic.fresh("entries")
        return ir.TensorType(_TARGETS[self.cast_to], (1, width))

    def compute(self, x: Mapping[int, Any]) -> ir.Array:
        dtype = _TARGETS[self.cast_to]
        if self.map_form == "DENSE":
            return np.array([[_cast(x[key], dtype) for key in sorted(x)]], dtype)
        require_room((self.max_map,))
        row = np.full((1, self.max_map), "0.f" if dtype == ir.STRING else 0, dtype)
        for key, item in x.items():
            if key < 0:
                raise Error(f"the key {key} is negative")
            if key < self.max_map:
                row[0, key] = _cast(item, dtype)
        return row


@frozen(kw_only=True)
class DictVectorizer(MLOp):
    """One row with a map's value for each key of the vocabulary, or else zero or no text."""

    int64_vocabulary: tuple[int, ...] = ()
    string_vocabulary: tuple[str, ...] = ()

    def infer(self, x: ir.Value) -> ir.TensorType:
        vocabulary = one_of(self, "int64_vocabulary", "string_vocabulary")
        dtype = _require_map(x, vocabulary.dtype, {ir.INT64, ir.FLOAT32, ir.FLOAT64, ir.STRING})
        return ir.TensorType(dtype, (1, len(vocabulary)))

    def compute(self, x: Mapping[Any, Any], *, output_dtype: ir.DType) -> ir.Array:
        blank = "" if output_dtype == ir.STRING else 0
        vocabulary = self.int64_vocabulary or self.string_vocabulary
        return np.array([[x.get(key, blank) for key in vocabulary]], output_dtype)


@frozen(kw_only=True)
class ZipMap(MLOp):
    """For each row, a map from the class labels, in ascending order, to the row's scores."""

    classlabels_int64s: tuple[int, ...] = ()
    classlabels_strings: tuple[str, ...] = ()

    def infer(self, x: ir.Value) -> ir.SequenceType:
        labels = one_of(self, "classlabels_int64s", "classlabels_strings")
        scores = ir.MapType(labels.dtype, ir.TensorType(require_dtype(x, {ir.FLOAT32}), ()))
        return ir.SequenceType(scores, length=require_features(x, len(labels)))

    def compute(self, x: ir.Array) -> list[dict[Any, float]]:
        labels = self.classlabels_int64s or self.classlabels_strings
        order = sorted(range(len(labels)), key=labels.__getitem__)
        keys = [labels[column] for column in order]
        return [dict(zip(keys, row, strict=True)) for row in as_table(x)[:, order].tolist()]


def _require_map(x: ir.Value, key: ir.DType, allowed: Collection[ir.DType]) -> ir.DType:
    """The element type of the values of `x`, which must be a map from `key` to `allowed`."""
    match x.type:
        case ir.MapType(own, ir.TensorType(dtype, ())) if own == key and dtype in allowed:
            return dtype
    names = " or ".join(sorted(map(ir.dtype_name, allowed)))
    raise Error(
        f"{quote(x.name)} must map {ir.dtype_name(key)} to a single {names}, not be {x.type}"
    )


def _cast(item: Any, dtype: ir.DType) -> Any:
    if dtype == ir.STRING:
        return item if isinstance(item, str) else f"{item:f}"
    try:
        return np.int64(int(item)) if dtype == ir.INT64 else float(item)
    except (ValueError, OverflowError):
        raise Error(f"{item!r} cannot be cast to {ir.dtype_name(dtype)}") from None
