"""Softmax and its relatives, each along one axis."""

import numpy as np
from attrs import frozen

from irfront import ops
from irfront.ir.dtypes import FLOATS, Array, widen
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.traits import Family, InputRole, Trait
from irfront.ir.types import TensorType
from irfront.ops.bases import AlongAxis, room_for
from irfront.ops.kernels.sums import max_over, sum_over
from irfront.ops.terms.idioms import positions_along
from irfront.ops.type_rules.checks import normal_axis, require_dtype
from irfront.symbolic.facts import is_at_most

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

    def formula(self, x: Term) -> Term:
        """The maximum is subtracted first, so that nothing overflows."""
        terms = below_peak(x, self.axis).exp()
        return (terms / terms.sum([self.axis], keepdims=True)).cast(x.dtype)


@frozen
class LogSoftmax(Distribution):
    """The logarithm of Softmax, accurate even for probabilities next to 0 and to 1."""

    traits = Trait.NORMALIZATION | Trait.MAY_CANCEL
    input_roles = {"x": InputRole.LOGITS}

    def distribute(self, x: Array, axis: int, out: Array | None) -> Array:
        peak = x.argmax(axis, keepdims=True)
        y: Array = np.subtract(x, np.take_along_axis(x, peak, axis), out=out)
        terms = np.exp(y)
        # The maximum's term is 1, which would round small terms away, so `log1p` adds it.
        np.put_along_axis(terms, peak, np.take_along_axis(terms, peak, axis) - 1, axis)
        y -= np.log1p(sum_over(terms, (axis,)))
        return y

    def formula(self, x: Term) -> Term:
        """Terms equal to 1 are summed separately, so that rounding does not lose the small ones."""
        shifted = below_peak(x, self.axis)
        terms = shifted.exp()
        ones = terms.floor()
        excess = (terms - ones).sum([self.axis], keepdims=True) + (
            ones.sum([self.axis], keepdims=True) - 1
        )
        return (shifted - excess.apply(ops.Log1p())).cast(x.dtype)


@frozen
class Hardmax(Distribution):
    """1 for the first of the greatest elements along an axis, and 0 for all others."""

    traits = Trait.DISCONTINUOUS | Trait.NORMALIZATION

    compute = Op.compute  # It runs its formula.

    def formula(self, x: Term) -> Term:
        scores = x
        if not is_at_most(1, x.shape[self.axis]):  # ArgMax fails on an empty axis.
            after = [int(axis == self.axis) for axis in range(x.rank)]
            scores = x.pad([0] * x.rank, after, -np.inf)
        positions = positions_along(x, self.axis)
        return scores.apply(ops.ArgMax(axis=self.axis)).equals(positions).cast(x.dtype)


def below_peak(x: Term, axis: int) -> Term:
    wide = x.widen()
    return wide - wide.reduce(ops.ReduceMax, [axis], keepdims=True)
