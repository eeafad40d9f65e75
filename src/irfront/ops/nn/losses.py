"""Classification losses."""

from typing import Any, Literal

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.kernels.arrays import first_outside
from irfront.ops.type_rules.checks import (
    require_dtype,
    require_min_rank,
    require_rank,
    require_shape,
    same_dtype,
)

__all__ = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]


@frozen
class Loss(ir.Op):
    """A loss over the classes along the second axis. A mean is weighted by the targets' weights."""

    family = ir.Family.REDUCTION

    ignore_index: int | None = None
    reduction: Literal["none", "sum", "mean"] = "mean"

    def _loss_type(self, x: ir.Value, target: ir.Value, weights: ir.Value | None) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        require_dtype(target, ir.INDICES)
        scores, shape = require_min_rank(x, 2), require_min_rank(target, 1)
        require_shape(weights, (symbolic.fresh("classes") if scores is None else scores[1],))
        if scores is not None:
            pairs = zip(
                (scores[0], *scores[2:]), require_rank(target, len(scores) - 1), strict=True
            )
            problem = "the target must have the input's shape without its second axis"
            shape = tuple(symbolic.require_equal(m, n, problem) for m, n in pairs)
        for classes in (*(scores or ())[1:2], *((weights and weights.shape) or ())):
            if target.known is not None and isinstance(classes, int):
                self._require_classes(target.known, classes)
        return ir.TensorType(same_dtype(x, weights), shape if self.reduction == "none" else ())

    def _require_classes(self, target: ir.Array, classes: int) -> None:
        """Each target must be a class, unless it is ignored."""
        if self.ignore_index is not None:
            target = target[target.astype(ir.INT64) != self.ignore_index]
        if (invalid := first_outside(target, classes)) is not None:
            raise Error(f"the target {invalid} is out of range for {classes} classes")

    def index_bounds(self, node: ir.Node) -> tuple[symbolic.Size, ...]:
        return (node.inputs[0].shape or ())[1:2]


@frozen
class NegativeLogLikelihoodLoss(Loss):
    """Minus the log-probability of each target class, weighted and reduced.

    The mean over no targets, as when all are ignored, is NaN.
    """

    def infer(
        self, x: ir.Value, target: ir.Value, weights: ir.Value | None = None
    ) -> ir.TensorType:
        return self._loss_type(x, target, weights)

    def compute(self, x: ir.Array, target: ir.Array, weights: ir.Array | None = None) -> Any:
        if x.ndim > 1:  # The formula would count a negative target from the end.
            self._require_classes(target, x.shape[1])
        return super().compute(x, target, weights)

    def formula(self, x: ir.Term, target: ir.Term, weights: ir.Term | None = None) -> ir.Term:
        """Ignored targets read class 0. That is then replaced, since it may be NaN."""
        labels = target.cast(ir.INT64)
        ignored = None if self.ignore_index is None else labels.equals(self.ignore_index)

        def counted(term: ir.Term) -> ir.Term:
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
        self, scores: ir.Value, target: ir.Value, weights: ir.Value | None = None
    ) -> tuple[ir.TensorType, ir.TensorType]:
        return self._loss_type(scores, target, weights), ir.TensorType(scores.dtype, scores.shape)

    def formula(
        self, scores: ir.Term, target: ir.Term, weights: ir.Term | None = None, *, outputs: int = 2
    ) -> list[ir.Term]:
        log_probabilities = scores.widen().apply(ops.LogSoftmax(axis=1))
        likelihood = NegativeLogLikelihoodLoss(self.ignore_index, self.reduction)
        loss = log_probabilities.apply(likelihood, target, weights and weights.widen())
        return [result.cast(scores.dtype) for result in (loss, log_probabilities)[:outputs]]
