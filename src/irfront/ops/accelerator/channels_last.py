"""The operators that ONNX defines on NCHW tensors, on NHWC tensors of any rank."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
from attrs import frozen

from irfront import ir, ops
from irfront.errors import Error, quote
from irfront.ops.accelerator.integer import ConvTransposeInteger

__all__ = [
    "ChannelsLastAveragePool",
    "ChannelsLastBatchNormalization",
    "ChannelsLastConv",
    "ChannelsLastConvInteger",
    "ChannelsLastConvTranspose",
    "ChannelsLastConvTransposeInteger",
    "ChannelsLastDepthToSpace",
    "ChannelsLastGlobalAveragePool",
    "ChannelsLastGlobalLpPool",
    "ChannelsLastGlobalMaxPool",
    "ChannelsLastGroupNormalization",
    "ChannelsLastInstanceNormalization",
    "ChannelsLastLRN",
    "ChannelsLastLpPool",
    "ChannelsLastMaxPool",
    "ChannelsLastQLinearConv",
    "ChannelsLastResize",
    "ChannelsLastSpaceToDepth",
    "ChannelsLastUpsample",
]


@frozen
class ChannelsLast(ir.Composite):
    """An NCHW operator with axis 1 of its input, weights and result moved to the end.

    It has that operator's attributes and other inputs, which still count axes as in NCHW.
    """

    domain = "ai.irfront"

    standard: ClassVar[type[ir.Op]]
    """The operator that this is a form of."""
    moved_inputs: ClassVar[tuple[int, ...]]
    """The positions of the inputs whose channels come last."""

    @property
    def channels_first(self) -> ir.Op:
        """The NCHW operator with the same attributes."""
        return self.standard(**attrs.asdict(self, recurse=False))

    def expand(self, b: ir.Builder, *inputs: ir.Slot) -> ir.Value:
        operands = list(inputs)
        for position in self.moved_inputs:
            if len((x := inputs[position]).shape or ()) < 3:
                raise Error(f"{quote(x.name)} must have a known rank of 3 or more")
            operands[position] = ir.Term(b, x).move_axis(-1, 1).value
        return ir.Term(b, b.emit(self.channels_first, *operands)).move_axis(1, -1).value

    def compute(self, *inputs: Any, outputs: int | None = None) -> Any:
        # Contiguous operands make the kernel round exactly as it does in the NCHW graph.
        operands = list(inputs)
        for position in self.moved_inputs:
            operands[position] = np.ascontiguousarray(np.moveaxis(inputs[position], -1, 1))
        return np.moveaxis(ir.call_kernel(self.channels_first, operands, outputs=1)[0], 1, -1)

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return self.channels_first.copied_inputs(node)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        # Only weights have several scales, along axis 0, which does not move.
        return self.channels_first.quantized_operands(node)

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        return cls.standard._parameters()


FORMS: dict[type[ir.Op], type[ChannelsLast]] = {}
"""The channels-last form of each operator that has one."""


def _form_of(standard: type[ir.Op], weights: int | None = None) -> type[ChannelsLast]:
    """The class with the fields of `standard`. `weights` is the position of that input."""
    fields = {
        field.name: attrs.field(default=field.default, type=ir.field_types(standard)[field.name])
        for field in attrs.fields(standard)
    }
    body = {
        "__doc__": f"{standard.__name__} with the channels last.",
        "standard": standard,
        "moved_inputs": (0,) if weights is None else (0, weights),
        "family": standard.family,
        "traits": standard.traits,
        "input_roles": standard.input_roles,
    }
    name = f"ChannelsLast{standard.__name__}"
    FORMS[standard] = attrs.make_class(
        name, fields, (ChannelsLast,), body, frozen=True, kw_only=True
    )
    return FORMS[standard]


ChannelsLastConv = _form_of(ops.Conv, weights=1)
ChannelsLastConvTranspose = _form_of(ops.ConvTranspose, weights=1)
ChannelsLastConvInteger = _form_of(ops.ConvInteger, weights=1)
ChannelsLastConvTransposeInteger = _form_of(ConvTransposeInteger, weights=1)
ChannelsLastQLinearConv = _form_of(ops.QLinearConv, weights=3)
ChannelsLastAveragePool = _form_of(ops.AveragePool)
ChannelsLastMaxPool = _form_of(ops.MaxPool)
ChannelsLastLpPool = _form_of(ops.LpPool)
ChannelsLastGlobalAveragePool = _form_of(ops.GlobalAveragePool)
ChannelsLastGlobalMaxPool = _form_of(ops.GlobalMaxPool)
ChannelsLastGlobalLpPool = _form_of(ops.GlobalLpPool)
ChannelsLastBatchNormalization = _form_of(ops.BatchNormalization)
ChannelsLastInstanceNormalization = _form_of(ops.InstanceNormalization)
ChannelsLastGroupNormalization = _form_of(ops.GroupNormalization)
ChannelsLastLRN = _form_of(ops.LRN)
ChannelsLastResize = _form_of(ops.Resize)
ChannelsLastUpsample = _form_of(ops.Upsample)
ChannelsLastDepthToSpace = _form_of(ops.DepthToSpace)
ChannelsLastSpaceToDepth = _form_of(ops.SpaceToDepth)
