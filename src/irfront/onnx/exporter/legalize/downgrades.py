"""Steps that convert one node to an older version of its operator, or refuse to.

An attribute that the older version lacks needs a step only if its default does not give the old
behaviour, or if other values than its default do as well.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve

from irfront.errors import NotApplicable
from irfront.ir.data import ArrayData
from irfront.ir.dtypes import FLOATS, INT64, UINT8, Array
from irfront.ir.node import Node, Value
from irfront.ir.types import TensorType
from irfront.onnx.importer.upgrades.table import Call
from irfront.symbolic.dims import is_static
from irfront.symbolic.facts import is_at_most, is_equal

Downgrade: TypeAlias = Callable[[Call, Node[Any]], Call]
"""Returns the call in the form of the version before, or raises `NotApplicable` with the reason."""

_steps: defaultdict[str, list[tuple[float, Downgrade]]] = defaultdict(list)


@cache
def downgrades_for(op_type: str, opset: int) -> list[Downgrade]:
    """The steps from the newest version down to `opset`, in order."""
    steps = sorted(_steps.get(op_type, ()), key=lambda entry: -entry[0])
    return [step for below, step in steps if opset < below]


def _downgrade(*op_types: str, below: float = float("inf")) -> Callable[[Downgrade], Downgrade]:
    def add(step: Downgrade) -> Downgrade:
        for op_type in op_types:
            _steps[op_type].append((below, step))
        return step

    return add


def _new_values(*op_types: str, since: int, attribute: str, values: set[str]) -> None:
    """Note that an attribute gained some values."""

    @_downgrade(*op_types, below=since)
    def refuse(call: Call, node: Node[Any]) -> Call:
        if call.attributes.get(attribute) in values:
            raise NotApplicable(f"{attribute}={call.attributes[attribute]!r} needs opset {since}")
        return call


def _new_for_new_types(*op_types: str, since: int, attribute: str) -> None:
    """Note an attribute that matters only for element types that came with it."""
    _downgrade(*op_types, below=since)(lambda call, node: call.without(attribute))


def _old_behaviour(op_type: str, *, below: int, **fixed: Any) -> None:
    """Note what an operator did before it had these attributes, whose defaults do otherwise."""

    @_downgrade(op_type, below=below)
    def drop(call: Call, node: Node[Any]) -> Call:
        for name, value in fixed.items():
            if call.attributes[name] != value:
                raise NotApplicable(f"{name}={call.attributes[name]!r} needs opset {below}")
        return call.without(*fixed)


_SCATTERS = ("ScatterElements", "ScatterND")
_new_values(*_SCATTERS, since=18, attribute="reduction", values={"max", "min"})
_new_values(*_SCATTERS, since=29, attribute="reduction", values={"mean"})
_new_values("Pad", since=19, attribute="mode", values={"wrap"})
_new_values(
    "Resize", since=19, attribute="coordinate_transformation_mode", values={"half_pixel_symmetric"}
)
_new_for_new_types("Cast", "CastLike", "QuantizeLinear", since=19, attribute="saturate")
_new_for_new_types("Cast", "CastLike", since=24, attribute="round_mode")
_new_for_new_types("Range", since=27, attribute="stash_type")
_old_behaviour("RoiAlign", below=16, coordinate_transformation_mode="output_half_pixel")
_old_behaviour(
    "HammingWindow", below=29, alpha=float(np.float32(25 / 46)), beta=float(np.float32(21 / 46))
)


@_downgrade("Constant")
def _dense(call: Call, node: Node[Any]) -> Call:
    if "sparse_value" not in call.attributes:
        return call
    return call.without("sparse_value").with_attributes(value=call.attributes["sparse_value"])


@_downgrade("Attention", below=24)
def _mask_for_all_keys(call: Call, node: Node[Any]) -> Call:
    """From opset 24, a short mask hides the remaining keys. Before, it was broadcast or refused."""
    mask = call.input(3)
    if mask is None or mask.shape == ():
        return call
    keys = [value for value in (call.input(1), call.input(4)) if value is not None]
    if not is_equal(mask.dims[-1], sum(value.dims[-2] for value in keys)):
        raise NotApplicable("a mask that may be shorter than the keys needs opset 24")
    return call


@_downgrade("LabelEncoder", below=4)
def _distinct_keys(call: Call, node: Node[Any]) -> Call:
    """From opset 4 the last of equal keys wins. Before, the first did."""
    lists = [call.attributes.get(f"keys_{kind}", ()) for kind in ("floats", "int64s", "strings")]
    if any(len(set(keys)) < len(keys) for keys in lists):
        raise NotApplicable("repeated keys need opset 4 of ai.onnx.ml")
    return call


@_downgrade("BatchNormalization")
def _all_statistics(call: Call, node: Node[Any]) -> Call:
    return evolve(call, outputs=3) if node.op.training_mode else call


@_downgrade("AveragePool", below=19)
@_downgrade("LpPool", below=18)
def _undilated(call: Call, node: Node[Any]) -> Call:
    return call.without("dilations") if set(call.attributes.get("dilations", ())) <= {1} else call


@_downgrade("ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", below=18)
def _identity_over_no_axes(call: Call, node: Node[Any]) -> Call:
    if node.op.noop_with_empty_axes and not _known_axes(call.input(1)):
        return Call("Identity", {}, call.inputs[:1], 1)
    return _axes_as_attribute(call, node)


@_downgrade("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare", below=18)
def _axes_as_attribute(call: Call, node: Node[Any]) -> Call:
    axes = _known_axes(call.input(1))
    call = call.with_input(1, None)
    return call.without("noop_with_empty_axes").with_attributes(axes=axes) if axes else call


def _known_axes(axes: Value | None) -> tuple[int, ...]:
    if axes is None or axes.shape == (0,):
        return ()
    if axes.known is None:
        raise NotApplicable("axes that are known only at run time need opset 18")
    return tuple(axes.known.ravel().tolist())


@_downgrade("DFT", below=20)
def _axis_as_attribute(call: Call, node: Node[Any]) -> Call:
    x, operand = call.inputs[0], call.input(2)
    if operand is not None and operand.known is None:
        raise NotApplicable("an axis that is known only at run time needs opset 20")
    axis = -2 if operand is None or operand.known is None else operand.known.item()
    return call.with_input(2, None).with_attributes(axis=axis % len(x.shape) if x.shape else axis)


@_downgrade("Gemm", below=29)
def _matrices_only(call: Call, node: Node[Any]) -> Call:
    shape = call.inputs[0].shape
    if shape is not None and len(shape) != 2:
        raise NotApplicable("any rank but 2 needs opset 29")
    # Older versions do not promise that `beta=0` hides a NaN in `c`.
    return call.with_input(2, None) if node.op.beta == 0 else call


@_downgrade("GridSample", below=20)
def _two_dimensional_modes(call: Call, node: Node[Any]) -> Call:
    if all(len(value.shape or ()) != 4 for value in call.inputs):
        raise NotApplicable("any rank but 4 needs opset 20")
    mode = call.attributes["mode"]
    return call.with_attributes(mode={"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


@_downgrade("Mod", below=28)
def _floored_integers_only(call: Call, node: Node[Any]) -> Call:
    if not node.op.fmod and call.inputs[0].dtype in FLOATS:
        raise NotApplicable("fmod=0 on floats needs opset 28")
    return call


@_downgrade("Reshape", below=14)
def _zero_copies(call: Call, node: Node[Any]) -> Call:
    """`allowzero` changes nothing if each size that may be 0 is the one that it would copy."""
    old, new = call.inputs[0].shape or (), node.outputs[0].shape
    entries = call.inputs[1].known
    if not node.op.allowzero or new is None:
        return call
    harmless = all(
        (entries is not None and entries.flat[axis] != 0)
        or (axis < len(old) and is_equal(size, old[axis]))
        or is_at_most(1, size)
        for axis, size in enumerate(new)
    )
    return call.without("allowzero") if harmless else call


@_downgrade("Shape", below=15)
def _whole_shape(call: Call, node: Node[Any]) -> Call:
    shape = call.inputs[0].shape
    is_whole = shape is not None and node.outputs[0].shape == (len(shape),)
    return call.without("start", "end") if is_whole else call


@_downgrade("Split", below=18)
def _equal_or_listed_parts(call: Call, node: Node[Any]) -> Call:
    shape, parts = call.inputs[0].shape, node.op.num_outputs
    if parts is None or shape is None:
        return call
    size = shape[node.op.axis]
    call = evolve(call, outputs=parts)
    if is_equal(size % parts, 0):
        return call.without("num_outputs")
    if not isinstance(size, int):
        return call
    ends = np.minimum(np.arange(parts + 1, dtype=INT64) * -(-size // parts), size)
    return call.without("num_outputs").with_input(1, _constant(node, "split", np.diff(ends)))


@_downgrade("DequantizeLinear", below=23)
def _output_like_scale(call: Call, node: Node[Any]) -> Call:
    return call.without("output_dtype") if node.outputs[0].dtype == call.inputs[1].dtype else call


@_downgrade("QuantizeLinear", below=23)
def _precision_of_scale(call: Call, node: Node[Any]) -> Call:
    precision = node.op.precision
    is_implied = precision is None or precision == call.inputs[1].dtype
    return call.without("precision") if is_implied else call


@_downgrade("QuantizeLinear", below=21)
def _output_like_zero_point(call: Call, node: Node[Any]) -> Call:
    dtype, shape = node.outputs[0].dtype, call.inputs[1].shape
    if call.input(2) is None and dtype != UINT8:
        if not is_static(shape):
            return call
        call = call.with_input(2, _constant(node, "zero_point", np.zeros(shape, dtype)))
    return call.without("output_dtype")


def _constant(node: Node[Any], role: str, array: Array) -> Value:
    return Value(f"{node.name}/{role}", TensorType(array.dtype, array.shape), data=ArrayData(array))
