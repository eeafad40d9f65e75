"""Older versions of the reductions, TopK, Gemm and the signal operators."""

from typing import Any

import numpy as np

from irfront import ir
from irfront.errors import NotApplicable
from irfront.onnx.opsets.table import (
    Call,
    downgrade,
    moved_to_input,
    old_behaviour,
    upgrade,
)

moved_to_input("ReduceSum", before=13, attribute="axes", position=1)
moved_to_input(
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSumSquare",
    before=18,
    attribute="axes",
    position=1,
)


@downgrade("ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", before=18)
def _identity_over_no_axes(call: Call, node: ir.Node[Any]) -> Call:
    if node.op.noop_with_empty_axes and not _known_axes(call.input(1)):
        return Call("Identity", {}, call.inputs[:1], 1)
    return _axes_as_attribute(call, node)


@downgrade("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare", before=18)
def _axes_as_attribute(call: Call, node: ir.Node[Any]) -> Call:
    axes = _known_axes(call.input(1))
    call = call.with_input(1, None)
    return call.without("noop_with_empty_axes").with_attributes(axes=axes) if axes else call


def _known_axes(axes: ir.Value | None) -> tuple[int, ...]:
    if axes is None or axes.shape == (0,):
        return ()
    if axes.known is None:
        raise NotApplicable("axes that are known only at run time need opset 18")
    return tuple(axes.known.ravel().tolist())


@upgrade("TopK", before=10)
def k_as_vector(b: ir.Builder, call: Call) -> Call:
    """The attribute `k` became an input of one element."""
    return call.without("k").with_input(1, b.constant([call.attributes["k"]], "int64"))


@upgrade("Gemm", before=7)
def always_broadcasts(b: ir.Builder, call: Call) -> Call:
    """Broadcasting `c` had to be asked for, but never meant anything else."""
    return call.without("broadcast")


@downgrade("Gemm", before=29)
def _matrices_only(call: Call, node: ir.Node[Any]) -> Call:
    shape = call.inputs[0].shape
    if shape is not None and len(shape) != 2:
        raise NotApplicable("any rank but 2 needs opset 29")
    # Older versions do not promise that `beta=0` hides a NaN in `c`.
    return call.with_input(2, None) if node.op.beta == 0 else call


moved_to_input("DFT", before=20, attribute="axis", position=2)


@downgrade("DFT", before=20)
def _axis_as_attribute(call: Call, node: ir.Node[Any]) -> Call:
    x, operand = call.inputs[0], call.input(2)
    if operand is not None and operand.known is None:
        raise NotApplicable("an axis that is known only at run time needs opset 20")
    axis = -2 if operand is None or operand.known is None else operand.known.item()
    return call.with_input(2, None).with_attributes(axis=axis % len(x.shape) if x.shape else axis)


@upgrade("HammingWindow", before=29)
def fixed_hamming_coefficients(b: ir.Builder, call: Call) -> Call:
    return call.with_attributes(alpha=25 / 46, beta=21 / 46)


old_behaviour(
    "HammingWindow", before=29, alpha=float(np.float32(25 / 46)), beta=float(np.float32(21 / 46))
)
