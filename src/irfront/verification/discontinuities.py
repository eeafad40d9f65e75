"""Operators at which a rounding error in the input can make a large difference in the output."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irfront.ir.domain import standard_name
from irfront.ir.dtypes import Array, epsilon, is_float
from irfront.ir.node import Node, Value
from irfront.ir.op import call_kernel
from irfront.ir.types import TensorType

_QUANTISERS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear"})
_STEPS = frozenset(
    """
    Round Floor Ceil Sign Mod Shrink ThresholdedRelu BitCast
    Equal Less LessOrEqual Greater GreaterOrEqual
    ArgMax ArgMin TopK Hardmax NonZero Unique NonMaxSuppression Bernoulli Multinomial
    Binarizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
    """.split()
)
_RARE = 1e-2


def is_step(node: Node) -> bool:
    """Whether `node` jumps at some float inputs, and calculates nothing else that rounds."""
    if not any(map(_is_float, node.inputs)):
        return False
    name = standard_name(node.op)
    if name in ("Cast", "CastLike"):
        source, target = node.inputs[0].dtype, node.outputs[0].dtype
        return not is_float(target) or target.itemsize < source.itemsize
    return name in _STEPS or (name == "MaxPool" and len(node.outputs) > 1)


def is_discontinuous(node: Node) -> bool:
    """Whether `node` or one of its subgraphs jumps at some float inputs."""
    return (
        node.op.op_type in _QUANTISERS
        or is_step(node)
        or any(is_discontinuous(inner) for body in node.op.bodies.values() for inner in body.nodes)
    )


def is_near_miss(node: Node, arguments: Sequence[Any], expected: Array, got: Any) -> bool:
    """Whether `got` differs only in a few elements whose input lies on the very edge of a step.

    `expected` is the first output of `node` on `arguments`.
    """
    x, *others = arguments
    if node.op.bodies or not node.op.is_pure or not _is_float(node.inputs[0]):
        return False
    if not isinstance(got, np.ndarray) or got.dtype != expected.dtype:
        return False
    if not x.shape == expected.shape == got.shape:
        return False
    flipped = np.asarray(expected != got)
    if np.count_nonzero(flipped) > _RARE * flipped.size:
        return False
    with np.errstate(all="ignore"):
        nudge = np.abs(x) * x.dtype.type(16 * epsilon(x.dtype)) * flipped
        lower, upper = (
            call_kernel(node.op, [nudged, *others], outputs=1)[0]
            for nudged in (x - nudge, x + nudge)
        )
    return bool(np.all(~flipped | (got == lower) | (got == upper)))


def _is_float(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and is_float(value.dtype)
