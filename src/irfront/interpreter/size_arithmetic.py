"""Finds the nodes that only calculate with sizes, whose results the types state already."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from attrs import frozen

from irfront.errors import Error
from irfront.ir.data import read_only
from irfront.ir.dtypes import Array, DType
from irfront.ir.node import Node, Value
from irfront.ir.types import TensorType
from irfront.symbolic.dims import Dim, Size, evaluate, symbols_of


@frozen
class SizeTensor:
    """A small integer tensor whose elements are sizes."""

    sizes: tuple[Size, ...]
    shape: tuple[int, ...]
    dtype: DType

    def evaluate(self, symbols: Mapping[str, int]) -> Array:
        """The array, given a number for each symbol."""
        numbers = [evaluate(size, symbols) for size in self.sizes]
        try:
            return np.array(numbers, self.dtype).reshape(self.shape)
        except OverflowError:
            raise Error(f"the sizes {numbers} do not fit in {self.dtype}") from None


def stated_results(
    inputs: Sequence[Value], nodes: Sequence[Node]
) -> dict[Value, Array | SizeTensor]:
    """What the types state of the results of `nodes`, in symbols that a run has met by then."""
    stated: dict[Value, Array | SizeTensor] = {}
    if all(v.known is None and v.contents is None for n in nodes for v in n.outputs if v):
        return stated
    met = axis_symbols(inputs)
    for node in nodes:
        value = node.outputs[0] if len(node.outputs) == 1 else None
        if value and (result := _stated(value, met)) is not None and _is_plain(node):
            stated[value] = result
        else:
            met |= axis_symbols(node.outputs)
    return stated


def axis_symbols(values: Iterable[Value | None]) -> set[str]:
    """The symbols that are the size of an axis of these tensors, and so can be read off them."""
    return {
        size.name
        for value in values
        if value and isinstance(value.type, TensorType)
        for size in value.type.shape or ()
        if isinstance(size, Dim) and size.name
    }


def _stated(value: Value, met: set[str]) -> Array | SizeTensor | None:
    if value.contents is None:
        return None if value.known is None else read_only(value.known)
    sizes = value.as_sizes()
    if sizes is None or not all(symbols_of(size) <= met for size in sizes):
        return None
    return SizeTensor(sizes, value.contents.shape, value.dtype)


def _is_plain(node: Node) -> bool:
    """Whether giving the result is all that the node does. A body has requirements to check."""
    return not node.op.bodies and node.is_pure
