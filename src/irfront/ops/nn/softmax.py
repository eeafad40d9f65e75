"""Softmax and its relatives, each along one axis."""

import numpy as np
from attrs import frozen

from irfront.ir.dtypes import FLOATS, Array, widen
from irfront.ir.node import Value
from irfront.ir.traits import Family, InputRole, Trait
from irfront.ir.types import TensorType
from irfront.ops.bases import AlongAxis
from irfront.ops.elementwise import room_for
from irfront.ops.kernels.sums import max_over, sum_over
from irfront.ops.type_rules.checks import normal_axis, require_dtype

__all__ = ["Hardmax", "LogSoftmax", "Softmax"]


@frozen
class Distribution(AlongAxis):
    """Turns the scores along an axis into a distribution."""

    traits = Trait.NORMALIZATION
    family = Family.NORMALIZATION

    axis: int = -1

    def distribute(self, x: Array, axis: int, out: Array | None) -> Array:
        """The result for a tensor that is not empty, perhaps in `out`, which may be `x` itself.

        Half precision arrives as float32.
        """
        raise NotImplementedError

    def infer(self, x: Value) -> TensorType:
        return TensorType(require_dtype(x, FLOATS), x.shape)

    def compute(self, x: Array, *, out: Array | None = None) -> Array:
        axis, wide = normal_axis(self.axis, x.ndim), widen(x)
        if not x.size:
            return x
        return self.distribute(wide, axis, room_for(wide, out)).astype(x.dtype, copy=False)


@frozen
class Softmax(Distribution):
    """The exponentials, divided by their sum along an axis."""

    input_roles = {"x": InputRole.LOGITS}

    def distribute(self, x: Array, axis: int, out: Array | None) -> Array:
        y: Array = np.subtract(x, max_over(x, (axis,)), out=out)
        np.exp(y, out=y)
        y /= sum_over(y, (axis,))
        return y


@frozen
class LogSoftmax(Distribution):
    """The logarithm of Softmax, accurate even for probabilities next to 0 and to 1."""

    traits = Trait.NORMALIZATION | Trait.MAY_CANCEL
    input_roles = {"x": InputRole.LOGITS}

    def distribute(self, x: Array, axis: int, out: Array | None) -> Array:
        peak = x.argmax(axis, keepdims=True)
        y: Array = np.subtract(x, np.take_along_axis(x, peak, axis), out=out)
        terms = np.exp(y)
        # The peak's term is 1, which would swamp small ones: `log1p` adds it back.
        np.put_along_axis(terms, peak, np.take_along_axis(terms, peak, axis) - 1, axis)
        y -= np.log1p(sum_over(terms, (axis,)))
        return y


@frozen
class Hardmax(Distribution):
    """1 for the first of the greatest elements along an axis, and 0 for all others."""

    traits = Trait.DISCONTINUOUS | Trait.NORMALIZATION

    def distribute(self, x: Array, axis: int, out: Array | None) -> Array:
        y = np.zeros(x.shape, x.dtype)
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
        return y
