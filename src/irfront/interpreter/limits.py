"""The largest tensor and the longest loop that irfront agrees to run."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from irfront import ir, symbolic
from irfront.errors import Error, LimitError, quote

MAX_ELEMENTS = 2**35
MAX_ITERATIONS = 10**8
"""Of a loop that nothing can end early, times those of such loops within it."""


def limit_elements(name: str, shape: Iterable[int]) -> None:
    """Refuse a tensor of this shape if it is past the limit."""
    sizes = list(shape)
    if math.prod(sizes) > MAX_ELEMENTS:
        raise LimitError(
            f"{name} would have the shape {sizes}, past the limit of {MAX_ELEMENTS:,} elements"
        )


def limit_iterations(count: float) -> None:
    """Refuse a loop that is sure to run `count` times if that is past the limit."""
    if count > MAX_ITERATIONS:
        times = "for ever" if count == math.inf else f"{count:,} times"
        raise LimitError(
            f"it would repeat {times}, past the limit of {MAX_ITERATIONS:,} iterations"
        )


class StatedTensor(NamedTuple):
    """A tensor that may be past the limit, depending on the sizes of its `symbols`."""

    name: str
    shape: ir.Shape
    symbols: frozenset[str]


def stated_tensors(values: Iterable[ir.Value | None]) -> list[StatedTensor]:
    """The first of `values` with each shape, less the static shapes that are within the limit."""
    first: dict[ir.Shape, ir.Value] = {}
    for value in values:
        if value and isinstance(value.type, ir.TensorType) and value.type.shape:
            first.setdefault(value.type.shape, value)
    return [
        StatedTensor(_name(value), shape, ir.symbols_in(value.type))
        for shape, value in first.items()
        if not symbolic.is_static(shape) or math.prod(shape) > MAX_ELEMENTS
    ]


def limit_tensors(tensors: Iterable[StatedTensor], sizes: Mapping[str, int]) -> list[StatedTensor]:
    """Refuse a tensor that is past the limit at these sizes. Return those that lack a size."""
    pending = []
    for tensor in tensors:
        if not tensor.symbols <= sizes.keys():
            pending.append(tensor)
            continue
        shape = []
        with suppress(Error):  # The node that makes an undefined size reports it.
            shape = [max(symbolic.evaluate(size, sizes), 0) for size in tensor.shape]
        limit_elements(tensor.name, shape)
    return pending


def _name(value: ir.Value) -> str:
    return quote(value.name) + (f" of {value.producer.label}" if value.producer else "")
