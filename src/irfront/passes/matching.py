"""Small questions that rules ask about the values around a node."""

from typing import TypeVar

import numpy as np

from irfront.ir.data import ArrayData
from irfront.ir.domain import is_a
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.symbolic.facts import is_equal

OpT = TypeVar("OpT", bound=Op)


def producer(value: Value, *classes: type[OpT]) -> Node[OpT] | None:
    """The node that computes `value`, if its op is of one of these classes."""
    node = value.producer
    return node if node is not None and is_a(node.op, *classes) else None  # type: ignore[return-value]


def same_shape(a: Value, b: Value) -> bool:
    """Whether two tensors provably have one shape."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return False
    return a.shape == b.shape or all(map(is_equal, a.shape, b.shape))


def is_filled_with(value: Value, number: float) -> bool:
    """Whether every element of `value` is known to be exactly `number`. It reads no file."""
    array = value.constant if isinstance(value.data, ArrayData) else value.known
    # The first element settles it for nearly every weight.
    return array is not None and bool(np.all(array.flat[:1] == number) and np.all(array == number))
