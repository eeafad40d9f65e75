"""Pairs the values of two graphs by name."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from irfront.ir.dtypes import FLOAT64, FLOATS, DType
from irfront.ir.graph import Graph, facts_of
from irfront.ir.node import Node, Value
from irfront.ir.types import TensorType
from irfront.symbolic.facts import using
from irfront.verification.comparison import coarsest, is_conversion, is_float_tensor
from irfront.verification.discontinuities import (
    is_discontinuous,
    is_rounding_cast,
    quantized_values,
)
from irfront.verification.runs import needed_nodes, with_weights_last

_Conversion: TypeAlias = tuple[DType, DType]


class Key(NamedTuple):
    """What a value has in common with its twin."""

    name: str
    is_in_subgraph: bool


class Twins:
    """The values that `before` and `after` both compute, in subgraphs too."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.keys: dict[Value, Key] = {}
        """For each computed value and each input of a subgraph, in both graphs."""
        self.old: dict[Key, Value] = {}
        """The values of `before`."""
        self.last_step: dict[Key, int] = {}
        """After how many top-level nodes of `before` no value with this key can appear."""
        for step, value, key in _values(before):
            self.keys[value], self.old[key], self.last_step[key] = key, value, step
        new = {value: key for _, value, key in _values(after)}
        self.keys |= new
        self.shared = self.old.keys() & new.values()

        inputs = {value.name: value for value in before.inputs}
        ends = [(inputs[value.name], value) for value in after.inputs if value.name in inputs]
        ends += zip(before.outputs, after.outputs, strict=True)
        inner = [(self.old[key], value) for value, key in new.items() if key in self.shared]
        self.conversions = _conversions(_dtypes(ends), _dtypes(inner))
        """The pairs of element types that `after` is meant to convert between."""
        floats = (dtype for pair in self.conversions for dtype in pair if dtype in FLOATS)
        self.precision = coarsest(FLOAT64, *floats)

        self.jumps = {*self._discontinuous(before), *self._discontinuous(after)}
        operands = (value for node in self.jumps for value in node.inputs)
        self.sensitive = {self.keys[v] for v in operands if v in self.keys and is_float_tensor(v)}
        """The values from which both graphs must go on with the very same numbers."""
        self.unpaired = (self.sensitive & self.old.keys()) - self.shared
        """The sensitive values that `after` may compute under another name."""
        quantized = quantized_values(list(needed_nodes(before)))
        self.quantized = {self.keys[value] for value in quantized}

    def _discontinuous(self, graph: Graph) -> list[Node]:
        with using(facts_of(graph)):
            nodes = list(filter(is_discontinuous, needed_nodes(graph)))
        # In a converted graph the casts are ordinary rounding, which the tolerance covers.
        is_converted = self.precision != FLOAT64
        return [node for node in nodes if not (is_converted and is_rounding_cast(node))]


def _values(graph: Graph) -> Iterator[tuple[int, Value, Key]]:
    for step, node in enumerate(with_weights_last(graph).nodes, 1):
        yield from ((step, value, Key(value.name, False)) for value in node.outputs if value)
        yield from ((step, value, Key(value.name, True)) for value in _inner_values(node))


def _inner_values(node: Node) -> Iterator[Value]:
    for body in node.op.bodies.values():
        yield from body.inputs
        for inner in body.nodes:
            yield from filter(None, inner.outputs)
            yield from _inner_values(inner)


def _dtypes(pairs: Iterable[tuple[Value, Value]]) -> list[_Conversion]:
    return [
        (old.dtype, new.dtype)
        for old, new in pairs
        if isinstance(old.type, TensorType) and isinstance(new.type, TensorType)
    ]


def _conversions(ends: list[_Conversion], inner: list[_Conversion]) -> list[_Conversion]:
    """The changes of type, less the inner ones from or to a type that an input or output keeps."""
    promised = {old for old, new in ends if old == new}
    pairs = dict.fromkeys([*ends, *filter(promised.isdisjoint, inner)])
    return [pair for pair in pairs if is_conversion(*pair)]
