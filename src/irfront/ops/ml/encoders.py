"""Operators that look each element up in a table."""

from functools import cached_property
from itertools import repeat

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.errors import Error, NotApplicable
from irfront.ops.kernels.arrays import require_room
from irfront.ops.ml.bases import FEATURES, MLOp, as_vector, one_of, require_length
from irfront.ops.type_rules.checks import require_dtype

__all__ = ["CategoryMapper", "LabelEncoder", "OneHotEncoder"]

_LABELS = FEATURES | {ir.STRING, np.dtype(np.int16)}


@frozen(kw_only=True)
class CategoryMapper(MLOp):
    """Strings to their integers, or integers to their strings."""

    cats_int64s: tuple[int, ...] = ()
    cats_strings: tuple[str, ...] = ()
    default_int64: int = -1
    default_string: str = "_Unused"

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, {ir.STRING, ir.INT64})
        if not self.cats_int64s:
            raise Error("it needs at least one category")
        require_length("cats_strings", self.cats_strings, len(self.cats_int64s))
        return ir.TensorType(ir.INT64 if x.dtype == ir.STRING else ir.STRING, x.shape)

    def compute(self, x: ir.Array) -> ir.Array:
        numbers = np.array([*self.cats_int64s, self.default_int64], ir.INT64)
        strings = np.array([*self.cats_strings, self.default_string], ir.STRING)
        keys, values = (strings, numbers) if x.dtype == ir.STRING else (numbers, strings)
        return values[_positions(keys[:-1], x)].reshape(x.shape)


@frozen(kw_only=True)
class LabelEncoder(MLOp):
    """The value that goes with each element's key, or a default.

    As the spec says, a NaN key matches NaN, and the last of equal keys holds. ONNX Runtime finds
    no NaN before version 4, and always takes the first key, as irfront does in version 2.
    """

    keys_floats: tuple[float, ...] = ()
    keys_int64s: tuple[int, ...] = ()
    keys_strings: tuple[str, ...] = ()
    keys_tensor: ir.TensorData | None = None
    values_floats: tuple[float, ...] = ()
    values_int64s: tuple[int, ...] = ()
    values_strings: tuple[str, ...] = ()
    values_tensor: ir.TensorData | None = None
    default_float: float = -0.0
    default_int64: int = -1
    default_string: str = "_Unused"
    default_tensor: ir.TensorData | None = None

    @cached_property
    def _keys(self) -> ir.Array:
        return one_of(self, "keys_floats", "keys_int64s", "keys_strings", "keys_tensor")

    @cached_property
    def _values(self) -> ir.Array:
        """One for each key, and then the default."""
        values = one_of(self, "values_floats", "values_int64s", "values_strings", "values_tensor")
        require_length("the list of values", values, len(self._keys))
        dtype = values.dtype
        if dtype not in _LABELS:
            raise Error(f"its values cannot be {ir.dtype_name(dtype)}")
        if self.default_tensor is None:
            own = {ir.FLOAT32: self.default_float, ir.INT64: self.default_int64}
            fallback = -0.0 if ir.is_float(dtype) else -1
            default = self.default_string if dtype == ir.STRING else own.get(dtype, fallback)
            return np.append(values, np.array(default, dtype))
        if (self.default_tensor.dtype, self.default_tensor.size) != (dtype, 1):
            raise Error(f"default_tensor must hold a single {ir.dtype_name(dtype)}")
        return np.append(values, as_vector(self.default_tensor))

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, _LABELS)
        require_dtype(x, {self._keys.dtype})
        return ir.TensorType(self._values.dtype, x.shape)

    def compute(self, x: ir.Array) -> ir.Array:
        return self._values[_positions(self._keys, x)].reshape(x.shape)


@frozen(kw_only=True)
class OneHotEncoder(MLOp):
    """A new last axis with a 1 at each element's category. Floats are truncated first."""

    cats_int64s: tuple[int, ...] = ()
    cats_strings: tuple[str, ...] = ()
    zeros: bool = True

    @cached_property
    def _categories(self) -> ir.Array:
        return one_of(self, "cats_int64s", "cats_strings")

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, {ir.STRING} if self._categories.dtype == ir.STRING else FEATURES)
        return ir.TensorType(
            ir.FLOAT32, None if x.shape is None else (*x.shape, len(self._categories))
        )

    def compute(self, x: ir.Array) -> ir.Array:
        count = len(self._categories)
        require_room((x.size, count))
        positions = _positions(self._categories, np.trunc(x) if ir.is_float(x.dtype) else x)
        if not self.zeros and (positions < 0).any():
            raise Error(f"{x.item(positions.argmin())!r} is not one of its categories")
        return np.equal.outer(positions, range(count)).astype(ir.FLOAT32).reshape(*x.shape, count)

    def formula(self, x: ir.Term) -> ir.Term:
        categories = self.cats_strings or self.cats_int64s
        if not self.zeros:
            raise NotApplicable(
                "zeros=False must fail on an unknown category, which no formula can"
            )
        if len(set(categories)) < len(categories):
            raise NotApplicable("it lists a category twice")
        if ir.is_float(x.dtype):
            x = x.cast(ir.FLOAT64)
            x = (x < 0).where(-(-x).floor(), x.floor())
        elif x.dtype != ir.STRING:
            x = x.cast(ir.INT64)
        return x.unsqueeze(-1).equals(x.constant(categories)).cast(ir.FLOAT32)


def _positions(keys: ir.Array, x: ir.Array) -> ir.Array:
    """For each element of `x`, in a flat list, the position of the last equal key, or -1."""
    x = np.ravel(x)
    if x.dtype == ir.STRING or not keys.size:
        table = {key: position for position, key in enumerate(keys)}
        return np.fromiter(map(table.get, x, repeat(-1)), ir.INT64, x.size)
    order = np.argsort(keys, kind="stable")
    candidates = order[np.searchsorted(keys[order], x, side="right") - 1]
    found = keys[candidates]
    return np.where((found == x) | (np.isnan(found) & np.isnan(x)), candidates, -1)
