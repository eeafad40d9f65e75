"""Operators that rescale a tensor by statistics of its own, or by stored ones."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np
from attrs import evolve, frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable
from irfront.ops.bases import AlongAxis, room_for
from irfront.ops.kernels.sums import Axes, count_over, mean_over, sum_of_squares, sum_over
from irfront.ops.type_rules.checks import (
    normal_axes,
    normal_axis,
    require_broadcast_to,
    require_dtype,
    require_min_rank,
    require_shape,
    same_dtype,
)

__all__ = [
    "LRN",
    "BatchNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "LpNormalization",
    "MeanVarianceNormalization",
    "RMSNormalization",
]

_WIDEST_WINDOW = 1024


def statistics_dtype(dtype: ir.DType, stash_type: ir.DType) -> ir.DType:
    """The type to take statistics in: at least float32, and as wide as both of these."""
    if stash_type not in ir.FLOATS:
        raise Error(f"stash_type must be a floating-point type, not {stash_type}")
    return np.promote_types(ir.working_dtype(dtype), ir.working_dtype(stash_type))


def _moments(
    x: ir.Array, axes: Axes, out: ir.Array | None = None
) -> tuple[ir.Array, ir.Array, ir.Array]:
    """The deviations from the mean, in a new array or in `out`; the mean; and the variance."""
    mean = mean_over(x, axes)
    deviations = np.asarray(np.subtract(x, mean, out=room_for(x, out)))
    return deviations, mean, _mean_square(deviations, axes)


def _mean_square(x: ir.Array, axes: Axes) -> ir.Array:
    return sum_of_squares(x, axes) / count_over(x, axes)


def _per_channel(parameter: ir.Array, x: ir.Array) -> ir.Array:
    """A vector in the type of `x`, shaped to broadcast along its second axis."""
    return parameter.astype(x.dtype, copy=False).reshape(parameter.shape + (1,) * (x.ndim - 2))


def _channels(x: ir.Value, *parameters: ir.Value, min_rank: int = 2) -> symbolic.Size:
    """The number of channels of `x`. Each parameter must hold one float for each."""
    require_dtype(x, ir.FLOATS)
    shape = require_min_rank(x, min_rank)
    channels = symbolic.fresh("channels") if shape is None else (*shape, 1)[1]
    for parameter in parameters:
        require_dtype(parameter, ir.FLOATS)
        require_shape(parameter, (channels,))
    return channels


@frozen
class BatchNormalization(ir.Op):
    """Standardizes each channel, then scales and shifts it.

    In training mode it uses the batch's own statistics, and blends them into the running ones.
    Before opset 14, `saved_var` is the variance; ONNX Runtime gives 1 / the standard deviation.
    """

    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    epsilon: float = 1e-5
    momentum: float = 0.9
    training_mode: bool = False

    def infer(
        self, x: ir.Value, scale: ir.Value, bias: ir.Value, mean: ir.Value, variance: ir.Value
    ) -> tuple[ir.TensorType, ...]:
        channels = _channels(x, scale, bias, mean, variance, min_rank=1)
        same_dtype(scale, bias)
        y, running = (
            ir.TensorType(x.dtype, x.shape),
            ir.TensorType(same_dtype(mean, variance), [channels]),
        )
        return (y, running, running) if self.training_mode else (y,)

    def compute(
        self,
        x: ir.Array,
        scale: ir.Array,
        bias: ir.Array,
        mean: ir.Array,
        variance: ir.Array,
        *,
        out: ir.Array | None = None,
    ) -> tuple[ir.Array, ...]:
        wide = ir.widen(x)
        scale, bias = _per_channel(scale, wide), _per_channel(bias, wide)
        if not self.training_mode:
            factor = scale / np.sqrt(_per_channel(variance, wide) + self.epsilon)
            y = np.multiply(wide, factor, out=room_for(wide, out))
            y += bias - _per_channel(mean, wide) * factor
            return (y.astype(x.dtype, copy=False),)
        y, own_mean, own_variance = _moments(wide, (0, *range(2, x.ndim)))
        y *= scale / np.sqrt(own_variance + self.epsilon)
        y += bias
        running = self._blend(mean, own_mean), self._blend(variance, own_variance)
        return y.astype(x.dtype, copy=False), *running

    def formula(self, x: ir.Term, *parameters: ir.Term, outputs: int) -> list[ir.Term]:
        """With constant parameters and outside training, folding leaves one Mul and one Add."""
        if not self.training_mode:
            return [with_stored_statistics(x.widen(), parameters, self.epsilon).cast(x.dtype)]
        scale, bias, *running = parameters
        deviations, mean, variance = _moments_terms(x.widen(), (0, *range(2, x.rank)))
        results = [
            _affine(deviations / (variance + self.epsilon).sqrt(), scale, bias).cast(x.dtype)
        ]
        for old, new in zip(running[: outputs - 1], (mean, variance), strict=False):
            past = old.widen()
            blend = past * self.momentum + new.reshape(old.shape).cast(past.dtype) * (
                1 - self.momentum
            )
            results.append(blend.cast(old.dtype))
        return results

    def _blend(self, running: ir.Array, own: ir.Array) -> ir.Array:
        blend = ir.widen(running) * self.momentum + own.ravel() * (1 - self.momentum)
        return blend.astype(running.dtype, copy=False)


@frozen
class InstanceNormalization(ir.Op):
    """Standardizes each channel of each sample, then scales and shifts it."""

    traits = ir.Trait.NORMALIZATION | ir.Trait.ACCUMULATION
    family = ir.Family.NORMALIZATION

    epsilon: float = 1e-5

    def infer(self, x: ir.Value, scale: ir.Value, bias: ir.Value) -> ir.TensorType:
        _channels(x, scale, bias)
        return ir.TensorType(same_dtype(x, scale, bias), x.shape)

    def compute(
        self, x: ir.Array, scale: ir.Array, bias: ir.Array, *, out: ir.Array | None = None
    ) -> ir.Array:
        y, _, variance = _moments(ir.widen(x), tuple(range(2, x.ndim)), out)
        y *= _per_channel(scale, y) / np.sqrt(variance + self.epsilon)
        y += _per_channel(bias, y)
        return y.astype(x.dtype, copy=False)

    def formula(self, x: ir.Term, scale: ir.Term, bias: ir.Term) -> ir.Term:
        standard = _standardized(x.widen(), range(2, x.rank), self.epsilon)
        return _affine(standard, scale, bias).cast(x.dtype)


@frozen
class GroupNormalization(ir.Op):
    """Standardizes each group of channels of each sample, then scales and shifts each channel.

    `stash_type` can raise the precision of the calculation, but never lowers it.
    """

    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    num_groups: int
    epsilon: float = 1e-5
    stash_type: ir.DType = ir.FLOAT32

    def infer(self, x: ir.Value, scale: ir.Value, bias: ir.Value) -> ir.TensorType:
        statistics_dtype(x.dtype, self.stash_type)
        if self.num_groups < 1:
            raise Error(f"num_groups must be positive, not {self.num_groups}")
        channels = _channels(x, scale, bias)
        problem = f"{channels} channels do not divide into {self.num_groups} groups"
        symbolic.require_divisible(channels, self.num_groups, problem)
        return ir.TensorType(same_dtype(x, scale, bias), x.shape)

    def compute(self, x: ir.Array, scale: ir.Array, bias: ir.Array) -> ir.Array:
        if not x.size:
            return x
        wide = x.astype(statistics_dtype(x.dtype, self.stash_type), copy=False)
        grouped = wide.reshape(len(x), self.num_groups, -1, math.prod(x.shape[2:]))
        y, _, variance = _moments(grouped, (2, 3))
        y *= ir.widen(scale).reshape(self.num_groups, -1, 1) / np.sqrt(variance + self.epsilon)
        y += ir.widen(bias).reshape(self.num_groups, -1, 1)
        return y.reshape(x.shape).astype(x.dtype, copy=False)

    def formula(self, x: ir.Term, scale: ir.Term, bias: ir.Term) -> ir.Term:
        """Statistics over a reshaped tensor with a row for each group."""
        batch, channels, *spatial = x.shape
        wide = x.cast(statistics_dtype(x.dtype, self.stash_type))
        rows = wide.reshape(
            [batch, self.num_groups, channels // self.num_groups * symbolic.product(spatial)]
        )
        standard = _standardized(rows, [2], self.epsilon).reshape(x.shape)
        return _affine(standard, scale, bias).cast(x.dtype)


@frozen
class TrailingNormalization(AlongAxis):
    """Normalizes over all axes from `axis` on."""

    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: ir.DType = ir.FLOAT32

    def _prepare(self, x: ir.Array) -> tuple[ir.Array, Axes]:
        wide = x.astype(statistics_dtype(x.dtype, self.stash_type), copy=False)
        return wide, tuple(range(normal_axis(self.axis, x.ndim), x.ndim))


@frozen
class LayerNormalization(TrailingNormalization):
    """Standardizes over the axes from `axis` on, then scales and shifts.

    The other outputs, the mean and 1 / the standard deviation, have `stash_type`. As in ONNX
    Runtime, that type never lowers the precision of the calculation.
    """

    def infer(
        self, x: ir.Value, scale: ir.Value, bias: ir.Value | None = None
    ) -> tuple[ir.TensorType, ...]:
        require_dtype(x, ir.FLOATS)
        statistics_dtype(x.dtype, self.stash_type)
        require_broadcast_to(scale, x.shape)
        require_broadcast_to(bias, x.shape)
        kept = x.shape and x.shape[: self.axis] + (1,) * (len(x.shape) - self.axis)
        statistic = ir.TensorType(self.stash_type, kept)
        return ir.TensorType(same_dtype(x, scale, bias), x.shape), statistic, statistic

    def compute(
        self,
        x: ir.Array,
        scale: ir.Array,
        bias: ir.Array | None = None,
        *,
        out: ir.Array | None = None,
    ) -> tuple[ir.Array, ...]:
        y, mean, variance = _moments(*self._prepare(x), out)
        inverse = 1 / np.sqrt(variance + self.epsilon)
        y *= inverse
        y *= ir.widen(scale)
        if bias is not None:
            y += ir.widen(bias)
        statistics = (one.astype(self.stash_type, copy=False) for one in (mean, inverse))
        return y.astype(x.dtype, copy=False), *statistics

    def formula(
        self, x: ir.Term, scale: ir.Term, bias: ir.Term | None = None, *, outputs: int
    ) -> list[ir.Term]:
        deviations, mean, variance = _moments_terms(*_prepared(self, x))
        spread = (variance + self.epsilon).sqrt()
        y = deviations / spread * scale.cast(spread.dtype)
        results = [(y if bias is None else y + bias.cast(y.dtype)).cast(x.dtype)]
        if outputs > 1:
            results.append(mean.cast(self.stash_type))
        if outputs > 2:
            results.append((1 / spread).cast(self.stash_type))
        return results


@frozen
class RMSNormalization(TrailingNormalization):
    """Divides by the root mean square over the axes from `axis` on, then scales.

    The result has the type of `scale`. `stash_type` never lowers the precision of the calculation.
    """

    def infer(self, x: ir.Value, scale: ir.Value) -> ir.TensorType:
        statistics_dtype(require_dtype(x, ir.FLOATS), self.stash_type)
        require_broadcast_to(scale, x.shape)
        return ir.TensorType(require_dtype(scale, ir.FLOATS), x.shape)

    def compute(self, x: ir.Array, scale: ir.Array) -> ir.Array:
        wide, axes = self._prepare(x)
        y: ir.Array = wide / np.sqrt(_mean_square(wide, axes) + self.epsilon)
        y = y.astype(ir.working_dtype(scale.dtype), copy=False)
        y *= ir.widen(scale)
        return y.astype(scale.dtype, copy=False)

    def formula(self, x: ir.Term, scale: ir.Term) -> ir.Term:
        wide, axes = _prepared(self, x)
        factor = scale.widen()
        normal = wide / (_mean(wide * wide, axes) + self.epsilon).sqrt()
        return (normal.cast(factor.dtype) * factor).cast(scale.dtype)


@frozen
class LpNormalization(AlongAxis):
    """Divides by the L1 or L2 norm along an axis. A norm of 0 gives 0."""

    traits = ir.Trait.NORMALIZATION | ir.Trait.ACCUMULATION
    family = ir.Family.NORMALIZATION

    axis: int = -1
    p: Literal[1, 2] = 2

    def infer(self, x: ir.Value) -> ir.TensorType:
        return ir.TensorType(require_dtype(x, ir.FLOATS), x.shape)

    def compute(self, x: ir.Array) -> ir.Array:
        wide, axes = ir.widen(x), (normal_axis(self.axis, x.ndim),)
        norm = sum_over(np.abs(wide), axes) if self.p == 1 else np.sqrt(sum_of_squares(wide, axes))
        norm[norm == 0] = np.inf
        return np.asarray(wide / norm).astype(x.dtype, copy=False)

    def formula(self, x: ir.Term) -> ir.Term:
        wide = x.widen()
        norm = wide.reduce(
            ops.ReduceL1 if self.p == 1 else ops.ReduceL2, [self.axis], keepdims=True
        )
        return norm.equals(0).where(0, wide / norm).cast(x.dtype)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen
class MeanVarianceNormalization(ir.Op):
    """Standardizes over `axes`. Empty ones mean all. `epsilon` is added to the deviation."""

    traits = ir.Trait.NORMALIZATION | ir.Trait.ACCUMULATION
    family = ir.Family.NORMALIZATION

    axes: tuple[int, ...] = (0, 2, 3)
    epsilon: float = 1e-9

    def canonical(self, x: ir.Value) -> ir.Op:
        return self if x.shape is None else evolve(self, axes=self._axes(len(x.shape)))

    def infer(self, x: ir.Value) -> ir.TensorType:
        return ir.TensorType(require_dtype(x, ir.FLOATS), x.shape)

    def formula(self, x: ir.Term) -> ir.Term:
        deviations, _, variance = _moments_terms(x.widen(), self.axes or range(x.rank))
        return (deviations / (variance.sqrt() + self.epsilon)).cast(x.dtype)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        return evolve(self, axes=tuple(map(perm.index, self._axes(x.rank)))), operands

    def _axes(self, rank: int) -> Axes:
        return tuple(sorted(normal_axes(self.axes or range(rank), rank)))


@frozen
class LRN(ir.Op):
    """Divides by a power of the mean square over `size` neighboring channels."""

    traits = ir.Trait.NORMALIZATION | ir.Trait.ACCUMULATION
    family = ir.Family.NORMALIZATION

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def infer(self, x: ir.Value) -> ir.TensorType:
        if self.size < 1:
            raise Error(f"size must be positive, not {self.size}")
        return ir.TensorType(require_dtype(x, ir.FLOATS), require_min_rank(x, 2))

    def compute(self, x: ir.Array) -> ir.Array:
        wide = ir.widen(x)
        squares = wide * wide
        total = squares.copy()
        for distance in range(1, min(self.size // 2 + 1, x.shape[1])):
            total[:, :-distance] += squares[:, distance:]
            if 2 * distance < self.size:  # An even window reaches further up than down.
                total[:, distance:] += squares[:, :-distance]
        total *= self.alpha / self.size
        total += self.bias
        total **= self.beta
        return np.asarray(wide / total).astype(x.dtype, copy=False)

    def formula(self, x: ir.Term) -> ir.Term:
        """Adds shifted slices of the padded squares."""
        down, up = (self.size - 1) // 2, self.size // 2
        down, up = (int(min(side, symbolic.bounds(x.shape[1]).high)) for side in (down, up))
        reach = down + up
        if reach > _WIDEST_WINDOW:
            raise NotApplicable(f"its window is wider than {_WIDEST_WINDOW} channels")
        wide, spatial = x.widen(), [0] * (x.rank - 2)
        squares = (wide * wide).pad([0, down, *spatial], [0, up, *spatial])
        shifted = (squares.slice(1, start, start - reach or None) for start in range(reach + 1))
        total: ir.Term = reduce(operator.add, shifted)
        return (wide / (total * (self.alpha / self.size) + self.bias) ** self.beta).cast(x.dtype)


def _mean(x: ir.Term, axes: Iterable[int]) -> ir.Term:
    return x.reduce(ops.ReduceMean, axes, keepdims=True)


def _moments_terms(x: ir.Term, axes: Iterable[int]) -> tuple[ir.Term, ir.Term, ir.Term]:
    """The deviations from the mean, the mean, and the variance."""
    mean = _mean(x, axes)
    deviations = x - mean
    return deviations, mean, _mean(deviations * deviations, axes)


def _standardized(x: ir.Term, axes: Iterable[int], epsilon: float) -> ir.Term:
    deviations, _, variance = _moments_terms(x, axes)
    return deviations / (variance + epsilon).sqrt()


def _per_channel_term(parameter: ir.Term, x: ir.Term) -> ir.Term:
    """A vector in the type of `x`, shaped to broadcast along its second axis."""
    return parameter.cast(x.dtype).reshape([*parameter.shape, *[1] * (x.rank - 2)])


def _affine(x: ir.Term, scale: ir.Term, bias: ir.Term) -> ir.Term:
    return x * _per_channel_term(scale, x) + _per_channel_term(bias, x)


def with_stored_statistics(x: ir.Term, parameters: Iterable[ir.Term], epsilon: float) -> ir.Term:
    scale, bias, mean, variance = (one.cast(ir.working_dtype(x.dtype)) for one in parameters)
    factor = scale / (variance + epsilon).sqrt()
    return _affine(x, factor, bias - mean * factor)


def _prepared(op: TrailingNormalization, x: ir.Term) -> tuple[ir.Term, range]:
    # The axis is negative only if the rank is unknown.
    axes = range(op.axis, 0 if op.axis < 0 else x.rank)
    return x.cast(statistics_dtype(x.dtype, op.stash_type)), axes
