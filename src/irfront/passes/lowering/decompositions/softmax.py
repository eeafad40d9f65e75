"""Softmax, its relatives and the losses that build on them."""

import numpy as np

from irfront import ops
from irfront.ir.dtypes import INT64
from irfront.ops.terms.idioms import positions_along
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.facts import is_at_most


def _below_peak(x: Term, axis: int) -> Term:
    wide = x.widen()
    return wide - wide.reduce(ops.ReduceMax, [axis], keepdims=True)


@formula(ops.Softmax)
def shifted_softmax(op: ops.Softmax, x: Term) -> Term:
    """The maximum is subtracted first, so that nothing overflows."""
    terms = _below_peak(x, op.axis).exp()
    return (terms / terms.sum([op.axis], keepdims=True)).cast(x.dtype)


@formula(ops.LogSoftmax)
def log_softmax_by_log1p(op: ops.LogSoftmax, x: Term) -> Term:
    """Terms equal to 1 are summed separately, so that rounding does not lose the small ones."""
    shifted = _below_peak(x, op.axis)
    terms = shifted.exp()
    ones = terms.floor()
    excess = (terms - ones).sum([op.axis], keepdims=True) + (ones.sum([op.axis], keepdims=True) - 1)
    return (shifted - excess.apply(ops.Log1p())).cast(x.dtype)


@formula(ops.LogSoftmax)
def shifted_log_softmax(op: ops.LogSoftmax, x: Term) -> Term:
    """For small targets. It cannot overflow, but rounds results within 1e-7 of 0 to 0."""
    shifted = _below_peak(x, op.axis)
    return (shifted - shifted.exp().sum([op.axis], keepdims=True).log()).cast(x.dtype)


@formula(ops.Hardmax)
def hardmax_by_index(op: ops.Hardmax, x: Term) -> Term:
    """Compares each position with ArgMax."""
    scores = x
    if not is_at_most(1, x.shape[op.axis]):  # ArgMax fails on an empty axis.
        after = [int(axis == op.axis) for axis in range(x.rank)]
        scores = x.pad([0] * x.rank, after, -np.inf)
    positions = positions_along(x, op.axis)
    return scores.apply(ops.ArgMax(axis=op.axis)).equals(positions).cast(x.dtype)


@formula(ops.NegativeLogLikelihoodLoss)
def loss_by_gathering(
    op: ops.NegativeLogLikelihoodLoss, x: Term, target: Term, weights: Term | None = None
) -> Term:
    """Ignored targets read class 0, and what they read is then replaced, since it may be NaN."""
    labels = target.cast(INT64)
    ignored = None if op.ignore_index is None else labels.equals(op.ignore_index)

    def counted(term: Term) -> Term:
        return term if ignored is None else ignored.where(0, term)

    labels = counted(labels)
    losses = -x.apply(ops.GatherElements(axis=1), labels.unsqueeze(1)).squeeze(1).widen()
    factors = losses.full(1) if weights is None else weights.widen().gather(labels)
    losses = counted(losses if weights is None else losses * factors)
    total = ops.ReduceSum(keepdims=False)
    if op.reduction != "none":
        losses = losses.apply(total)
    if op.reduction == "mean":
        losses /= counted(factors).apply(total)
    return losses.cast(x.dtype)


@formula(ops.SoftmaxCrossEntropyLoss)
def loss_of_log_softmax(
    op: ops.SoftmaxCrossEntropyLoss,
    scores: Term,
    target: Term,
    weights: Term | None = None,
    *,
    outputs: int,
) -> list[Term]:
    """LogSoftmax, then NegativeLogLikelihoodLoss."""
    log_probabilities = scores.widen().apply(ops.LogSoftmax(axis=1))
    likelihood = ops.NegativeLogLikelihoodLoss(op.ignore_index, op.reduction)
    loss = log_probabilities.apply(likelihood, target, weights and weights.widen())
    return [result.cast(scores.dtype) for result in (loss, log_probabilities)[:outputs]]
