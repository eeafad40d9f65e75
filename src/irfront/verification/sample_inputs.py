"""Makes seeded feeds that a graph accepts: sizes that fit, indices in range, plausible masks."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, Literal, TypeAlias

import numpy as np

from irfront import ops
from irfront.errors import Error, printable, quote
from irfront.ir.dtypes import BOOL, COMPLEX, STRING, Array, is_integer
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.types import MapType, OptionalType, SequenceType, TensorType, Type, sizes_in
from irfront.ops.support.kernels.allocation import require_room
from irfront.symbolic.dims import Size, evaluate, symbols_of
from irfront.verification.sample_sizes import fitted

Style: TypeAlias = Literal["signed", "wide", "halves", "positive", "zero"]
"""The numbers to draw. Wide ones reach clips and tails, and halves hit ties and equalities. The
last two suit demanding graphs."""
STYLES: tuple[Style, ...] = ("signed", "positive", "zero")
"""From the one that tests the most to the one that the most graphs accept."""

_MOST_ELEMENTS = 2**20
_MASK = re.compile("mask", re.IGNORECASE)
_LENGTH = re.compile(r"length|(^|_)lens?($|_)", re.IGNORECASE)
_WORDS = ("a", "b", "the cat", "1", "Monday")
_PASS_THROUGH = (
    ops.Cast | ops.Concat | ops.Expand | ops.Flatten | ops.Gather | ops.Identity | ops.Reshape
    | ops.Slice | ops.Split | ops.Squeeze | ops.Tile | ops.Transpose | ops.Unsqueeze
)  # fmt: skip


def sizes_to_try(graph: Graph, fixed: Mapping[str, int]) -> list[dict[str, int]]:
    """Distinct choices of sizes: moderate and unequal, small and unequal, and 1 throughout."""
    symbols = graph.symbols
    shapes = (tuple(sizes_in(value.type)) for value in graph.inputs)
    batches = {symbol for shape in shapes if len(shape) > 1 for symbol in symbols_of(shape[0])}
    small = dict(zip(symbols, count(2)))
    moderate = {s: small[s] if s in batches else 33 + 2 * small[s] for s in symbols}
    wishes = [small, dict.fromkeys(symbols, 1)]
    if all(_element_count(value.type, moderate) <= _MOST_ELEMENTS for value in graph.inputs):
        wishes.insert(0, moderate)
    found = [fitted(wish, graph.requirements, fixed) for wish in wishes]
    choices = [s for k, s in enumerate(found) if s is not None and s not in found[:k]]
    if not choices:
        needs = printable(", ".join(map(str, graph.requirements)))
        raise Error(f"found no input sizes that meet the requirements ({needs}): give feeds")
    return choices


class Sampler:
    """Draws the feeds for one choice of sizes."""

    def __init__(
        self, graph: Graph, sizes: Mapping[str, int], style: Style, rng: np.random.Generator
    ) -> None:
        self._graph = graph
        self._sizes = sizes
        self._style = style
        self._rng = rng

    def feeds(self) -> dict[str, Any]:
        """A feed for each input that has no default."""
        inputs = (value for value in self._graph.inputs if value.name not in self._graph.defaults)
        return {value.name: self._draw(value, value.type) for value in inputs}

    def _draw(self, value: Value, type_: Type) -> Any:
        match type_:
            case OptionalType(element):
                return self._draw(value, element)
            case SequenceType(element):
                return [self._draw(value, element) for _ in range(3)]
            case MapType(key, element):
                keys = _WORDS if key == STRING else range(5)
                return {key: self._draw(value, element) for key in keys}
        shape = (2, 3) if type_.shape is None else [evaluate(s, self._sizes) for s in type_.shape]
        try:
            require_room(shape)
            return np.asarray(self._elements(value, type_, tuple(shape))).astype(type_.dtype)
        except MemoryError as error:
            raise Error(f"a feed for {quote(value.name)} does not fit in memory: {error}") from None

    def _elements(self, value: Value, type_: TensorType, shape: tuple[int, ...]) -> Array:
        rng = self._rng
        if type_.dtype == STRING:
            return rng.choice(_WORDS, shape)
        if _MASK.search(value.name) and shape:
            return self._mask(shape)
        if type_.dtype == BOOL:
            return rng.random(shape) < 0.5
        if is_integer(type_.dtype):
            return self._integers(value, type_, shape)
        if self._style == "halves":
            return rng.integers(-6, 7, shape) / 2
        if self._style in ("positive", "zero"):
            return rng.uniform(0.1, 1, shape)
        real = rng.standard_normal(shape, np.float64) * (10 if self._style == "wide" else 1)
        return real + 1j * rng.standard_normal(shape) if type_.dtype in COMPLEX else real

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """Ones and then padding. The first row has no padding, unless it is the only one."""
        *rows, width = shape
        shortest = (width + 1) // 2
        lengths = self._rng.integers(shortest, max(width, shortest + 1), (*rows, 1))
        if lengths.size > 1:
            lengths.flat[0] = width
        return np.arange(width) < lengths

    def _integers(self, value: Value, type_: TensorType, shape: tuple[int, ...]) -> Array:
        rng = self._rng
        if limits := list(self._index_limits(value)):
            limit = max(min(limits), 1)
            from_the_end = self._style == "wide" and type_.dtype.kind == "i"
            return rng.integers(-limit if from_the_end else 0, limit, shape)
        if _LENGTH.search(value.name):
            longest = max(self._sizes.values(), default=1) if self._style == "signed" else 1
            return rng.integers((longest + 1) // 2, longest + 1, shape)
        if self._style == "zero":
            return np.zeros(shape, int)
        if self._style == "positive":
            return rng.integers(1, 3, shape)
        if type_.dtype.itemsize == 1:
            return rng.integers(0, 256, shape)  # wraps to the whole range of the type
        lowest = 0 if self._style == "wide" else 1
        signs = rng.choice([-1, 1], shape) if type_.dtype.kind == "i" else 1
        return rng.integers(lowest, 10, shape) * signs

    def _index_limits(self, source: Value) -> Iterator[int]:
        """The sizes of the axes that the elements of `source` are used to index."""
        reached, seen = [source], {source}
        for value in reached:
            for node in self._graph.users(value):
                if node.input(1) is value:
                    sizes = _indexed_sizes(node)
                    known = (s for s in sizes if symbols_of(s) <= self._sizes.keys())
                    yield from (evaluate(size, self._sizes) for size in known)
                if isinstance(node.op, _PASS_THROUGH) and node.inputs[0] is value:
                    reached += [out for out in node.outputs if out and out not in seen]
                    seen.update(node.outputs)


def _indexed_sizes(node: Node) -> tuple[Size, ...]:
    """The sizes that the second input of `node` must stay below, if it holds indices."""
    data, op = node.inputs[0], node.op
    if data is None or not isinstance(data.type, TensorType) or data.shape is None:
        return ()
    if isinstance(op, ops.Gather | ops.GatherElements | ops.ScatterElements):
        return (data.shape[op.axis],)
    if isinstance(op, ops.GatherND | ops.ScatterND):
        first, depth = getattr(op, "batch_dims", 0), (node.inputs[1].shape or (None,))[-1]
        return tuple(data.shape[first : first + depth]) if isinstance(depth, int) else ()
    if isinstance(op, ops.NegativeLogLikelihoodLoss | ops.SoftmaxCrossEntropyLoss):
        return (data.shape[1],)
    return ()


def _element_count(type_: Type, sizes: Mapping[str, int]) -> int:
    return math.prod(evaluate(size, sizes) for size in sizes_in(type_))
