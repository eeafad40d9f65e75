"""`diff`: pairs the nodes of two graphs by structure, and reports what changed."""

import hashlib
import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np
from attrs import field, frozen

from irfront import ir, symbolic
from irfront.displayable import Result
from irfront.errors import quote

_CHUNK = 2**18
Key: TypeAlias = Callable[[ir.Node], Hashable]

_NAMING_FIELDS = ("types", "captured")
"""The fields of opaque ops that only repeat the names of symbols and values."""
_NAN: Hashable = object()
"""Stands for NaN, which does not equal itself."""


@frozen
class Change:
    """A node that is in both graphs, but not quite the same."""

    old: ir.Node
    """The node in the first graph."""
    new: ir.Node
    """The node in the second graph."""
    details: tuple[str, ...]
    """What differs, as one phrase for each difference."""
    weight_error: float | None = field(default=None, kw_only=True)
    """The largest absolute difference between its old and new constants of the same shape."""

    def __str__(self) -> str:
        return f"{self.new.label}: {'; '.join(self.details)}"


@frozen(repr=False, kw_only=True)
class Diff(Result):
    """True if the graphs differ in more than names and the order of their nodes."""

    removed: tuple[ir.Node, ...]
    """The nodes that only the first graph has."""
    added: tuple[ir.Node, ...]
    """The nodes that only the second graph has."""
    changed: tuple[Change, ...]
    """A `Change` for each node that is in both graphs, but differs."""
    interface: tuple[str, ...]
    """How the inputs and outputs differ."""
    _sources: tuple[Path | None, ...] = field(default=(), eq=False)
    """The files of both models, which a page of this result must not replace."""

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.changed or self.interface)

    @property
    def summary(self) -> str:
        """The counts in one line."""
        if not self:
            return "no differences"
        counts = (
            f"{len(self.removed)} removed, {len(self.added)} added, {len(self.changed)} changed"
        )
        return counts + "; inputs or outputs differ" * bool(self.interface)

    def __repr__(self) -> str:
        return f"<Diff: {self.summary}>"


@ir.collector_paused()
def diff(a: ir.Graph, b: ir.Graph) -> Diff:
    """The nodes that were removed, added or changed from `a` to `b`. Renaming is no change."""
    ir.require_graphs(a, b)
    aligned = _Alignment(a, b)
    pairs = ((old, aligned.nodes[old]) for old in a.nodes if old in aligned.nodes)
    changes = (
        Change(old, new, details, weight_error=_weight_error(aligned, old, new))
        for old, new in pairs
        if (details := tuple(_details(aligned, old, new)))
    )
    return Diff(
        removed=tuple(node for node in a.nodes if node not in aligned.nodes),
        added=tuple(node for node in b.nodes if node not in aligned.paired),
        changed=tuple(changes),
        interface=(*_inputs(aligned, a, b), *_outputs(aligned, a, b)),
        sources=(a.metadata.source, b.metadata.source),
    )


class _Fingerprints:
    """Value numbering across graphs: nodes and constants of equal structure get equal numbers."""

    def __init__(self) -> None:
        self.own: dict[ir.Node, int] = {}
        """For each node, the number of its op and constants."""
        self.deep: dict[ir.Node, int] = {}
        """For each node, the number of it together with all that it is computed from."""
        self._numbers: dict[Hashable, int] = {}
        self._digests: dict[int, int] = {}

    def add(self, graph: ir.Graph, inputs: Iterable[ir.Value]) -> int:
        """Number the nodes of `graph`, and return the number of the whole graph."""
        values: dict[ir.Value | None, Hashable] = {v: k for k, v in enumerate(inputs)}
        for node in graph.nodes:
            constants = tuple(self._of_constant(value) for value in node.inputs)
            self.own[node] = self._number((self.of_op(node), constants, len(node.outputs)))
            self.deep[node] = self._number((self.own[node], *map(values.get, node.inputs)))
            values |= {v: (self.deep[node], k) for k, v in enumerate(node.outputs) if v}
        return self._number(tuple((values.get(v), self._of_constant(v)) for v in graph.outputs))

    def of_op(self, node: ir.Node) -> Hashable:
        """The operator and its attributes."""
        return _operator(node), *self.of_fields(node).items()

    def of_fields(self, node: ir.Node) -> dict[str, Hashable]:
        """Each attribute in a hashable form, in which a subgraph or a tensor is its number."""
        names = (f.name for f in attrs.fields(type(node.op)) if f.name not in _NAMING_FIELDS)
        return {name: self._of_field(getattr(node.op, name)) for name in names}

    def same_constant(self, one: ir.Value | None, other: ir.Value | None) -> bool:
        """Whether both are equal constants, or neither is a constant."""
        return self._of_constant(one) == self._of_constant(other)

    def _of_constant(self, value: ir.Value | None) -> int | None:
        return None if value is None or value.data is None else self._of_data(value.data)

    def _of_field(self, item: Any) -> Hashable:
        if isinstance(item, ir.Graph):
            return self._once(item, lambda: self.add(item, item.inputs))
        if isinstance(item, ir.TensorData):
            return self._of_data(item)
        if isinstance(item, np.ndarray):
            return item.dtype, item.shape, self._of_field(item.tolist())
        if isinstance(item, tuple | list):
            return tuple(map(self._of_field, item))
        if isinstance(item, Mapping):
            return frozenset((key, self._of_field(entry)) for key, entry in item.items())
        return _NAN if item != item else item

    def _of_data(self, data: ir.TensorData) -> int:
        return self._once(data, lambda: self._number((data.dtype, data.shape, _digest(data))))

    def _once(self, item: object, number: Callable[[], int]) -> int:
        if id(item) not in self._digests:
            self._digests[id(item)] = number()
        return self._digests[id(item)]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


class _Alignment:
    """Pairs the nodes with equal fingerprints first, then their neighbours by looser keys."""

    def __init__(self, a: ir.Graph, b: ir.Graph) -> None:
        self.fingerprints = _Fingerprints()
        self.nodes: dict[ir.Node, ir.Node] = {}
        """For each node of the first graph that has a partner in the second, that partner."""
        self.paired: set[ir.Node] = set()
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
        self._pair(a.nodes, b.nodes, lambda node: (_operator(node), node.name))
        self._grow(_operator)

    def counterpart(self, value: ir.Value) -> ir.Value | None:
        """The value of the second graph that stands where `value` does in the first."""
        if value.producer is None or value.producer not in self.nodes:
            return self.inputs.get(value)
        outputs = self.nodes[value.producer].outputs
        return next(iter(outputs[value.producer.outputs.index(value) :]), None)

    def _grow(self, key: Key, *, forwards: bool = True) -> None:
        """Pair the neighbours of paired nodes that have equal keys, until no more are found."""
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
        self, olds: Iterable[ir.Node], news: Iterable[ir.Node], key: Key, *, if_unique: bool = False
    ) -> list[ir.Node]:
        """Pair the free nodes that have equal keys, in order. Returns those of the first graph."""
        groups: defaultdict[Hashable, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(
            lambda: ([], [])
        )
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


def _operator(node: ir.Node) -> tuple[str, str]:
    return node.op.domain, node.op.op_type


def _details(aligned: _Alignment, old: ir.Node, new: ir.Node) -> Iterator[str]:
    before, after = aligned.fingerprints.of_fields(old), aligned.fingerprints.of_fields(new)
    for name in (name for name in before if before[name] != after.get(name)):
        was, now = (ir.format_attributes(node.op).get(name, "the default") for node in (old, new))
        yield f"{name} differs" if was == now else f"{name} was {was}, is {now}"
    for position in range(max(len(old.inputs), len(new.inputs))):
        if problem := _operand(aligned, old.input(position), new.input(position)):
            yield f"input {position} {problem}"
    if [value is None for value in old.outputs] != [value is None for value in new.outputs]:
        yield "it has other outputs"


def _operand(aligned: _Alignment, old: ir.Value | None, new: ir.Value | None) -> str:
    if old is None or new is None:
        return "" if old is new else "was added" if old is None else "was dropped"
    if old.data is not None and new.data is not None:
        if aligned.fingerprints.same_constant(old, new):
            return ""
        if old.type == new.type:
            return "holds other numbers"
        if old.shape == new.shape:
            return f"was {ir.dtype_name(old.dtype)}, is {ir.dtype_name(new.dtype)}"
        return f"was {old.type}, is {new.type}"
    # If the producer was added or removed, that is reported already.
    came = new.producer is not None and new.producer not in aligned.paired
    went = old.producer is not None and old.producer not in aligned.nodes
    if came or went or aligned.counterpart(old) is new:
        return ""
    return f"was {quote(old.name)}, is {quote(new.name)}"


def _weight_error(aligned: _Alignment, old: ir.Node, new: ir.Node) -> float | None:
    errors = [
        _largest_difference(one.data, other.data)
        for one, other in zip(old.inputs, new.inputs, strict=False)
        if one and other and one.data and other.data and one.data.shape == other.data.shape
        if ir.STRING not in (one.dtype, other.dtype)
        and not aligned.fingerprints.same_constant(one, other)
    ]
    return max(errors, default=None)


def _largest_difference(one: ir.TensorData, other: ir.TensorData) -> float:
    """The largest absolute difference. It is 0 for two NaNs, and infinite for just one."""
    integers = ir.is_integer(one.dtype) and ir.is_integer(other.dtype)
    wide = np.complex128 if ir.COMPLEX & {one.dtype, other.dtype} else np.float64
    left, right, largest = one.peek().ravel(), other.peek().ravel(), 0.0
    for start in range(0, left.size, _CHUNK):
        # Python's integers keep the differences of large int64s exact.
        dtype = object if integers and max(left.itemsize, right.itemsize) == 8 else wide
        a, b = (side[start : start + _CHUNK].astype(dtype) for side in (left, right))
        differs = (a != b) & ((a == a) | (b == b))
        with np.errstate(over="ignore", invalid="ignore"):
            gap = float(np.abs(a[differs] - b[differs]).max(initial=0))
        largest = max(largest, math.inf if math.isnan(gap) else gap)
    return largest


def _inputs(aligned: _Alignment, a: ir.Graph, b: ir.Graph) -> Iterator[str]:
    old_types, new_types = _anonymous_types(a), _anonymous_types(b)
    for old in a.inputs:
        new = aligned.inputs.get(old)
        if new is None:
            yield f"input {quote(old.name)} was dropped"
        elif old_types[old] != new_types[new]:
            yield f"input {quote(new.name)} was {old.type}, is {new.type}"
        elif not aligned.fingerprints.same_constant(
            a.defaults.get(old.name), b.defaults.get(new.name)
        ):
            yield f"input {quote(new.name)} has another default"
    kept = dict.fromkeys(aligned.inputs[value] for value in a.inputs if value in aligned.inputs)
    yield from (f"input {quote(new.name)} was added" for new in b.inputs if new not in kept)
    if list(kept) != [value for value in b.inputs if value in kept]:
        yield "the inputs are in another order"


def _outputs(aligned: _Alignment, a: ir.Graph, b: ir.Graph) -> Iterator[str]:
    if len(a.outputs) != len(b.outputs):
        yield f"the number of outputs changed from {len(a.outputs)} to {len(b.outputs)}"
    for position, (old, new) in enumerate(zip(a.outputs, b.outputs, strict=False)):
        if problem := _operand(aligned, old, new):
            yield f"output {position} {problem}"


def _anonymous_types(graph: ir.Graph) -> dict[ir.Value, ir.Type]:
    """The type of each input with its symbols numbered, so that renaming one is no change."""
    numbered = {symbol: symbolic.Dim(f"#{number}") for number, symbol in enumerate(graph.symbols)}
    return {
        value: ir.map_sizes(value.type, lambda size: symbolic.substitute(size, numbered))
        for value in graph.inputs
    }


def _pair_inputs(a: ir.Graph, b: ir.Graph) -> dict[ir.Value, ir.Value]:
    """Pair the inputs that have the same name, and the rest in order."""
    named = {value.name: value for value in b.inputs}
    pairs = {value: named.pop(value.name) for value in a.inputs if value.name in named}
    return pairs | dict(zip((v for v in a.inputs if v not in pairs), named.values(), strict=False))


def _neighbours(old: ir.Node, new: ir.Node) -> list[tuple[Any, Any]]:
    return [
        *zip(old.inputs, new.inputs, strict=False),
        *zip(old.outputs, new.outputs, strict=False),
    ]


def _digest(data: ir.TensorData) -> bytes:
    array = data.peek()
    if array.dtype == ir.STRING:
        return hashlib.sha256(repr(array.tolist()).encode()).digest()
    return hashlib.sha256(np.ravel(array).view(np.uint8).data).digest()
