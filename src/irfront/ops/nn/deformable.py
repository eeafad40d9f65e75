"""The deformable convolution."""

from typing import Any

from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.ops.nn.convolution import Conv
from irfront.ops.terms import interpolation
from irfront.ops.type_rules.checks import require_rank, require_shape, same_dtype
from irfront.ops.windows.bases import checked

__all__ = ["DeformConv"]

_WINDOW_FIELDS = ("kernel_shape", "strides", "dilations", "pads", "group")


@frozen(kw_only=True)
class DeformConv(ir.Op):
    """A convolution in which each tap of each window moves by an offset and is scaled by a mask."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    kernel_shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    dilations: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None
    group: int = 1
    offset_group: int = 1

    def undeformed(self) -> Conv:
        """The convolution that this is if no tap moves."""
        return Conv(**_window_of(self))

    def canonical(self, x: ir.Value, w: ir.Value, *others: Any) -> ir.Op:
        return evolve(self, **_window_of(self.undeformed().canonical(x, w)))

    def infer(
        self,
        x: ir.Value,
        w: ir.Value,
        offset: ir.Value,
        bias: ir.Value | None = None,
        mask: ir.Value | None = None,
    ) -> ir.TensorType:
        same_dtype(x, offset, mask)
        checked("offset_group", (self.offset_group,), 1)
        output = self.undeformed().infer(x, w, bias)
        if output.shape is not None:
            batch, _, *counts = output.shape
            channels = require_rank(x, len(output.shape))[1]
            symbolic.require_divisible(
                channels, self.offset_group, "offset_group must divide the channels"
            )
            kernel = self.kernel_shape or require_rank(w, len(output.shape))[2:]
            taps = self.offset_group * symbolic.product(kernel)
            require_shape(offset, (batch, taps * len(counts), *counts))
            require_shape(mask, (batch, taps, *counts))
        return output

    def formula(
        self,
        x: ir.Term,
        w: ir.Term,
        offset: ir.Term,
        bias: ir.Term | None = None,
        mask: ir.Term | None = None,
    ) -> ir.Term:
        (batch, channels, *sizes), (filters, depth, *kernel) = x.shape, w.shape
        axes = self.undeformed().axes(sizes, kernel)
        counts, rank = offset.shape[2:], len(axes) + 2
        images, taps = batch * self.offset_group, symbolic.product(kernel)
        offsets = offset.widen().reshape((images, taps, len(axes), *counts))
        around = []
        for k, axis in enumerate(axes):
            tap = (
                interpolation.counting_along(x, taps, 1, rank)
                / symbolic.product(kernel[k + 1 :])
                % kernel[k]
            )
            start = (
                interpolation.counting_along(x, counts[k], k + 2, rank) * axis.stride - axis.begin
            )
            resting = (start + tap * axis.dilation).cast(offsets.dtype)
            around.append(
                interpolation.taps_around(
                    interpolation.bounded(offsets.gather(k, 2) + resting), "linear"
                )
            )
        grouped = x.widen().reshape((images, channels // self.offset_group, *sizes))
        samples = interpolation.blend_pixels(
            grouped, interpolation.counting_along(x, images, 0, rank), around
        ).move_axis(-1, 1)
        if mask is not None:
            samples = samples * mask.widen().reshape((images, 1, taps, *counts))
        columns = samples.reshape((batch, self.group, depth * taps, symbolic.product(counts)))
        y = w.widen().reshape((self.group, filters // self.group, depth * taps)) @ columns
        y = y.reshape((batch, filters, *counts))
        if bias is not None:
            y = y + bias.widen().unsqueeze(*range(1, rank - 1))
        return y.cast(x.dtype)

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, *node.inputs[1].dims[1:]))


def _window_of(op: ir.Op) -> dict[str, Any]:
    return {name: getattr(op, name) for name in _WINDOW_FIELDS}
