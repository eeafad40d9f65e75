"""Normalisations through means and elementwise arithmetic."""

import operator
from collections.abc import Iterable
from functools import reduce

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.dtypes import working_dtype
from irfront.ops.nn.normalization import TrailingNormalization, statistics_dtype
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import product
from irfront.symbolic.facts import bounds

_WIDEST_WINDOW = 1024


def _mean(x: Term, axes: Iterable[int]) -> Term:
    return x.reduce(ops.ReduceMean, axes, keepdims=True)


def _moments(x: Term, axes: Iterable[int]) -> tuple[Term, Term, Term]:
    """The deviations from the mean, the mean, and the variance."""
    mean = _mean(x, axes)
    deviations = x - mean
    return deviations, mean, _mean(deviations * deviations, axes)


def _standardized(x: Term, axes: Iterable[int], epsilon: float) -> Term:
    deviations, _, variance = _moments(x, axes)
    return deviations / (variance + epsilon).sqrt()


def _per_channel(parameter: Term, x: Term) -> Term:
    """A vector in the type of `x`, shaped to broadcast along its second axis."""
    return parameter.cast(x.dtype).reshape([*parameter.shape, *[1] * (x.rank - 2)])


def _affine(x: Term, scale: Term, bias: Term) -> Term:
    return x * _per_channel(scale, x) + _per_channel(bias, x)


def _with_stored_statistics(x: Term, parameters: Iterable[Term], epsilon: float) -> Term:
    scale, bias, mean, variance = (one.cast(working_dtype(x.dtype)) for one in parameters)
    factor = scale / (variance + epsilon).sqrt()
    return _affine(x, factor, bias - mean * factor)


@formula(ops.BatchNormalization)
def batch_normalization(
    op: ops.BatchNormalization, x: Term, *parameters: Term, outputs: int
) -> list[Term]:
    """With constant parameters and outside training, folding leaves one Mul and one Add."""
    if not op.training_mode:
        return [_with_stored_statistics(x.widen(), parameters, op.epsilon).cast(x.dtype)]
    scale, bias, *running = parameters
    deviations, mean, variance = _moments(x.widen(), (0, *range(2, x.rank)))
    results = [_affine(deviations / (variance + op.epsilon).sqrt(), scale, bias).cast(x.dtype)]
    for old, new in zip(running[: outputs - 1], (mean, variance), strict=False):
        past = old.widen()
        blend = past * op.momentum + new.reshape(old.shape).cast(past.dtype) * (1 - op.momentum)
        results.append(blend.cast(old.dtype))
    return results


@formula(ops.BatchNormalization)
def batch_normalization_in_half(
    op: ops.BatchNormalization, x: Term, *parameters: Term
) -> Term | None:
    """For targets without Cast: Mul and Add in half precision."""
    if op.training_mode or x.dtype == working_dtype(x.dtype):
        return None
    return _with_stored_statistics(x, parameters, op.epsilon)


@formula(ops.InstanceNormalization)
def instance_normalization(op: ops.InstanceNormalization, x: Term, scale: Term, bias: Term) -> Term:
    """Statistics over the spatial axes."""
    standard = _standardized(x.widen(), range(2, x.rank), op.epsilon)
    return _affine(standard, scale, bias).cast(x.dtype)


@formula(ops.GroupNormalization)
def group_normalization(op: ops.GroupNormalization, x: Term, scale: Term, bias: Term) -> Term:
    """Statistics over a reshaped tensor with a row for each group."""
    batch, channels, *spatial = x.shape
    wide = x.cast(statistics_dtype(x.dtype, op.stash_type))
    rows = wide.reshape([batch, op.num_groups, channels // op.num_groups * product(spatial)])
    standard = _standardized(rows, [2], op.epsilon).reshape(x.shape)
    return _affine(standard, scale, bias).cast(x.dtype)


def _prepared(op: TrailingNormalization, x: Term) -> tuple[Term, range]:
    # The axis is negative only if the rank is unknown.
    axes = range(op.axis, 0 if op.axis < 0 else x.rank)
    return x.cast(statistics_dtype(x.dtype, op.stash_type)), axes


@formula(ops.LayerNormalization)
def layer_normalization(
    op: ops.LayerNormalization, x: Term, scale: Term, bias: Term | None = None, *, outputs: int
) -> list[Term]:
    """Statistics over the trailing axes."""
    deviations, mean, variance = _moments(*_prepared(op, x))
    spread = (variance + op.epsilon).sqrt()
    y = deviations / spread * scale.cast(spread.dtype)
    results = [(y if bias is None else y + bias.cast(y.dtype)).cast(x.dtype)]
    if outputs > 1:
        results.append(mean.cast(op.stash_type))
    if outputs > 2:
        results.append((1 / spread).cast(op.stash_type))
    return results


@formula(ops.RMSNormalization)
def rms_normalization(op: ops.RMSNormalization, x: Term, scale: Term) -> Term:
    """The mean square over the trailing axes."""
    wide, axes = _prepared(op, x)
    factor = scale.widen()
    normal = wide / (_mean(wide * wide, axes) + op.epsilon).sqrt()
    return (normal.cast(factor.dtype) * factor).cast(scale.dtype)


@formula(ops.LpNormalization)
def lp_normalization(op: ops.LpNormalization, x: Term) -> Term:
    """Divides by ReduceL1 or ReduceL2."""
    wide = x.widen()
    norm = wide.reduce(ops.ReduceL1 if op.p == 1 else ops.ReduceL2, [op.axis], keepdims=True)
    return norm.equals(0).where(0, wide / norm).cast(x.dtype)


@formula(ops.MeanVarianceNormalization)
def mean_variance_normalization(op: ops.MeanVarianceNormalization, x: Term) -> Term:
    """Statistics over the given axes."""
    deviations, _, variance = _moments(x.widen(), op.axes or range(x.rank))
    return (deviations / (variance.sqrt() + op.epsilon)).cast(x.dtype)


@formula(ops.LRN)
def lrn_by_shifts(op: ops.LRN, x: Term) -> Term:
    """Adds shifted slices of the padded squares."""
    down, up = (op.size - 1) // 2, op.size // 2
    down, up = (int(min(side, bounds(x.shape[1]).high)) for side in (down, up))
    reach = down + up
    if reach > _WIDEST_WINDOW:
        raise NotApplicable(f"its window is wider than {_WIDEST_WINDOW} channels")
    wide, spatial = x.widen(), [0] * (x.rank - 2)
    squares = (wide * wide).pad([0, down, *spatial], [0, up, *spatial])
    shifted = (squares.slice(1, start, start - reach or None) for start in range(reach + 1))
    total: Term = reduce(operator.add, shifted)
    return (wide / (total * (op.alpha / op.size) + op.bias) ** op.beta).cast(x.dtype)
