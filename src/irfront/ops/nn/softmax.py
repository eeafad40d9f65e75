"""Softmax and its relatives, each along one axis."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.ops.bases import AlongAxis, room_for
from irfront.ops.kernels.sums import max_over, sum_over
from irfront.ops.terms.idioms import positions_along
from irfront.ops.type_rules.checks import normal_axis, require_dtype

__all__ = ["Hardmax", "LogSoftmax", "Softmax"]


@frozen
class Distribution(AlongAxis):
    """Turns the scores along an axis into a distribution."""

    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    axis: int = -1

    def distribute(self, x: ir.Array, axis: int, out: ir.Array | None) -> ir.Array:
        """The result for a tensor that is not empty, perhaps in `out`, which may be `x` itself.

        Half precision arrives as float32.
        """
        raise NotImplementedError

    def infer(self, x: ir.Value) -> ir.TensorType:
        return ir.TensorType(require_dtype(x, ir.FLOATS), x.shape)

    def compute(self, x: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        axis, wide = normal_axis(self.axis, x.ndim), ir.widen(x)
        if not x.size:
            return x
        return self.distribute(wide, axis, room_for(wide, out)).astype(x.dtype, copy=False)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen
class Softmax(Distribution):
    """The exponentials, divided by their sum along an axis."""

    input_roles = {"x": ir.InputRole.LOGITS}

    def distribute(self, x: ir.Array, axis: int, out: ir.Array | None) -> ir.Array:
        y: ir.Array = np.subtract(x, max_over(x, (axis,)), out=out)
        np.exp(y, out=y)
        y /= sum_over(y, (axis,))
        return y

    def formula(self, x: ir.Term) -> ir.Term:
        """The maximum is subtracted first, so that nothing overflows."""
        terms = below_peak(x, self.axis).exp()
        return (terms / terms.sum([self.axis], keepdims=True)).cast(x.dtype)


@frozen
class LogSoftmax(Distribution):
    """The logarithm of Softmax, accurate even for probabilities next to 0 and to 1."""

    traits = ir.Trait.NORMALIZATION | ir.Trait.MAY_CANCEL
    input_roles = {"x": ir.InputRole.LOGITS}

    def distribute(self, x: ir.Array, axis: int, out: ir.Array | None) -> ir.Array:
        peak = x.argmax(axis, keepdims=True)
        y: ir.Array = np.subtract(x, np.take_along_axis(x, peak, axis), out=out)
        terms = np.exp(y)
        # The maximum's term is 1, which would round small terms away, so `log1p` adds it.
        np.put_along_axis(terms, peak, np.take_along_axis(terms, peak, axis) - 1, axis)
        y -= np.log1p(sum_over(terms, (axis,)))
        return y

    def formula(self, x: ir.Term) -> ir.Term:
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

    traits = ir.Trait.DISCONTINUOUS | ir.Trait.NORMALIZATION

    compute = ir.Op.compute  # It runs its formula.

    def formula(self, x: ir.Term) -> ir.Term:
        scores = x
        if not symbolic.is_at_most(1, x.shape[self.axis]):  # ArgMax fails on an empty axis.
            after = [int(axis == self.axis) for axis in range(x.rank)]
            scores = x.pad([0] * x.rank, after, -np.inf)
        positions = positions_along(x, self.axis)
        return scores.apply(ops.ArgMax(axis=self.axis)).equals(positions).cast(x.dtype)


def below_peak(x: ir.Term, axis: int) -> ir.Term:
    wide = x.widen()
    return wide - wide.reduce(ops.ReduceMax, [axis], keepdims=True)
