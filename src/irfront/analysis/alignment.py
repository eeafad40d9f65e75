"""Pairs the nodes of two graphs by structure."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from irfront.ir.data import TensorData
from irfront.ir.dtypes import STRING
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value

Key: TypeAlias = Callable[[Node], Hashable]

_NAMING_FIELDS = ("types", "captured")
"""The fields of opaque ops that only repeat the names of symbols and values."""
_NAN: Hashable = object()
"""Stands for NaN, which does not equal itself."""


class Fingerprints:
    """Value numbering across graphs: nodes and constants of equal structure get equal numbers."""

    def __init__(self) -> None:
        self.own: dict[Node, int] = {}
        """Of a node's op and constants."""
        self.deep: dict[Node, int] = {}
        """Of a node and all that it is computed from."""
        self._numbers: dict[Hashable, int] = {}
        self._digests: dict[int, int] = {}

    def add(self, graph: Graph, inputs: Iterable[Value]) -> int:
        """Take in the nodes of `graph`, and return the number of the whole."""
        values: dict[Value | None, Hashable] = {v: k for k, v in enumerate(inputs)}
        for node in graph.nodes:
            constants = tuple(self._of_constant(value) for value in node.inputs)
            self.own[node] = self._number((self.of_op(node), constants, len(node.outputs)))
            self.deep[node] = self._number((self.own[node], *map(values.get, node.inputs)))
            values |= {v: (self.deep[node], k) for k, v in enumerate(node.outputs) if v}
        return self._number(tuple((values.get(v), self._of_constant(v)) for v in graph.outputs))

    def of_op(self, node: Node) -> Hashable:
        """The operator and its attributes."""
        return node.op.op_type, *self.of_fields(node).items()

    def of_fields(self, node: Node) -> dict[str, Hashable]:
        """Each attribute, subgraphs and tensors by their numbers."""
        names = (f.name for f in attrs.fields(type(node.op)) if f.name not in _NAMING_FIELDS)
        return {name: self._of_field(getattr(node.op, name)) for name in names}

    def same_constant(self, one: Value | None, other: Value | None) -> bool:
        """Whether both are equal constants, or neither is a constant."""
        return self._of_constant(one) == self._of_constant(other)

    def _of_constant(self, value: Value | None) -> int | None:
        return None if value is None or value.data is None else self._of_data(value.data)

    def _of_field(self, item: Any) -> Hashable:
        if isinstance(item, Graph):
            return self._once(item, lambda: self.add(item, item.inputs))
        if isinstance(item, TensorData):
            return self._of_data(item)
        if isinstance(item, np.ndarray):
            return item.dtype, item.shape, self._of_field(item.tolist())
        if isinstance(item, tuple | list):
            return tuple(map(self._of_field, item))
        if isinstance(item, Mapping):
            return frozenset((key, self._of_field(entry)) for key, entry in item.items())
        return _NAN if item != item else item

    def _of_data(self, data: TensorData) -> int:
        return self._once(data, lambda: self._number((data.dtype, data.shape, _digest(data))))

    def _once(self, item: object, number: Callable[[], int]) -> int:
        if id(item) not in self._digests:
            self._digests[id(item)] = number()
        return self._digests[id(item)]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


class Alignment:
    """Pairs the nodes with equal fingerprints first, then their neighbours by looser keys."""

    def __init__(self, a: Graph, b: Graph) -> None:
        self.fingerprints = Fingerprints()
        self.nodes: dict[Node, Node] = {}
        """For each node of the first graph that has a partner in the second, that partner."""
        self.paired: set[Node] = set()
        """All those partners."""
        self.inputs = _pair_inputs(a, b)
        self._a, self._b = a, b
        self.fingerprints.add(a, self.inputs.keys())
        self.fingerprints.add(b, self.inputs.values())
        deep, own = self.fingerprints.deep.__getitem__, self.fingerprints.own.__getitem__
        self._grow(deep, forwards=False)
        self._pair(a.nodes, b.nodes, deep)
        self._grow(own)
        self._pair(a.nodes, b.nodes, own, if_unique=True)
        self._pair(a.nodes, b.nodes, lambda node: (own(node), node.name))
        self._grow(own)
        self._pair(a.nodes, b.nodes, lambda node: (node.op.op_type, node.name))
        self._grow(lambda node: node.op.op_type)

    def counterpart(self, value: Value) -> Value | None:
        """The value of the second graph that stands where `value` does in the first."""
        if value.producer is None or value.producer not in self.nodes:
            return self.inputs.get(value)
        outputs = self.nodes[value.producer].outputs
        return next(iter(outputs[value.producer.outputs.index(value) :]), None)

    def _grow(self, key: Key, *, forwards: bool = True) -> None:
        pending = deque(
            [*zip(self._a.outputs, self._b.outputs, strict=False), *self.inputs.items()]
        )
        for old, new in self.nodes.items():
            pending += _neighbours(old, new)
        seen = set()
        while pending:
            pair = one, other = pending.popleft()
            if pair in seen or one is None or other is None:
                continue
            seen.add(pair)
            found = self._pair(filter(None, [one.producer]), filter(None, [other.producer]), key)
            if forwards and self.counterpart(one) is other:
                found += self._pair(self._a.users(one), self._b.users(other), key)
            for old in found:
                pending += _neighbours(old, self.nodes[old])

    def _pair(
        self, olds: Iterable[Node], news: Iterable[Node], key: Key, *, if_unique: bool = False
    ) -> list[Node]:
        """Pair the free nodes that have equal keys, in order. Returns those of the first graph."""
        groups: defaultdict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, (nodes, taken) in enumerate([(olds, self.nodes), (news, self.paired)]):
            for node in nodes:
                if node not in taken:
                    groups[key(node)][side].append(node)
        pairs = {
            old: new
            for left, right in groups.values()
            if not if_unique or len(left) == len(right) == 1
            for old, new in zip(left, right, strict=False)
        }
        self.nodes |= pairs
        self.paired.update(pairs.values())
        return list(pairs)


def _pair_inputs(a: Graph, b: Graph) -> dict[Value, Value]:
    """By name where both have it, and the rest in order."""
    named = {value.name: value for value in b.inputs}
    pairs = {value: named.pop(value.name) for value in a.inputs if value.name in named}
    return pairs | dict(zip((v for v in a.inputs if v not in pairs), named.values(), strict=False))


def _neighbours(old: Node, new: Node) -> list[tuple[Any, Any]]:
    return [
        *zip(old.inputs, new.inputs, strict=False),
        *zip(old.outputs, new.outputs, strict=False),
    ]


def _digest(data: TensorData) -> bytes:
    array = data.peek()
    if array.dtype == STRING:
        return hashlib.sha256(repr(array.tolist()).encode()).digest()
    return hashlib.sha256(np.ravel(array).view(np.uint8).data).digest()
