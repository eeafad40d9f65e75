"""Operators that read images at computed positions, as Gathers from a table of pixels."""

from irfront import ops
from irfront.ir.dtypes import FLOAT64, INT64
from irfront.ops.kernels.interpolation import blends_in_float64
from irfront.ops.terms.idioms import clamp
from irfront.ops.terms.term import Term, concat
from irfront.passes.lowering.decompositions.interpolation import (
    Taps,
    blend_pixels,
    blendable,
    bounded,
    ceil,
    counting_along,
    crossed,
    read_pixels,
    restored,
    taps_around,
    untracked_cast,
)
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import product


@formula(ops.GridSample)
def grid_sample_as_gather(op: ops.GridSample, x: Term, grid: Term) -> Term:
    grid = grid.cast(FLOAT64) if blends_in_float64(x.dtype, op.mode) else grid.widen()
    images = counting_along(x, x.shape[0], 0, x.rank - 1)
    lengths = [x.size(size) for size in x.shape[2:]]
    positions = []
    for k, length in enumerate(lengths):
        unit = grid.gather(len(lengths) - 1 - k, x.rank - 1) + 1
        size = untracked_cast(length, grid.dtype)
        positions.append(
            bounded(unit / 2 * (size - 1) if op.align_corners else (unit * size - 1) / 2)
        )
    if op.mode == "nearest":
        nearest = [at.apply(ops.Round()).cast(INT64) for at in positions]
        indices = [_padded(op, *pair) for pair in zip(nearest, lengths, strict=True)]
        return read_pixels(x, images, indices).move_axis(-1, 1)
    taps = []
    for at, length in zip(positions, lengths, strict=True):
        wanted, weights = taps_around(at, op.mode)
        taps.append(Taps(_padded(op, wanted, length), weights))
    blended = blend_pixels(blendable(x), images, taps)
    return restored(blended, x.dtype, rounds=False).move_axis(-1, 1)


def _padded(op: ops.GridSample, indices: Term, length: Term) -> Term:
    if op.padding_mode == "zeros":
        return indices
    if op.padding_mode == "border":
        return clamp(indices, 0, length - 1)
    period = (2 * (length - 1) if op.align_corners else 2 * length).maximum(1)
    return (indices % period).minimum(((0 if op.align_corners else -1) - indices) % period)


@formula(ops.AffineGrid)
def affine_grid_as_product(op: ops.AffineGrid, theta: Term, size: Term) -> Term:
    """Works on a flat list of points, so that even their rank may be known only at run time."""
    batch, rank, _ = theta.shape
    axes = theta.arange(rank)
    lengths = size.gather(-1 - axes)  # innermost first, like the coordinates
    strides = (axes < axes.unsqueeze(1)).where(lengths, 1).reduce(ops.ReduceProd, [1])
    points = theta.arange(lengths.reduce(ops.ReduceProd, [0])).unsqueeze(1)
    matrices = theta.widen().transpose(0, 2, 1)
    steps = (points / strides.maximum(1) % lengths.maximum(1)).cast(matrices.dtype)
    spans = lengths.cast(matrices.dtype)
    units = (2 * steps + 1 - spans) / ((spans - 1).maximum(1) if op.align_corners else spans)
    grid = units @ matrices.gather(axes, 1) + matrices.gather([-1], 1)
    shape = concat([theta.sizes([batch]), size.slice(0, 2, None), theta.sizes([rank])])
    return grid.reshape(shape).cast(theta.dtype)


@formula(ops.DeformConv)
def deform_conv_as_product(
    op: ops.DeformConv,
    x: Term,
    w: Term,
    offset: Term,
    bias: Term | None = None,
    mask: Term | None = None,
) -> Term:
    (batch, channels, *sizes), (filters, depth, *kernel) = x.shape, w.shape
    axes = op.undeformed().axes(sizes, kernel)
    counts, rank = offset.shape[2:], len(axes) + 2
    images, taps = batch * op.offset_group, product(kernel)
    offsets = offset.widen().reshape((images, taps, len(axes), *counts))
    around = []
    for k, axis in enumerate(axes):
        tap = counting_along(x, taps, 1, rank) / product(kernel[k + 1 :]) % kernel[k]
        start = counting_along(x, counts[k], k + 2, rank) * axis.stride - axis.begin
        resting = (start + tap * axis.dilation).cast(offsets.dtype)
        around.append(taps_around(bounded(offsets.gather(k, 2) + resting), "linear"))
    grouped = x.widen().reshape((images, channels // op.offset_group, *sizes))
    samples = blend_pixels(grouped, counting_along(x, images, 0, rank), around).move_axis(-1, 1)
    if mask is not None:
        samples = samples * mask.widen().reshape((images, 1, taps, *counts))
    columns = samples.reshape((batch, op.group, depth * taps, product(counts)))
    y = w.widen().reshape((op.group, filters // op.group, depth * taps)) @ columns
    y = y.reshape((batch, filters, *counts))
    if bias is not None:
        y = y + bias.widen().unsqueeze(*range(1, rank - 1))
    return y.cast(x.dtype)


@formula(ops.RoiAlign)
def roi_align_as_gather(op: ops.RoiAlign, x: Term, rois: Term, batch_indices: Term) -> Term:
    boxes = rois.widen() * op.spatial_scale
    if op.coordinate_transformation_mode == "half_pixel":
        boxes = boxes - 0.5
    x1, y1, x2, y2 = (boxes.gather(k, 1).unsqueeze(1, 2) for k in range(4))
    rows = _bin_taps(op, y1, y2, op.output_height, x.size(x.shape[2]))
    columns = _bin_taps(op, x1, x2, op.output_width, x.size(x.shape[3]))
    taps = [
        Taps(*(term.unsqueeze(2) for term in rows)),
        Taps(*(term.unsqueeze(1) for term in columns)),
    ]
    images = batch_indices.cast(INT64).unsqueeze(1, 2)
    pool = ops.ReduceSum if op.mode == "avg" else ops.ReduceMax
    return blend_pixels(x.widen(), images, taps, pool).move_axis(-1, 1).cast(x.dtype)


def _bin_taps(op: ops.RoiAlign, start: Term, end: Term, bins: int, length: Term) -> Taps:
    """The taps [regions, bins, taps]. Every region gets as many as the largest one needs."""
    extent = end - start
    if op.coordinate_transformation_mode == "output_half_pixel":
        extent = extent.maximum(1)
    step = extent / bins
    count = step.constant(op.sampling_ratio) if op.sampling_ratio else ceil(step)
    samples = _counting_to_largest(count).cast(step.dtype)
    # Spare samples repeat the last one, which is harmless to a maximum, and weigh 0 in a mean.
    within = (samples.minimum(count - 1) + 0.5) * step / count
    at = start + step.arange(bins).cast(step.dtype).unsqueeze(1) * step + within
    size = untracked_cast(length, step.dtype)
    counted = (samples < count) if op.mode == "avg" else (count > 0)
    inside = (at >= -1) & (at <= size) & counted
    indices, weights = taps_around(inside.where(clamp(at, 0, size - 1), 0), "linear")
    indices = inside.unsqueeze(-1).where(indices.minimum(length - 1), -1)
    if op.mode == "avg":
        weights = weights / count.maximum(1).unsqueeze(-1)
    shape = (start.shape[0], bins, 2 * samples.shape[0])
    return Taps(indices.reshape(shape), weights.reshape(shape))


@formula(ops.MaxRoiPool)
def max_roi_pool_as_gather(op: ops.MaxRoiPool, x: Term, rois: Term) -> Term:
    rois = rois.widen()
    scaled = rois * op.spatial_scale
    whole = abs(scaled).floor()
    away = (abs(scaled) - whole < 0.5).where(whole, whole + 1)
    corners = (scaled < 0).where(-away, away)
    x1, y1, x2, y2 = (corners.gather(k, 1).unsqueeze(1, 2) for k in range(1, 5))
    rows = _bin_pixels(y1, y2, op.pooled_shape[0], x.size(x.shape[2])).unsqueeze(2)
    columns = _bin_pixels(x1, x2, op.pooled_shape[1], x.size(x.shape[3])).unsqueeze(1)
    images = rois.gather(0, 1).cast(INT64).unsqueeze(1, 2, 3, 4)
    pixels = read_pixels(x, images, crossed([rows, columns]))
    return pixels.reduce(ops.ReduceMax, [3, 4]).move_axis(-1, 1)


def _bin_pixels(first: Term, last: Term, bins: int, length: Term) -> Term:
    """The indices [regions, bins, pixels]. Short bins repeat their last; empty ones lie outside."""
    step = (last - first + 1).maximum(1) / bins
    index = step.arange(bins).cast(step.dtype).unsqueeze(1)
    size = untracked_cast(length, step.dtype)
    start = clamp((index * step).floor() + first, 0, size)
    stop = clamp(ceil((index + 1) * step) + first, 0, size)
    pixels = (start + _counting_to_largest(stop - start).cast(step.dtype)).minimum(stop - 1)
    return (start < stop).where(pixels, -1).cast(INT64)


def _counting_to_largest(counts: Term) -> Term:
    """The range up to the largest of `counts`, with at least one element."""
    largest = counts.reduce(ops.ReduceMax, range(counts.rank)).maximum(1)
    return counts.arange(largest.cast(INT64))
