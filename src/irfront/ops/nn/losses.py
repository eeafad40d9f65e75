"""Classification losses."""

from typing import Any, Literal

from attrs import frozen

from irfront import ops
from irfront.errors import Error
from irfront.ir.dtypes import FLOATS, INDICES, INT64, Array
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.traits import Family
from irfront.ir.types import TensorType
from irfront.ops.kernels.arrays import first_outside
from irfront.ops.type_rules.checks import (
    require_dtype,
    require_min_rank,
    require_rank,
    require_shape,
    same_dtype,
)
from irfront.symbolic.dims import Size
from irfront.symbolic.facts import fresh, require_equal

__all__ = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]


@frozen
class Loss(Op):
    """A loss over the classes along the second axis. A mean is weighted by the targets' weights."""

    family = Family.REDUCTION

    ignore_index: int | None = None
    reduction: Literal["none", "sum", "mean"] = "mean"

    def _loss_type(self, x: Value, target: Value, weights: Value | None) -> TensorType:
        require_dtype(x, FLOATS)
        require_dtype(target, INDICES)
        scores, shape = require_min_rank(x, 2), require_min_rank(target, 1)
        require_shape(weights, (fresh("classes") if scores is None else scores[1],))
        if scores is not None:
            pairs = zip(
                (scores[0], *scores[2:]), require_rank(target, len(scores) - 1), strict=True
            )
            problem = "the target must have the input's shape without its second axis"
            shape = tuple(require_equal(m, n, problem) for m, n in pairs)
        for classes in (*(scores or ())[1:2], *((weights and weights.shape) or ())):
            if target.known is not None and isinstance(classes, int):
                self._require_classes(target.known, classes)
        return TensorType(same_dtype(x, weights), shape if self.reduction == "none" else ())

    def _require_classes(self, target: Array, classes: int) -> None:
        """Each target must be a class, unless it is ignored."""
        if self.ignore_index is not None:
            target = target[target.astype(INT64) != self.ignore_index]
        if (invalid := first_outside(target, classes)) is not None:
            raise Error(f"the target {invalid} is out of range for {classes} classes")

    def index_bounds(self, node: Node) -> tuple[Size, ...]:
        return (node.inputs[0].shape or ())[1:2]


@frozen
class NegativeLogLikelihoodLoss(Loss):
    """Minus the log-probability of each target class, weighted and reduced.

    The mean over no targets, as when all are ignored, is NaN.
    """

    def infer(self, x: Value, target: Value, weights: Value | None = None) -> TensorType:
        return self._loss_type(x, target, weights)

    def compute(self, x: Array, target: Array, weights: Array | None = None) -> Any:
        if x.ndim > 1:  # The formula would count a negative target from the end.
            self._require_classes(target, x.shape[1])
        return super().compute(x, target, weights)

    def formula(self, x: Term, target: Term, weights: Term | None = None) -> Term:
        """Ignored targets read class 0. That is then replaced, since it may be NaN."""
        labels = target.cast(INT64)
        ignored = None if self.ignore_index is None else labels.equals(self.ignore_index)

        def counted(term: Term) -> Term:
            return term if ignored is None else ignored.where(0, term)

        labels = counted(labels)
        losses = -x.apply(ops.GatherElements(axis=1), labels.unsqueeze(1)).squeeze(1).widen()
        factors = losses.full(1) if weights is None else weights.widen().gather(labels)
        losses = counted(losses if weights is None else losses * factors)
        total = ops.ReduceSum(keepdims=False)
        if self.reduction != "none":
            losses = losses.apply(total)
        if self.reduction == "mean":
            losses /= counted(factors).apply(total)
        return losses.cast(x.dtype)


@frozen
class SoftmaxCrossEntropyLoss(Loss):
    """NegativeLogLikelihoodLoss of the LogSoftmax of the scores, which is the second output."""

    def infer(
        self, scores: Value, target: Value, weights: Value | None = None
    ) -> tuple[TensorType, TensorType]:
        return self._loss_type(scores, target, weights), TensorType(scores.dtype, scores.shape)

    def formula(
        self, scores: Term, target: Term, weights: Term | None = None, *, outputs: int = 2
    ) -> list[Term]:
        log_probabilities = scores.widen().apply(ops.LogSoftmax(axis=1))
        likelihood = NegativeLogLikelihoodLoss(self.ignore_index, self.reduction)
        loss = log_probabilities.apply(likelihood, target, weights and weights.widen())
        return [result.cast(scores.dtype) for result in (loss, log_probabilities)[:outputs]]
