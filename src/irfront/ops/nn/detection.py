"""Operators on the boxes of object detectors."""

import math
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.kernels.arrays import allocate, first_outside, require_positions
from irfront.ops.kernels.interpolation import Taps, taps_around
from irfront.ops.terms import interpolation
from irfront.ops.terms.idioms import clamp
from irfront.ops.type_rules.checks import (
    require_dtype,
    require_rank,
    require_shape,
    require_single,
    same_dtype,
)

__all__ = ["MaxRoiPool", "NonMaxSuppression", "RoiAlign"]

_MAX_SAMPLES = 2**20
"""The most samples that RoiAlign takes along one side of a region."""

_BLOCK = 128
"""How many boxes NonMaxSuppression compares at a time."""


@frozen(kw_only=True)
class RoiAlign(ir.Op):
    """Pools bilinear samples of each region into a grid of bins.

    As in ONNX Runtime and ONNX's test data, mode "max" takes the greatest of the weighted
    corners of the samples, not the greatest sample.
    """

    input_roles = {"rois": ir.InputRole.POSITION}
    family = ir.Family.REDUCTION

    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel"
    mode: Literal["avg", "max"] = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0

    def infer(self, x: ir.Value, rois: ir.Value, batch_indices: ir.Value) -> ir.TensorType:
        require_dtype(batch_indices, ir.INDICES)
        bins = (self.output_height, self.output_width)
        pooled = _pooled_type(x, rois, 4, bins, self.spatial_scale)
        require_shape(batch_indices, (pooled.shape or ())[:1])
        if x.shape is not None:
            require_positions(batch_indices.known, x.shape[0])
        if not 0 <= self.sampling_ratio <= _MAX_SAMPLES // max(bins):
            raise Error(f"sampling_ratio {self.sampling_ratio} is negative or too large")
        return pooled

    def compute(self, x: ir.Array, rois: ir.Array, batch_indices: ir.Array) -> ir.Array:
        _, channels, height, width = x.shape
        y = allocate((len(rois), channels, self.output_height, self.output_width), x.dtype)
        _check_regions(rois, batch_indices, len(x))
        # With channels last, every gather copies long runs. Row and column -1 are zeros.
        images = np.pad(ir.widen(x).transpose(0, 2, 3, 1), [(0, 0), (0, 1), (0, 1), (0, 0)])
        images = np.ascontiguousarray(images)
        boxes = ir.widen(rois) * self.spatial_scale
        if self.coordinate_transformation_mode == "half_pixel":
            boxes -= 0.5
        pool = np.sum if self.mode == "avg" else np.max
        for out, image, (x1, y1, x2, y2) in zip(y, batch_indices, boxes, strict=True):
            rows = self._taps(y1, y2, self.output_height, height)
            columns = self._taps(x1, x2, self.output_width, width)
            used, places = np.unique(columns.indices, return_inverse=True)
            strips = images[image][rows.indices[..., None], used]
            strips = pool(strips * rows.weights[..., None, None], axis=0)
            cells = strips[:, places.reshape(columns.indices.shape)] * columns.weights[..., None]
            out[...] = pool(cells, axis=1).transpose(2, 0, 1)
        return y

    def formula(self, x: ir.Term, rois: ir.Term, batch_indices: ir.Term) -> ir.Term:
        boxes = rois.widen() * self.spatial_scale
        if self.coordinate_transformation_mode == "half_pixel":
            boxes = boxes - 0.5
        x1, y1, x2, y2 = (boxes.gather(k, 1).unsqueeze(1, 2) for k in range(4))
        rows = _bin_taps(self, y1, y2, self.output_height, x.size(x.shape[2]))
        columns = _bin_taps(self, x1, x2, self.output_width, x.size(x.shape[3]))
        taps = [
            interpolation.Taps(*(term.unsqueeze(2) for term in rows)),
            interpolation.Taps(*(term.unsqueeze(1) for term in columns)),
        ]
        images = batch_indices.cast(ir.INT64).unsqueeze(1, 2)
        pool = ir.Term.sum if self.mode == "avg" else ir.Term.max
        return (
            interpolation.blend_pixels(x.widen(), images, taps, pool).move_axis(-1, 1).cast(x.dtype)
        )

    def _taps(self, start: ir.Array, end: ir.Array, bins: int, length: int) -> Taps:
        """The taps [taps, bins] of all the samples of each bin along one axis."""
        extent = end - start
        if self.coordinate_transformation_mode == "output_half_pixel":
            extent = np.maximum(extent, 1)
        step = extent / bins
        if not self.sampling_ratio and not extent <= _MAX_SAMPLES:
            raise Error(f"a region that is {extent:g} pixels long is too large to sample")
        count = self.sampling_ratio or math.ceil(max(step, 0))
        if count == 0:
            return Taps(np.full((1, bins), -1), np.zeros((1, bins), step.dtype))
        within = (np.arange(count, dtype=step.dtype)[:, None] + 0.5) * step / count
        at = start + np.arange(bins, dtype=step.dtype) * step + within
        inside = (at >= -1) & (at <= length)
        # Keep only one of the samples that are outside in every bin, since all are 0.
        needed = inside.any(axis=1)
        needed[needed.argmin()] = True
        at, inside = at[needed], inside[needed]
        indices, weights = taps_around(np.where(inside, at.clip(0, length - 1), 0), "linear")
        indices = np.where(inside, np.minimum(indices, length - 1), -1)
        if self.mode == "avg":
            weights = weights / count
        return Taps(indices.reshape(-1, bins), weights.reshape(-1, bins))


@frozen
class MaxRoiPool(ir.Op):
    """The maximum in each bin of each region, whose corners are rounded to whole pixels."""

    input_roles = {"rois": ir.InputRole.POSITION}
    family = ir.Family.REDUCTION

    pooled_shape: tuple[int, ...]
    spatial_scale: float = 1.0

    def infer(self, x: ir.Value, rois: ir.Value) -> ir.TensorType:
        return _pooled_type(x, rois, 5, self.pooled_shape, self.spatial_scale)

    def compute(self, x: ir.Array, rois: ir.Array) -> ir.Array:
        y = allocate((len(rois), x.shape[1], *self.pooled_shape), x.dtype)
        rois = ir.widen(rois)
        _check_regions(rois, np.trunc(rois[:, 0]), len(x))
        scaled = (rois[:, 1:] * self.spatial_scale).astype(float)
        corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(rois.dtype)
        images = np.ascontiguousarray(ir.widen(x).transpose(0, 2, 3, 1))
        for out, image, (x1, y1, x2, y2) in zip(y, rois[:, 0].astype(int), corners, strict=True):
            columns = _bins(x1, x2, self.pooled_shape[1], x.shape[3])
            for i, rows in enumerate(_bins(y1, y2, self.pooled_shape[0], x.shape[2])):
                for j, within in enumerate(columns):
                    cell = images[image, rows, within]
                    out[:, i, j] = cell.max(axis=(0, 1)) if cell.size else 0
        return y

    def formula(self, x: ir.Term, rois: ir.Term) -> ir.Term:
        rois = rois.widen()
        scaled = rois * self.spatial_scale
        whole = abs(scaled).floor()
        away = (abs(scaled) - whole < 0.5).where(whole, whole + 1)
        corners = (scaled < 0).where(-away, away)
        x1, y1, x2, y2 = (corners.gather(k, 1).unsqueeze(1, 2) for k in range(1, 5))
        rows = _bin_pixels(y1, y2, self.pooled_shape[0], x.size(x.shape[2])).unsqueeze(2)
        columns = _bin_pixels(x1, x2, self.pooled_shape[1], x.size(x.shape[3])).unsqueeze(1)
        images = rois.gather(0, 1).cast(ir.INT64).unsqueeze(1, 2, 3, 4)
        pixels = interpolation.read_pixels(x, images, interpolation.crossed([rows, columns]))
        return pixels.reduce(ops.ReduceMax, [3, 4]).move_axis(-1, 1)


@frozen
class NonMaxSuppression(ir.Op):
    """For each image and class, picks the best boxes that do not overlap a better pick too much.

    As in ONNX Runtime, a score must exceed `score_threshold`, and of equal scores the earlier
    box comes first.
    """

    traits = ir.Trait.DISCONTINUOUS
    input_roles = {"boxes": ir.InputRole.POSITION}
    family = ir.Family.REDUCTION

    center_point_box: bool = False

    def infer(
        self,
        boxes: ir.Value,
        scores: ir.Value,
        max_output_boxes_per_class: ir.Value | None = None,
        iou_threshold: ir.Value | None = None,
        score_threshold: ir.Value | None = None,
    ) -> ir.TensorType:
        require_dtype(boxes, {ir.FLOAT32})
        same_dtype(boxes, scores, iou_threshold, score_threshold)
        batch, _, count = require_rank(scores, 3)
        require_shape(boxes, (batch, count, 4))
        for scalar in (max_output_boxes_per_class, iou_threshold, score_threshold):
            require_single(scalar)
        if max_output_boxes_per_class is None:
            return ir.TensorType(ir.INT64, (0, 3))
        require_dtype(max_output_boxes_per_class, {ir.INT64})
        return ir.TensorType(ir.INT64, (symbolic.fresh("selected"), 3))

    def compute(
        self,
        boxes: ir.Array,
        scores: ir.Array,
        max_output_boxes_per_class: ir.Array | None = None,
        iou_threshold: ir.Array | None = None,
        score_threshold: ir.Array | None = None,
    ) -> ir.Array:
        limit = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
        overlap = 0.0 if iou_threshold is None else iou_threshold.item()
        if not 0 <= overlap <= 1:
            raise Error(f"iou_threshold must lie between 0 and 1, not {overlap:g}")
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.center_point_box:
            low, high = first - second / 2, first + second / 2
        else:
            low, high = np.minimum(first, second), np.maximum(first, second)
        corners = np.concatenate([low, high], axis=2).swapaxes(1, 2)
        selected = []
        for image, kind in np.ndindex(scores.shape[:2]):
            score = scores[image, kind]
            candidates = np.arange(len(score))
            if score_threshold is not None:
                candidates = candidates[score > score_threshold.item()]
            ranked = candidates[np.argsort(-score[candidates], kind="stable")]
            picks = _pick(corners[image], ranked, limit, overlap)
            selected += [(image, kind, box) for box in picks]
        return np.array(selected, ir.INT64).reshape(-1, 3)


def _pooled_type(
    x: ir.Value, rois: ir.Value, columns: int, bins: tuple[int, ...], scale: float
) -> ir.TensorType:
    require_dtype(x, ir.FLOATS)
    count, _ = require_rank(rois, 2)
    require_shape(rois, (count, columns))
    if len(bins) != 2 or min(bins) < 1:
        raise Error(f"the output needs a positive height and width, not {list(bins)}")
    if not math.isfinite(scale):
        raise Error(f"spatial_scale must be finite, not {scale}")
    return ir.TensorType(same_dtype(x, rois), (count, require_rank(x, 4)[1], *bins))


def _check_regions(rois: ir.Array, images: ir.Array, batch: int) -> None:
    if not np.isfinite(rois).all():
        raise Error("the regions must be finite")
    if (invalid := first_outside(images, batch)) is not None:
        raise Error(f"a region lies in image {invalid:g}, but the batch has {batch}")


def _bins(first: ir.Array, last: ir.Array, bins: int, length: int) -> list[slice]:
    """The pixels that each bin touches along one axis."""
    edges = np.arange(bins + 1, dtype=first.dtype) * (np.maximum(last - first + 1, 1) / bins)
    starts = (np.floor(edges[:-1]) + first).clip(0, length).astype(int)
    stops = (np.ceil(edges[1:]) + first).clip(0, length).astype(int)
    return list(map(slice, starts, stops))


def _pick(corners: ir.Array, ranked: ir.Array, limit: int, overlap: float) -> list[int]:
    """Go down the ranking, and take each box that overlaps no earlier pick."""
    picks: list[int] = []
    for start in range(0, len(ranked), _BLOCK):
        if len(picks) >= limit:
            break
        block = ranked[start : start + _BLOCK]
        earlier = _overlaps(corners.take(picks, axis=1), corners.take(block, axis=1))
        block = block[~(earlier > overlap).any(axis=0)]
        boxes = corners.take(block, axis=1)
        suppresses = _overlaps(boxes, boxes) > overlap
        suppressed = np.zeros(len(block), bool)
        for k, box in enumerate(block.tolist()):
            if not suppressed[k]:
                picks.append(box)
                suppressed |= suppresses[k]
    return picks[:limit]


def _overlaps(first: ir.Array, second: ir.Array) -> ir.Array:
    """The intersection over union of each pair, from [4, boxes] with the low corner first."""
    first = first[..., None]
    low, high = np.maximum(first[:2], second[:2, None]), np.minimum(first[2:], second[2:, None])
    shared = np.maximum(high - low, 0).prod(axis=0)
    areas = [(boxes[2:] - boxes[:2]).prod(axis=0) for boxes in (first, second)]
    return np.asarray(shared / (areas[0] + areas[1] - shared))


def _bin_taps(
    op: RoiAlign, start: ir.Term, end: ir.Term, bins: int, length: ir.Term
) -> interpolation.Taps:
    """The taps [regions, bins, taps]. Every region gets as many as the largest one needs."""
    extent = end - start
    if op.coordinate_transformation_mode == "output_half_pixel":
        extent = extent.maximum(1)
    step = extent / bins
    count = step.constant(op.sampling_ratio) if op.sampling_ratio else step.ceil()
    samples = _counting_to_largest(count).cast(step.dtype)
    # Extra samples repeat the last one, which does not change a maximum. In a mean they weigh 0.
    within = (samples.minimum(count - 1) + 0.5) * step / count
    at = start + step.arange(bins).cast(step.dtype).unsqueeze(1) * step + within
    size = interpolation.untracked_cast(length, step.dtype)
    counted = (samples < count) if op.mode == "avg" else (count > 0)
    inside = (at >= -1) & (at <= size) & counted
    indices, weights = interpolation.taps_around(inside.where(clamp(at, 0, size - 1), 0), "linear")
    indices = inside.unsqueeze(-1).where(indices.minimum(length - 1), -1)
    if op.mode == "avg":
        weights = weights / count.maximum(1).unsqueeze(-1)
    shape = (start.shape[0], bins, 2 * samples.shape[0])
    return interpolation.Taps(indices.reshape(shape), weights.reshape(shape))


def _bin_pixels(first: ir.Term, last: ir.Term, bins: int, length: ir.Term) -> ir.Term:
    """The indices [regions, bins, pixels]. Short bins repeat their last; empty ones lie outside."""
    step = (last - first + 1).maximum(1) / bins
    index = step.arange(bins).cast(step.dtype).unsqueeze(1)
    size = interpolation.untracked_cast(length, step.dtype)
    start = clamp((index * step).floor() + first, 0, size)
    stop = clamp(((index + 1) * step).ceil() + first, 0, size)
    pixels = (start + _counting_to_largest(stop - start).cast(step.dtype)).minimum(stop - 1)
    return (start < stop).where(pixels, -1).cast(ir.INT64)


def _counting_to_largest(counts: ir.Term) -> ir.Term:
    """The range up to the largest of `counts`, with at least one element."""
    largest = counts.reduce(ops.ReduceMax, range(counts.rank)).maximum(1)
    return counts.arange(largest.cast(ir.INT64))
