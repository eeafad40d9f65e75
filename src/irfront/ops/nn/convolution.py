"""Convolutions of floats: plain, transposed and causal."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable, quote
from irfront.ops.kernels.arrays import allocate
from irfront.ops.terms.convolutions import transposed_by_conv
from irfront.ops.type_rules.checks import (
    require_dtype,
    require_min_rank,
    require_rank,
    require_shape,
    same_dtype,
)
from irfront.ops.windows.bases import Windowed, checked, kernel_axes, pads_of
from irfront.ops.windows.correlation import (
    MOST_SPATIAL_AXES,
    correlate,
    correlate_transposed,
)
from irfront.ops.windows.geometry import Axis, Length, extent_of, split

__all__ = ["CausalConvWithState", "Conv", "ConvTranspose"]


@frozen(kw_only=True)
class Convolution(Windowed):
    """An op whose window is the shape of its weights, and whose channels come in groups."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    group: int = 1

    def canonical(self, *inputs: Any) -> ir.Op:
        shapes = self._shapes(*self.image_and_weights(inputs))
        return self if shapes is None else self._canonical_window(shapes[0][2:], shapes[1][2:])

    def image_and_weights(self, inputs: Sequence[Any]) -> tuple[ir.Value, ir.Value]:
        """The two of the op's inputs that are convolved."""
        return inputs[0], inputs[1]

    def _shapes(self, x: ir.Value, w: ir.Value) -> tuple[ir.Shape, ir.Shape] | None:
        """The shapes of the image and the weights, if anything tells their rank."""
        checked("group", (self.group,), 1)
        shape = require_min_rank(x, 3) or require_min_rank(w, 3)
        per_axis = self.kernel_shape or self.strides or ()
        if not (shape or per_axis):
            return None
        rank = len(shape) if shape else len(per_axis) + 2
        if rank - 2 > MOST_SPATIAL_AXES:
            raise Error(f"a convolution has at most {MOST_SPATIAL_AXES} spatial axes")
        image, weights = require_rank(x, rank), require_rank(w, rank)
        if 0 in weights[2:]:
            raise Error("the kernel is empty")
        if self.kernel_shape:
            stated = checked("kernel_shape", self.kernel_shape, rank - 2)
            problem = f"kernel_shape is {list(stated)}, unlike the shape of the weights"
            for size, taps in zip(weights[2:], stated, strict=True):
                symbolic.require_equal(size, taps, problem)
            weights = (*weights[:2], *stated)
        return image, weights

    def _convolved(
        self, dtype: ir.DType, x: ir.Value, w: ir.Value, bias: ir.Value | None
    ) -> ir.TensorType:
        shapes = self._shapes(x, w)
        if shapes is None:
            return ir.TensorType(dtype, None)
        (batch, channels, *sizes), (rows, columns, *kernel) = shapes
        expected, filters = self._channels(rows, columns)
        symbolic.require_equal(
            channels,
            expected,
            lambda: (
                f"{quote(x.name)} has {channels} channels, but the weights expect {expected} "
                f"(group={self.group})"
            ),
        )
        symbolic.require_divisible(
            rows, self.group, lambda: f"group={self.group} does not divide the weights' {rows} rows"
        )
        require_shape(bias, (filters,))
        return ir.TensorType(dtype, (batch, filters, *self._output_sizes(self.axes(sizes, kernel))))

    def _channels(
        self, rows: symbolic.Size, columns: symbolic.Size
    ) -> tuple[symbolic.Size, symbolic.Size]:
        """The channels of the input and of the output, given the first two sizes of the weights."""
        return columns * self.group, rows

    def _output_sizes(self, axes: Sequence[Axis]) -> list[symbolic.Size]:
        return [axis.count for axis in axes]

    def _axes_of(self, x: ir.Array, w: ir.Array) -> Sequence[Axis]:
        if x.ndim != w.ndim or x.ndim < 3 or x.shape[1] != self._channels(*w.shape[:2])[0]:
            raise Error(f"weights of shape {list(w.shape)} do not suit an input of {list(x.shape)}")
        return kernel_axes(self, x.shape[2:], w.shape[2:])


@frozen(kw_only=True)
class Conv(Convolution):
    """The dot product of each filter with each window of its group's channels, plus a bias."""

    def infer(self, x: ir.Value, w: ir.Value, bias: ir.Value | None = None) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        return self._convolved(same_dtype(x, w, bias), x, w, bias)

    def compute(self, x: ir.Array, w: ir.Array, bias: ir.Array | None = None) -> ir.Array:
        y = correlate(ir.widen(x), ir.widen(w), self._axes_of(x, w), self.group)
        return _biased(y, bias).astype(x.dtype, copy=False)

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, *node.inputs[1].dims[1:]))


@frozen(kw_only=True)
class ConvTranspose(Convolution):
    """The adjoint of Conv: each input position adds its weighted filters to an output window.

    `output_shape` overrides the pads, and what it asks beyond the last window extends the end.
    That excess and `output_padding` together must stay below the stride or the dilation.
    """

    output_padding: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None

    def infer(self, x: ir.Value, w: ir.Value, bias: ir.Value | None = None) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        return self._convolved(same_dtype(x, w, bias), x, w, bias)

    def compute(self, x: ir.Array, w: ir.Array, bias: ir.Array | None = None) -> ir.Array:
        y = correlate_transposed(ir.widen(x), ir.widen(w), self._axes_of(x, w), self.group)
        return _biased(y, bias).astype(x.dtype, copy=False)

    def formula(self, x: ir.Term, w: ir.Term, bias: ir.Term | None = None) -> ir.Term:
        return transposed_by_conv(self, x, w, bias)

    def axes(self, sizes: Sequence[Length], kernel: Sequence[Length]) -> list[Axis]:
        """The windows over the output: one for each input position."""
        rank = len(sizes)
        extras = checked("output_padding", self.output_padding, rank, least=0)
        wanted = self._wanted_sizes(rank)
        axes = []
        for index, (count, taps, extra, stride, dilation, begin, end) in enumerate(
            zip(sizes, kernel, extras, *self._steps_and_pads(rank), strict=True)
        ):
            where = f"along axis {index + 2}"
            symbolic.require_at_most(1, taps, f"the kernel is empty {where}")
            span = (count - 1) * stride + extent_of(taps, dilation)
            full, most = span + extra, max(stride, dilation) - 1
            symbolic.require_at_most(extra, most, f"output_padding must be at most {most} {where}")
            if wanted:
                size = wanted[index]
                problem = f"output_shape is out of reach {where}: it is too large for the input"
                symbolic.require_at_most(size - span, most, problem)
                begin, end = split(full - size, self.auto_pad)
            else:
                if self._pads_to_same:
                    begin, end = split(full - count * stride, self.auto_pad)
                size = full - begin - end
                symbolic.require_at_most(1, size, f"the pads leave no output {where}")
            axes.append(Axis(size, taps, stride, dilation, begin, end, count))
        return axes

    def _wanted_sizes(self, rank: int) -> tuple[int, ...] | None:
        if not self.output_shape:
            return None
        # Some exporters include the batch and the channels.
        spatial = self.output_shape[2:] if len(self.output_shape) == rank + 2 else self.output_shape
        return checked("output_shape", spatial, rank)

    def _derived_fields(self, sizes: Sequence[Length], kernel: Sequence[Length]) -> dict[str, Any]:
        axes = self.axes(sizes, kernel)
        pads = pads_of(axes)
        extras = tuple(symbolic.simplified(axis.end - axis.overhang) for axis in axes)
        if symbolic.is_static(pads + extras):
            return {"pads": pads, "output_padding": extras, "output_shape": None}
        return {
            "pads": None,
            "auto_pad": self.auto_pad if self._pads_to_same else "NOTSET",
            "output_padding": self.output_padding or (0,) * len(axes),
            "output_shape": self._wanted_sizes(len(axes)),
        }

    def _channels(
        self, rows: symbolic.Size, columns: symbolic.Size
    ) -> tuple[symbolic.Size, symbolic.Size]:
        return rows, columns * self.group

    def _output_sizes(self, axes: Sequence[Axis]) -> list[symbolic.Size]:
        return [axis.size for axis in axes]

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.inputs[0].dims, *node.inputs[1].dims[1:]))


@frozen(kw_only=True)
class CausalConvWithState(ir.Op):
    """A depthwise 1-D convolution over a history and the input; also gives the next history."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    activation: Literal["none", "silu", "swish"] = "none"
    dilation: int = 1

    def infer(
        self,
        x: ir.Value,
        w: ir.Value,
        bias: ir.Value | None = None,
        past_state: ir.Value | None = None,
    ) -> tuple[ir.TensorType, ir.TensorType]:
        require_dtype(x, ir.FLOATS)
        dtype = same_dtype(x, w, bias, past_state)
        if self.dilation < 1:
            raise Error(f"dilation must be 1 or more, not {self.dilation}")
        (batch, channels, length), taps = require_rank(x, 3), require_rank(w, 3)[2]
        symbolic.require_at_most(1, taps, "the kernel is empty")
        state = (batch, channels, (taps - 1) * self.dilation)
        require_shape(w, (channels, 1, taps))
        require_shape(bias, (channels,))
        require_shape(past_state, state)
        return ir.TensorType(dtype, (batch, channels, length)), ir.TensorType(dtype, state)

    def compute(
        self,
        x: ir.Array,
        w: ir.Array,
        bias: ir.Array | None = None,
        past_state: ir.Array | None = None,
    ) -> tuple[ir.Array, ir.Array]:
        (batch, channels, length), taps = x.shape, w.shape[2]
        history = (taps - 1) * self.dilation
        if past_state is None:
            past_state = allocate((batch, channels, history), x.dtype, 0)
        samples = np.concatenate([past_state, x], axis=2)
        axis = Axis(history + length, taps, 1, self.dilation, begin=0, end=0, count=length)
        y = _biased(correlate(ir.widen(samples), ir.widen(w), [axis], channels), bias)
        if self.activation != "none":
            y /= 1 + np.exp(-y)
        return y.astype(x.dtype, copy=False), samples[:, :, length:].copy()

    def formula(
        self,
        x: ir.Term,
        w: ir.Term,
        bias: ir.Term | None = None,
        past_state: ir.Term | None = None,
    ) -> list[ir.Term]:
        channels, length = x.shape[1:]
        if not isinstance(channels, int) or not (channels and symbolic.is_at_most(1, length)):
            raise NotApplicable(
                "Conv needs a fixed number of channels and an input that is not empty"
            )
        samples = with_history(self, x, w, past_state)
        conv = Conv(dilations=(self.dilation,), group=channels)
        y = samples.widen().apply(conv, w.widen(), bias and bias.widen())
        return [activated(self, y).cast(x.dtype), samples.slice(2, length, None)]

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.inputs[0].dims, *node.inputs[1].dims[1:]))


def _biased(y: ir.Array, bias: ir.Array | None) -> ir.Array:
    """`y`, to whose channels the bias is added in place."""
    if bias is not None:
        y += ir.widen(bias).reshape(y.shape[1], *[1] * (y.ndim - 2))
    return y


def with_history(
    op: CausalConvWithState, x: ir.Term, w: ir.Term, past_state: ir.Term | None
) -> ir.Term:
    if past_state is None:
        return x.pad((0, 0, (w.shape[2] - 1) * op.dilation), (0, 0, 0))
    return ir.concat([past_state, x], axis=2)


def activated(op: CausalConvWithState, y: ir.Term) -> ir.Term:
    return y if op.activation == "none" else y * y.apply(ops.Sigmoid())
