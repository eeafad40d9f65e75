"""The formula of Resize: one Gather along each axis, with weights if it blends."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import and_
from typing import NamedTuple

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.interpreter import run
from irfront.ops.kernels.interpolation import RADIUS, blends_in_float64
from irfront.ops.terms.idioms import clamp
from irfront.ops.terms.interpolation import (
    blendable,
    bounded,
    restored,
    taps_around,
    untracked_cast,
)
from irfront.ops.type_rules.resize_sizes import TIE, known_scales, resize_target, scaled_size

_LONGEST_TABLE = 2**18


class _Axis(NamedTuple):
    """The scalars that say how one axis is resized."""

    length: ir.Term
    size: ir.Term
    scale: ir.Term
    start: ir.Term
    end: ir.Term


def resized(
    op: ops.Resize,
    x: ir.Term,
    roi: ir.Term | None = None,
    scales: ir.Term | None = None,
    sizes: ir.Term | None = None,
    *,
    shift: float = 0.0,
) -> ir.Term:
    """What `op` gives if it reads `shift` elements further along each axis that changes."""
    axes = dict(_changing_axes(op, x, roi, scales, sizes))
    if not axes:
        return x
    sampler = _Sampler(op, blends_in_float64(x.dtype, op.mode), shift)
    y = x if op.mode == "nearest" else blendable(x)
    for axis, scalars in axes.items():
        if op.mode == "nearest":
            (indices,) = _tables(sampler.nearest, scalars)
            y = y.gather(indices, axis)
        else:
            indices, weights = _tables(sampler.taps, scalars)
            y = (y.gather(indices, axis) * _with_axes(weights, x.rank - axis - 1)).sum([axis + 1])
    y = y if op.mode == "nearest" else restored(y, x.dtype, rounds=True)
    if op.crops:
        fill = x.constant(op.extrapolation_value, ir.FLOAT64 if x.dtype in ir.INTEGERS else x.dtype)
        for axis, scalars in axes.items():
            (outside,) = _tables(sampler.outside, scalars)
            outside = _with_axes(outside, x.rank - axis - 1)
            y = outside.where(restored(fill, x.dtype, rounds=False), y)
    return y


def _changing_axes(
    op: ops.Resize, x: ir.Term, roi: ir.Term | None, scales: ir.Term | None, sizes: ir.Term | None
) -> Iterator[tuple[int, _Axis]]:
    """The axes that are not known to stay as they are."""
    axes = op.resized_axes(x.rank)
    lengths = [x.size(x.shape[axis]) for axis in axes]
    target = ir.Term(
        x.b, resize_target(*(term.value if term else None for term in (scales, sizes)))
    )
    given = [target.gather(k) for k in range(len(axes))]
    if target.dtype == ir.INT64:
        after, factors = _fitted(op, lengths, given)
        contents = ir.contents_of(target.value)
        asked = [None] * len(axes) if contents is None else contents
        same = [
            op.keep_aspect_ratio_policy == "stretch"
            and size is not None
            and bool(symbolic.is_equal(size, x.shape[axis]))
            for axis, size in zip(axes, asked, strict=True)
        ]
    else:
        known = known_scales(target.value, len(axes))
        exact = [scaled_size(x.shape[axis], scale) for axis, scale in zip(axes, known, strict=True)]
        after = [
            _scaled(length, scale) if size is None else x.size(size)
            for length, scale, size in zip(lengths, given, exact, strict=True)
        ]
        factors, same = given, [scale == 1 for scale in known]
    if roi is None or not op.crops:
        roi = x.constant([0] * len(axes) + [1] * len(axes), ir.FLOAT32)
    for k, axis in enumerate(axes):
        start, end = roi.gather(k), roi.gather(k + len(axes))
        if not (same[k] and start.known == 0 and end.known == 1):
            yield axis, _Axis(lengths[k], after[k], factors[k], start, end)


def _scaled(length: ir.Term, scale: ir.Term) -> ir.Term:
    return scale.equals(1).where(
        length, (untracked_cast(length, ir.FLOAT32) * scale).cast(ir.INT64)
    )


def _fitted(
    op: ops.Resize, lengths: list[ir.Term], sizes: list[ir.Term]
) -> tuple[list[ir.Term], list[ir.Term]]:
    """The sizes and scales of axes that are asked to have `sizes`."""
    scales = [
        length.equals(0).where(
            1, untracked_cast(size, ir.FLOAT32) / untracked_cast(length, ir.FLOAT32)
        )
        for length, size in zip(lengths, sizes, strict=True)
    ]
    if op.keep_aspect_ratio_policy == "stretch" or not scales:
        return sizes, scales
    extreme = ops.Min() if op.keep_aspect_ratio_policy == "not_larger" else ops.Max()
    scale = scales[0].apply(extreme, *scales[1:])
    exact = [untracked_cast(length, ir.FLOAT32) * scale for length in lengths]
    return [(size.cast(ir.FLOAT64) + 0.5).cast(ir.INT64) for size in exact], [scale] * len(scales)


def _tables(make: Callable[[_Axis], tuple[ir.Term, ...]], axis: _Axis) -> tuple[ir.Term, ...]:
    """`make(axis)`, folded to constants if the axis is static and the tables are small."""
    arrays = [scalar.known for scalar in axis if scalar.known is not None]
    if len(arrays) < len(axis) or max(arrays[:2]) > _LONGEST_TABLE:
        return make(axis)
    scratch = ir.Builder()
    tables = make(_Axis(*(ir.Term(scratch, scratch.constant(array)) for array in arrays)))
    results = run(scratch.finish(table.value for table in tables), {})
    return tuple(axis.size.constant(result, result.dtype) for result in results)


def _with_axes(table: ir.Term, count: int) -> ir.Term:
    """`table` with `count` axes of size 1 at its end. A constant stays constant."""
    if (array := table.value.constant) is None:
        return table.unsqueeze(*range(-count, 0))
    return table.constant(array.reshape(*array.shape, *[1] * count))


@frozen
class _Sampler:
    """Makes the tables that say what each output element reads along one axis."""

    op: ops.Resize
    precise: bool
    shift: float

    def nearest(self, axis: _Axis) -> tuple[ir.Term]:
        """The indices [size]."""
        at = self._positions(axis)
        below, above = at.floor(), at.ceil()
        match self.op.nearest_mode:
            case "floor":
                whole = below
            case "ceil":
                whole = above
            case "round_prefer_floor":
                whole = (at - below - 0.5 > TIE).where(above, below)
            case "round_prefer_ceil":
                whole = (at - below - 0.5 < -TIE).where(below, above)
        indices = clamp(whole.cast(ir.INT64), 0, axis.length - 1)
        return (_unless_same(axis, at.arange(axis.size), indices),)

    def taps(self, axis: _Axis) -> tuple[ir.Term, ir.Term]:
        """The indices and weights [size, taps]."""
        op, at = self.op, self._positions(axis)
        reach, shrink = at.size(RADIUS[op.mode]), None
        if op.antialias:
            shrink = axis.size.equals(0).where(1, axis.scale.minimum(1)).cast(at.dtype)
            reach = (reach.cast(at.dtype) / shrink).ceil().cast(ir.INT64)
        steps = at.arange(2 * reach) + (1 - reach)
        wanted, weights = taps_around(
            at, op.mode, cubic_a=op.cubic_coeff_a, steps=steps, shrink=shrink
        )
        indices = clamp(wanted, 0, axis.length - 1)
        if op.exclude_outside:
            weights = indices.equals(wanted).where(weights, 0)
        if op.exclude_outside or op.antialias:
            weights = weights / weights.sum([1], keepdims=True)
        # On an unchanged axis, all taps share one element: a zero weight times infinity is NaN.
        own, share = at.arange(axis.size).unsqueeze(1), 0.5 / reach.cast(weights.dtype)
        return _unless_same(axis, own, indices), _unless_same(axis, share, weights)

    def outside(self, axis: _Axis) -> tuple[ir.Term]:
        """Which of the positions [size] lie outside the input."""
        at = _unless_same(axis, 0, self._positions(axis))
        return ((at < 0) | (at > axis.length.cast(at.dtype) - 1),)

    def _positions(self, axis: _Axis) -> ir.Term:
        dtype = ir.FLOAT64 if self.precise else ir.FLOAT32
        length, size, scale, start, end = (untracked_cast(scalar, dtype) for scalar in axis)
        at = size.arange(axis.size).cast(dtype)
        if self.precise:
            ratio = axis.size.cast(ir.FLOAT32) / axis.length.cast(ir.FLOAT32)
            scale = ratio.equals(axis.scale).where(size / length, scale)
        match self.op.coordinate_transformation_mode:
            case "asymmetric":
                at = at / scale
            case "align_corners":
                at = at * (length - 1) / (size - 1).maximum(1)
            case "tf_crop_and_resize":
                spread = start * (length - 1) + at * (end - start) * (length - 1) / (size - 1)
                at = bounded((size > 1).where(spread, 0.5 * (start + end) * (length - 1)))
            case "half_pixel_symmetric":
                offset = (length / 2 * (1 - size / (scale * length))).cast(ir.FLOAT64)
                at = (offset + (at.cast(ir.FLOAT64) + 0.5) / scale.cast(ir.FLOAT64) - 0.5).cast(
                    dtype
                )
            case "pytorch_half_pixel":
                at = (size > 1).where((at + 0.5) / scale - 0.5, 0)
            case "half_pixel":
                at = (at + 0.5) / scale - (0.5 - self.shift)
        return at


def _unless_same(axis: _Axis, if_same: ir.Term | float, otherwise: ir.Term) -> ir.Term:
    """`otherwise`, unless the axis turns out at run time to be unchanged."""
    tests = [axis.scale.equals(1), axis.start.equals(0), axis.end.equals(1)]
    if any(test.known is not None and not test.known for test in tests):
        return otherwise
    same, *others = [test for test in tests if test.known is None] or tests[:1]
    return reduce(and_, others, same).where(if_same, otherwise)
