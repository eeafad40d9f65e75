"""The attributes that describe sliding windows: their checks, defaults and canonical form."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias

from attrs import evolve, field, frozen

from irfront import ir, symbolic
from irfront.errors import Error, ModelWarning
from irfront.ops.windows.geometry import (
    AutoPad,
    Axis,
    Length,
    end_for_ceil,
    extent_of,
    same_total,
    split,
)
from irfront.symbolic import facts

Ints: TypeAlias = tuple[int, ...]

LARGEST_ATTRIBUTE = 2**31 - 1
"""Keeps every position within int64."""


def _unset_if_empty(auto_pad: AutoPad | Literal[""]) -> AutoPad:
    """Some exporters write an empty string, which runtimes accept."""
    return auto_pad or "NOTSET"


@frozen(kw_only=True)
class Windowed(ir.Op):
    """An op that slides a window over the axes after the batch and the channels."""

    kernel_shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    dilations: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None
    auto_pad: AutoPad = field(default="NOTSET", converter=_unset_if_empty)

    def axes(self, sizes: Sequence[Length], kernel: Sequence[Length]) -> list[Axis]:
        """The windows along each spatial axis, of which there must be at least one."""
        axes = []
        for index, (size, taps, stride, dilation, begin, end) in enumerate(
            zip(sizes, kernel, *self._steps_and_pads(len(sizes)), strict=True), start=2
        ):
            symbolic.require_at_most(1, taps, f"the kernel is empty along axis {index}")
            extent = extent_of(taps, dilation)
            if self._pads_to_same:
                begin, end = split(same_total(size, extent, stride), self.auto_pad)
                room = size - 1
            else:
                reach = end_for_ceil(end, extent, stride) if self._rounds_up else end
                room = size + begin + reach - extent
            symbolic.require_at_most(0, room, _Misfit(index, size, extent, begin, end))
            count = symbolic.ceil_div(size, stride) if self._pads_to_same else room // stride + 1
            axes.append(Axis(size, taps, stride, dilation, begin, end, count))
        return axes

    @property
    def _pads_to_same(self) -> bool:
        return self.auto_pad in ("SAME_UPPER", "SAME_LOWER")

    @property
    def _rounds_up(self) -> bool:
        return False

    def _steps_and_pads(self, rank: int) -> tuple[Ints, Ints, Ints, Ints]:
        """The strides, the dilations, and the explicit pads at the begin and at the end."""
        pads = checked("pads", self.pads if self.auto_pad == "NOTSET" else None, 2 * rank, least=0)
        strides = checked("strides", self.strides, rank)
        return strides, checked("dilations", self.dilations, rank), pads[:rank], pads[rank:]

    def _canonical_window(self, sizes: Sequence[Length], kernel: Sequence[Length]) -> Self:
        """This op with its defaults filled in, and with explicit pads where those are exact."""
        strides, dilations, begins, ends = self._steps_and_pads(len(sizes))
        fields: dict[str, Any] = {
            "kernel_shape": tuple(kernel) if symbolic.is_static(kernel) else self.kernel_shape,
            "strides": strides,
            "dilations": dilations,
            "pads": begins + ends,
            "auto_pad": "NOTSET",
        }
        if self.auto_pad != "NOTSET" and any(self.pads or ()):
            warn(f"its pads are ignored, since auto_pad is {self.auto_pad}")
        fields |= self._derived_fields(sizes, kernel)
        if all(getattr(self, name) == value for name, value in fields.items()):
            return self
        return evolve(self, **fields)

    def _derived_fields(self, sizes: Sequence[Length], kernel: Sequence[Length]) -> dict[str, Any]:
        """The fields that depend on the sizes."""
        if not self._pads_to_same:
            return {}
        axes = self.axes(sizes, kernel)
        if any(axis.dilation > 1 and axis.kernel != 1 for axis in axes):
            warn("SAME padding takes the dilations into account here, unlike in ONNX Runtime")
        if any(symbolic.is_at_most(same_total(a.size, a.extent, a.stride), -2) for a in axes):
            warn("SAME padding would be negative and is taken as 0; other runtimes may crop")
        pads = pads_of(axes)
        return (
            {"pads": pads}
            if symbolic.is_static(pads)
            else {"pads": None, "auto_pad": self.auto_pad}
        )


@lru_cache(maxsize=1024)
def kernel_axes(op: Windowed, sizes: Ints, kernel: Ints) -> tuple[Axis, ...]:
    """`op.axes`, cached, since it takes longer than the arithmetic of a small node."""
    return tuple(op.axes(sizes, kernel))


@frozen
class _Misfit:
    """The error message for an axis that is too short, built only when it is needed."""

    index: int
    size: Length
    extent: Length
    begin: Length
    end: Length

    def __call__(self) -> str:
        return (
            f"no window fits along axis {self.index}: the kernel spans {self.extent}, but the "
            f"size is {self.size}, padded by {self.begin} and {self.end}"
        )


def pads_of(axes: Sequence[Axis]) -> tuple[Length, ...]:
    """The padding in ONNX's order: every begin, then every end."""
    return tuple(
        map(symbolic.simplified, [axis.begin for axis in axes] + [axis.end for axis in axes])
    )


def checked(name: str, values: Ints | None, length: int, *, least: int = 1) -> Ints:
    """An attribute with `length` entries of `least` or more, which is also their default."""
    if not values:
        return (least,) * length
    if len(values) != length:
        raise Error(f"{name} must have {length} entries, but is {list(values)}")
    if min(values) < least or max(values) > LARGEST_ATTRIBUTE:
        raise Error(f"{name} must be from {least} to {LARGEST_ATTRIBUTE}, but is {list(values)}")
    return values


def warn(message: str) -> None:
    """Warn about the node that is being typed."""
    current = facts.current.get()
    warnings.warn(f"{current.reason}: {message}" if current else message, ModelWarning, 2)
