"""Operators that add to the edges of a tensor, or cut them off."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.bases import has_static_operands, moved_contents
from irfront.ops.kernels.arrays import zero_of
from irfront.ops.type_rules.checks import (
    normal_axes,
    require_shape,
    require_single,
    same_dtype,
    unknown_shape,
)
from irfront.ops.type_rules.operands import (
    SizeOrUnknown,
    Unknown,
    as_numbers,
    as_size,
    new_tensor,
    unknown_entries,
    vector_entries,
)

__all__ = ["CenterCropPad", "Pad"]


@frozen
class Pad(ir.Op):
    """The input extended along `axes`; `pads` lists all leading amounts, then all trailing ones.

    A negative amount cuts elements off. That happens first, so the other modes repeat only what
    is left, as in ONNX Runtime. A reflection that is longer than its axis goes on reflecting.
    """

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"

    def infer(
        self,
        x: ir.Value,
        pads: ir.Value,
        constant_value: ir.Value | None = None,
        axes: ir.Value | None = None,
    ) -> ir.TensorType:
        same_dtype(x, constant_value)
        if self.mode == "constant":
            require_single(constant_value)
        amounts = vector_entries(pads, longest=2 * ir.MAX_RANK)
        chosen = None if axes is None else as_numbers(vector_entries(axes, ir.INDICES))
        if axes is not None and axes.shape is not None:
            require_shape(pads, (2 * axes.shape[0],))
        if x.shape is None:
            is_ranked = axes is None and amounts is not None
            return ir.TensorType(
                x.dtype, unknown_shape(len(amounts or ()) // 2) if is_ranked else None
            )
        if axes is not None and chosen is None:
            return ir.TensorType(x.dtype, unknown_shape(len(x.shape)))
        sizes = list(x.shape)
        padded = _chosen_axes(chosen, len(sizes))
        if amounts is None:
            amounts = unknown_entries(pads, 2 * len(padded))
        for axis, before, after in _by_axis(padded, amounts):
            sizes[axis] = _padded_size(sizes[axis], before, after)
        return new_tensor(x.dtype, sizes)

    def track(
        self,
        x: ir.Value,
        pads: ir.Value,
        constant_value: ir.Value | None = None,
        axes: ir.Value | None = None,
    ) -> Any:
        zero = np.array(0 if x.dtype in ir.NUMBERS else None, object)
        fill = zero if constant_value is None else ir.contents_of(constant_value)
        return None if fill is None else moved_contents(self, ir.contents_of(x), pads, fill, axes)

    def compute(
        self,
        x: ir.Array,
        pads: ir.Array,
        constant_value: ir.Array | None = None,
        axes: ir.Array | None = None,
    ) -> ir.Array:
        chosen = None if axes is None else tuple(axes.tolist())
        widths = _widths(x.shape, tuple(pads.tolist()), chosen)
        if self.mode == "constant":
            fill = zero_of(x.dtype) if constant_value is None else constant_value.reshape(())
            return _pad_with(fill, x, widths)
        for axis, (before, after) in enumerate(widths):
            if before or after:
                x = x.take(_sources(self.mode, x.shape[axis], before, after), axis)
        return x

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0, 2) if self.mode == "constant" else (0,)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if has_static_operands(node) else ()

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        pads, fill, axes = operands + [None] * (3 - len(operands))
        if axes is None:
            return self, [pads.gather([*perm, *(x.rank + axis for axis in perm)]), fill]
        return self, [pads, fill, pads.constant(np.argsort(perm)).gather(axes)]


@lru_cache(maxsize=256)
def _widths(
    shape: tuple[int, ...], pads: tuple[int, ...], axes: tuple[int, ...] | None
) -> Sequence[tuple[int, int]]:
    """What is added before and after each axis."""
    widths = [(0, 0)] * len(shape)
    for axis, before, after in _by_axis(_chosen_axes(axes, len(shape)), pads):
        _padded_size(shape[axis], before, after)
        widths[axis] = before, after
    return widths


def _sources(mode: str, size: int, before: int, after: int) -> ir.Array:
    """The index in the input of each element along one axis of the output."""
    first, count = max(-before, 0), size + min(before, 0) + min(after, 0)
    if count <= 0 < size + before + after:
        raise Error(f"an empty axis cannot be padded in mode {mode}")
    places = np.arange(-max(before, 0), size + before + after - max(before, 0))
    if mode == "reflect" and count > 1:
        last = count - 1
        places = abs(places if max(before, after) <= last else places % (2 * last))
        places = np.minimum(places, 2 * last - places)
    elif mode == "wrap":
        places %= max(count, 1)
    else:
        places = places.clip(0, count - 1)
    return places + first if first else places


def _chosen_axes(axes: Iterable[int] | None, rank: int) -> Sequence[int]:
    return range(rank) if axes is None else normal_axes(axes, rank)


def _by_axis(axes: Sequence[int], amounts: Sequence[Any]) -> Iterable[tuple[int, Any, Any]]:
    if len(amounts) != 2 * len(axes):
        raise Error(f"pads must hold {2 * len(axes)} amounts, not {len(amounts)}")
    return zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True)


def _padded_size(size: symbolic.Size, before: SizeOrUnknown, after: SizeOrUnknown) -> symbolic.Size:
    if isinstance(before, Unknown) or isinstance(after, Unknown):
        return symbolic.symbol_for((Pad, size, before, after), "size")
    result = size + before + after
    symbolic.require_at_most(
        0, result, lambda: f"pads of {before} and {after} cut off more than {size}"
    )
    return result


def _pad_with(fill: ir.Array, x: ir.Array, widths: Sequence[tuple[int, int]]) -> ir.Array:
    shape: list[int] = []
    sources: list[Any] = [...]
    targets: list[Any] = [...]
    for size, (before, after) in zip(x.shape, widths, strict=True):
        kept = max(size + min(before, 0) + min(after, 0), 0)
        shape.append(size + before + after)
        sources.append(slice(max(-before, 0), max(-before, 0) + kept))
        targets.append(slice(max(before, 0), max(before, 0) + kept))
    result = np.empty(shape, x.dtype)
    result[...] = fill
    result[tuple(targets)] = x[tuple(sources)]
    return result


@frozen
class CenterCropPad(ir.Op):
    """The input cut or padded with zeros to the sizes `shape` along `axes`, about its center."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    axes: tuple[int, ...] | None = None

    def canonical(self, x: ir.Value, shape: ir.Value) -> ir.Op:
        if x.shape is None:
            return self
        return CenterCropPad(tuple(_chosen_axes(self.axes, len(x.shape))))

    def infer(self, x: ir.Value, shape: ir.Value) -> ir.TensorType:
        entries = vector_entries(shape, ir.INDICES)
        if self.axes is not None and (entries is None or x.shape is None):
            require_shape(shape, (len(self.axes),))
        if x.shape is None or self.axes is None:
            return ir.TensorType(x.dtype, None)
        if entries is None:
            entries = unknown_entries(shape, len(self.axes))
        return new_tensor(x.dtype, self._resized(x.shape, entries))

    def formula(self, x: ir.Term, shape: ir.Term) -> ir.Term:
        axes: Sequence[int] = range(x.rank) if self.axes is None else self.axes
        if x.value.shape is None:
            current = x.shape_term().gather(axes)
        else:
            current = x.sizes(x.shape[axis] for axis in axes)
        growth = shape.cast(ir.INT64) - current
        before = growth / 2
        return x.apply(Pad(), ir.concat([before, growth - before]), None, x.sizes(axes))

    def _resized(
        self, shape: Sequence[symbolic.Size], entries: Sequence[SizeOrUnknown]
    ) -> list[Any]:
        sizes, axes = list(shape), _chosen_axes(self.axes, len(shape))
        if len(entries) != len(axes):
            raise Error(f"shape must hold {len(axes)} sizes, not {len(entries)}")
        for axis, entry in zip(axes, entries, strict=True):
            sizes[axis] = as_size(entry, "a size")
        return sizes
