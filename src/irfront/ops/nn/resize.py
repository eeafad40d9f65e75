"""Resize, and its forerunner Upsample."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.kernels.arrays import allocate
from irfront.ops.kernels.interpolation import (
    Mode,
    Taps,
    blend,
    blends_in_float64,
    bounded,
    pick,
    require_blendable,
    restored,
    taps_around,
)
from irfront.ops.terms.resize import resized
from irfront.ops.type_rules.checks import (
    normal_axes,
    require_dtype,
    require_shape,
    unknown_shape,
    with_size,
)
from irfront.ops.type_rules.operands import as_numbers, as_size, unknown_entries, vector_entries
from irfront.ops.type_rules.resize_sizes import (
    NOT_BOTH,
    TIE,
    Policy,
    fit,
    known_scales,
    resize_target,
    scaled_length,
    scaled_size,
)

__all__ = ["Resize", "Upsample"]


class _Axis(NamedTuple):
    """How one axis is resized."""

    axis: int
    length: int
    size: int
    scale: float
    start: float
    end: float


@frozen(kw_only=True)
class Resize(ir.Op):
    """Resamples a tensor to other sizes, which are given directly or as scales.

    As in ONNX Runtime, sizes and positions are worked out in float32 (positions in float64 when
    float64 or integers are blended), a position within 1e-6 of halfway counts as halfway, and
    `roi` does not enter into the size that a scale gives. Unlike there, blended integers are
    always rounded to even and saturated, and an axis that keeps its size is still cropped, or
    resampled if its scale is not 1.
    """

    input_roles = {"scales": ir.InputRole.SCALE, "sizes": ir.InputRole.SIZE}

    mode: Mode = "nearest"
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ] = "half_pixel"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = (
        "round_prefer_floor"
    )
    antialias: bool = False
    axes: tuple[int, ...] | None = None
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: Policy = "stretch"

    @property
    def crops(self) -> bool:
        """Whether the input `roi` is used."""
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def resized_axes(self, rank: int) -> tuple[int, ...]:
        """The axes that `roi`, `scales` and `sizes` refer to."""
        return normal_axes(self.axes or range(rank), rank)

    def canonical(self, x: ir.Value, *operands: Any) -> ir.Op:
        if self.axes is None or (self.axes and x.shape is None):
            return self
        return evolve(self, axes=self.resized_axes(len(x.dims)) if self.axes else None)

    def infer(
        self,
        x: ir.Value,
        roi: ir.Value | None = None,
        scales: ir.Value | None = None,
        sizes: ir.Value | None = None,
    ) -> ir.TensorType:
        require_blendable(
            require_dtype(x, ir.NUMBERS | ir.COMPLEX | {ir.BOOL, ir.STRING}), self.mode
        )
        target = resize_target(scales, sizes)
        require_dtype(target, {ir.INT64 if target is sizes else ir.FLOAT32})
        if self.crops:
            self._check_crop(x, roi)
        shape = x.shape
        if shape is None:
            if self.axes or not symbolic.is_static(target.shape) or len(target.shape) != 1:
                return ir.TensorType(x.dtype, None)
            shape = unknown_shape(min(target.shape[0], ir.MAX_RANK))
        axes = self.resized_axes(len(shape))
        require_shape(target, (len(axes),))
        require_shape(roi if self.crops else None, (2 * len(axes),))
        before = tuple(shape[axis] for axis in axes)
        if target is sizes:
            after = self._fitted(before, target)
        else:
            after = list(map(scaled_size, before, known_scales(target, len(axes))))
        for axis, size in zip(axes, after, strict=True):
            shape = with_size(shape, axis, symbolic.fresh("resized") if size is None else size)
        return ir.TensorType(x.dtype, shape)

    def _check_crop(self, x: ir.Value, roi: ir.Value | None) -> None:
        if roi is None:
            raise Error("tf_crop_and_resize needs the input roi")
        require_dtype(roi, ir.FLOATS)
        if x.dtype == ir.STRING:
            raise Error("tf_crop_and_resize cannot fill strings with its extrapolation_value")

    def _fitted(self, before: ir.Shape, sizes: ir.Value) -> Sequence[symbolic.Size | None]:
        entries = vector_entries(sizes) or unknown_entries(sizes, len(before))
        if symbolic.is_static(before) and (asked := as_numbers(entries)) is not None:
            return fit(before, asked, self.keep_aspect_ratio_policy)[0]
        if self.keep_aspect_ratio_policy == "stretch":
            return [as_size(entry, "a size") for entry in entries]
        return [None] * len(before)

    def compute(
        self,
        x: ir.Array,
        roi: ir.Array | None = None,
        scales: ir.Array | None = None,
        sizes: ir.Array | None = None,
    ) -> ir.Array:
        plan = self._plan(x.shape, roi, scales, sizes)
        if not plan:
            return x
        resized = {step.axis: step.size for step in plan}
        y = allocate([resized.get(axis, length) for axis, length in enumerate(x.shape)], x.dtype)
        if y.size == 0:
            return y
        precise = blends_in_float64(x.dtype, self.mode)
        positions = [self._positions(step, ir.FLOAT64 if precise else ir.FLOAT32) for step in plan]
        if self.mode == "nearest":
            pick(x, y, dict(zip(resized, map(self._nearest, positions), strict=True)))
        else:
            blend(x, y, dict(zip(resized, map(self._taps, plan, positions), strict=True)))
        if self.crops:
            fill = restored(np.array(self.extrapolation_value), x.dtype, np.trunc)
            for step, at in zip(plan, positions, strict=True):
                np.moveaxis(y, step.axis, 0)[(at < 0) | (at > step.length - 1)] = fill
        return y

    def formula(self, x: ir.Term, *operands: ir.Term | None) -> ir.Term:
        return resized(self, x, *operands)

    def taps(self, shape: tuple[int, ...], *operands: ir.Array | None) -> dict[int, Taps]:
        """Internal: what a blend of float32 reads along each axis that changes."""
        plan = self._plan(shape, *operands)
        return {step.axis: self._taps(step, self._positions(step, ir.FLOAT32)) for step in plan}

    def _plan(
        self,
        shape: tuple[int, ...],
        roi: ir.Array | None,
        scales: ir.Array | None,
        sizes: ir.Array | None,
    ) -> list[_Axis]:
        """The axes that change, in the order that is fastest."""
        axes = self.resized_axes(len(shape))
        lengths = [shape[axis] for axis in axes]
        if sizes is not None and sizes.size and scales is not None and scales.size:
            raise Error(NOT_BOTH)
        if sizes is not None and (sizes.size or scales is None):
            after, scales = fit(lengths, sizes.tolist(), self.keep_aspect_ratio_policy)
        elif scales is not None:
            after = list(map(scaled_length, lengths, scales.tolist()))
        crop = roi.astype(float) if self.crops and roi is not None else np.repeat([0, 1], len(axes))
        starts, ends = crop.reshape(2, len(axes)).tolist()
        steps = zip(axes, lengths, after, np.asarray(scales).tolist(), starts, ends, strict=True)
        changing = [
            step
            for step in map(_Axis._make, steps)
            if (step.size, step.scale, step.start, step.end) != (step.length, 1, 0, 1)
        ]
        # Inner axes are the slowest to gather along, so they go when the tensor is smallest.
        return sorted(changing, key=lambda s: (1, -s.axis) if s.size > s.length else (0, s.axis))

    def _positions(self, step: _Axis, dtype: ir.DType) -> ir.Array:
        """Where each output element lies in the input."""
        length, size, scale, start, end = np.array(step[1:], dtype)
        at = np.arange(step.size).astype(dtype)
        if dtype == ir.FLOAT64 and np.float32(size) / np.float32(length) == scale:
            scale = size / length  # the ratio that the float32 scale stands for
        match self.coordinate_transformation_mode:
            case "asymmetric":
                at = at / scale
            case "align_corners":
                at = at * (length - 1) / max(size - 1, 1)
            case "tf_crop_and_resize" if size == 1:
                at = at + 0.5 * (start + end) * (length - 1)
            case "tf_crop_and_resize":
                at = start * (length - 1) + at * (end - start) * (length - 1) / (size - 1)
            case "half_pixel_symmetric":
                offset = length / 2 * (1 - size / (scale * length))
                at = (offset + (at.astype(ir.FLOAT64) + 0.5) / scale - 0.5).astype(dtype)
            case "pytorch_half_pixel" if size == 1:
                pass
            case _:
                at = (at + 0.5) / scale - 0.5
        return bounded(at)

    def _nearest(self, positions: ir.Array) -> ir.Array:
        halfway = 0.5 + TIE if self.nearest_mode.startswith("round") else 0.0
        exact = positions.astype(ir.FLOAT64)
        down = self.nearest_mode in ("floor", "round_prefer_ceil")
        return np.asarray(np.floor(exact + halfway) if down else np.ceil(exact - halfway), ir.INT64)

    def _taps(self, step: _Axis, positions: ir.Array) -> Taps:
        shrink = min(step.scale, 1.0) if self.antialias else 1.0
        indices, weights = taps_around(
            positions, self.mode, cubic_a=self.cubic_coeff_a, shrink=shrink
        )
        if self.exclude_outside:
            weights = np.where((indices >= 0) & (indices < step.length), weights, 0)
        if self.exclude_outside or self.antialias:
            weights = weights / weights.sum(axis=0)
        return Taps(indices.clip(0, step.length - 1), weights)

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if self.mode == "nearest" and not self.crops else ()

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if self.mode == "nearest" else ()  # Runtimes blend only along the last axes.

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        return evolve(self, axes=tuple(map(perm.index, self.resized_axes(x.rank)))), operands


@frozen
class Upsample(ir.Op):
    """Enlarges a tensor by scales of at least 1.

    ONNX has deprecated it, and `load` reads it as the Resize that means the same.
    """

    mode: Literal["nearest", "linear"] = "nearest"

    def as_resize(self) -> Resize:
        """The Resize that does the same, given the scales as its third input."""
        return Resize(
            mode=self.mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )

    def infer(self, x: ir.Value, scales: ir.Value) -> ir.TensorType:
        return self.as_resize().infer(x, None, scales)

    def formula(self, x: ir.Term, scales: ir.Term) -> ir.Term:
        return x.apply(self.as_resize(), None, scales)

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if self.mode == "nearest" else ()
