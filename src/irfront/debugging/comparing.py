"""`compare`: how the error grows from value to value between two versions of a model."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
from attrs import define, frozen

from irfront import ops
from irfront.debugging.dequantization import Decoder, Decoders
from irfront.debugging.observation import Items, observed_run
from irfront.displayable import Result
from irfront.errors import Error, UnknownNameError
from irfront.interpreter.feeds import converted_feeds
from irfront.ir.domain import is_a
from irfront.ir.dtypes import COMPLEX, FLOAT64, STRING, Array, is_float, is_integer
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Node, Value
from irfront.verification.feeds.trials import sample_feeds
from irfront.verification.trial import Trial

_MASK, _HALF_MASK = -1e9, -6e4
"""Scores this low are masked out. float16 cannot hold the first, but the second does as well."""
_QUANTIZED = "_quantized"
"""What ONNX Runtime's quantiser adds to the name of a tensor that it replaces."""


@frozen(kw_only=True)
class Deviation:
    """How far one value of the second graph is from its namesake in the first."""

    node: Node | None
    """What computes it in the second graph; `None` for an input or a weight."""
    max_error: float
    """The largest absolute error. It is infinite if NaN or infinity appears in only one graph."""
    relative_error: float
    """The root mean square of the error, over that of the first graph's value."""
    added_error: float
    """How much `relative_error` exceeds the largest one among the values that it is made from."""

    @property
    def snr(self) -> float:
        """The signal-to-noise ratio in decibels. It is infinite if the values are equal."""
        return -20 * math.log10(self.relative_error) if self.relative_error else math.inf


@frozen(eq=False, repr=False, kw_only=True)
class Comparison(Result, Mapping[str, Deviation]):
    """The `Deviation` of each value that two graphs share, by name, in the second graph's order."""

    graph: Graph
    """The second graph."""
    skipped: tuple[str, ...]
    """The shared names that hold tensors of different shapes, or codes of unknown scale."""
    _deviations: Mapping[str, Deviation]

    def __getitem__(self, name: str) -> Deviation:
        if name not in self._deviations:
            raise UnknownNameError("compared value", name, self._deviations)
        return self._deviations[name]

    def __contains__(self, name: object) -> bool:
        return name in self._deviations

    def __iter__(self) -> Iterator[str]:
        return iter(self._deviations)

    def __len__(self) -> int:
        return len(self._deviations)

    @property
    def worst(self) -> tuple[str, ...]:
        """The names of the computed values that add error, those that add the most first."""
        names = (name for name, each in self.items() if each.node and each.added_error > 0)
        return tuple(sorted(names, key=lambda name: -self[name].added_error))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict of plain data for each value, as `pandas.DataFrame` takes them."""
        numbers = "max_error snr relative_error added_error".split()
        return [
            {
                "name": name,
                "op": each.node.op.op_type if each.node else None,
                "node": each.node.name if each.node else None,
                **{number: getattr(each, number) for number in numbers},
            }
            for name, each in self.items()
        ]

    def __repr__(self) -> str:
        return f"<Comparison: {len(self):,} values>"


def compare(
    a: Graph, b: Graph, feeds: Mapping[str, Any] | None = None, *, seed: int = 0
) -> Comparison:
    """Run both graphs, and measure the error of `b` at every value whose name `a` has too.

    Element types may differ, and quantised values are compared dequantised. `feeds` are for `a`,
    by default `sample_feeds(a, seed=seed)`; `b` gets them in its own element types.
    """
    require_graphs(a, b)
    feeds = sample_feeds(a, seed=seed) if feeds is None else feeds
    comparer = _Comparer(a, b, feeds, seed)
    converted = Trial(converted_feeds(a, feeds)).adapted_to(b).feeds
    for _ in observed_run(b, converted, comparer.observe_second, seed):
        pass
    if not any(each.value.producer for each in comparer.sums.values()):
        raise Error("the graphs compute no tensor of numbers that has one name and shape in both")
    return Comparison(graph=b, skipped=tuple(comparer.skipped), deviations=comparer.deviations())


class _Held(NamedTuple):
    array: Array
    decoder: Decoder | None


@define
class _Sums:
    value: Value
    signal: float = 0
    noise: float = 0
    max_error: float = 0

    def add(self, expected: Array, got: Array) -> None:
        wide = np.complex128 if {expected.dtype, got.dtype} & COMPLEX else FLOAT64
        expected, got = (np.ravel(each).astype(wide) for each in (expected, got))
        with np.errstate(all="ignore"):
            is_masked = (expected.real <= _MASK) & (got.real <= _HALF_MASK)
            is_same = is_masked | (expected == got) | (np.isnan(expected) & np.isnan(got))
            errors = np.nan_to_num(
                np.where(is_same, 0, np.abs(expected - got)), False, np.inf, np.inf
            )
            signal = np.abs(expected[np.isfinite(expected) & ~is_masked])
            self.signal = math.hypot(self.signal, np.linalg.norm(signal))
            self.noise = math.hypot(self.noise, np.linalg.norm(errors))
        self.max_error = max(self.max_error, float(errors.max(initial=0)))

    @property
    def relative_error(self) -> float:
        return self.noise and (self.noise / self.signal if self.signal else math.inf)


class _Comparer:
    """Runs the first graph only as far as the second needs it, and holds each value till then."""

    def __init__(self, a: Graph, b: Graph, feeds: Mapping[str, Any], seed: int) -> None:
        self.sums: dict[str, _Sums] = {}
        self.skipped: dict[str, None] = {}
        self._second = b
        first, second = ({value.name: value for value in _values(graph)} for graph in (a, b))
        self._names = _counterparts(a, first, second.keys())
        self._awaited = set(self._names.values())
        self._weights = {name: value for name, value in first.items() if value.data is not None}
        self._own = {*first.values(), *second.values()}
        self._held: defaultdict[str, deque[_Held]] = defaultdict(deque)
        self._decoders = Decoders(a), Decoders(b)
        self._first_run = observed_run(a, feeds, self._observe_first, seed)

    def observe_second(self, node: Node | None, items: Items, _: float) -> None:
        weights = [v for v in node.inputs if v and v.data is not None] if node else []
        fresh = [v for v in weights if self._names.get(v.name) not in self.sums]
        for value, got in self._arrays(node, items, self._decoders[1], fresh):
            if value.name in self._names:
                self._measure(value, got)

    def deviations(self) -> dict[str, Deviation]:
        """Where values between two shared ones have no namesake, their error passes through."""
        errors = {each.value.name: each.relative_error for each in self.sums.values()}
        inherited: dict[str, float] = {}
        for node in _inner_first(self._second):
            results = (value for body in node.op.bodies.values() for value in body.outputs)
            operands = filter(None, (*node.inputs, *results))
            # A weight's error is charged to the node that reads it.
            computed = (value.name for value in operands if value.data is None)
            largest = max((errors.get(k, inherited.get(k, 0)) for k in computed), default=0)
            is_weight = all(v is None or v.data is not None for v in node.inputs)
            for value in filter(None, node.outputs):
                inherited[value.name] = largest
                if is_weight:
                    errors.pop(value.name, None)
        return {
            name: Deviation(
                node=each.value.producer,
                max_error=each.max_error,
                relative_error=each.relative_error,
                added_error=_excess(each.relative_error, inherited.get(each.value.name, 0)),
            )
            for name, each in self.sums.items()
        }

    def _observe_first(self, node: Node | None, items: Items, _: float) -> None:
        for value, held in self._arrays(node, items, self._decoders[0], []):
            if value.name in self._awaited:
                self._held[value.name].append(held)

    def _arrays(
        self, node: Node | None, items: Items, decoders: Decoders, weights: list[Value]
    ) -> Iterator[tuple[Value, _Held]]:
        if node is not None:
            decoders.observe(node, items)
        for value in (*weights, *(node.outputs if node else items)):
            item = items[value] if value in self._own else None
            if isinstance(item, np.ndarray) and item.dtype != STRING:
                yield value, _Held(decoders.as_used(value, item), decoders.get(value))

    def _measure(self, value: Value, got: _Held) -> None:
        name = self._names[value.name]
        expected = self._from_first(name)
        if expected is None:
            return
        arrays = _as_reals(expected, got) if expected.array.shape == got.array.shape else None
        if arrays is None:
            self.skipped[name] = None
        else:
            self.sums.setdefault(name, _Sums(value)).add(*arrays)

    def _from_first(self, name: str) -> _Held | None:
        """The next tensor of that name, or `None` if the first graph's run has no more."""
        if (weight := self._weights.get(name)) and weight.data:
            return _Held(weight.data.peek(), self._decoders[0].get(weight))
        for _ in () if self._held[name] else self._first_run:
            if self._held[name]:
                break
        return self._held[name].popleft() if self._held[name] else None


def _counterparts(a: Graph, first: Mapping[str, Value], second: Set[str]) -> dict[str, str]:
    """For each name in the second graph that has one, the name of the same tensor in `a`."""
    names = {name: name for name in second if name in first}
    for name, value in first.items():
        if name not in second and name + _QUANTIZED in second and name + _QUANTIZED not in first:
            # The quantiser drops a Relu or a Clip after narrowing the range of the codes before it.
            users = a.users(value)
            after = users[0].outputs[0].name if len(users) == 1 else name
            is_dropped = after not in second and after + _QUANTIZED not in second
            is_clamp = len(users) == 1 and is_a(users[0].op, ops.Relu, ops.Clip)
            names[name + _QUANTIZED] = after if is_dropped and is_clamp else name
    return names


def _as_reals(expected: _Held, got: _Held) -> tuple[Array, Array] | None:
    """Codes of one type share a scale if only one graph states it, as after `to_integer`."""
    shared = (expected.decoder or got.decoder) if expected.array.dtype == got.array.dtype else None
    first, second = (
        decoder(array) if (decoder := own or shared) else array for array, own in (expected, got)
    )
    is_code = [is_integer(each.dtype) and each.dtype.itemsize <= 4 for each in (first, second)]
    is_real = [is_float(each.dtype) for each in (first, second)]
    return None if any(is_code) and any(is_real) else (first, second)


def _excess(error: float, before: float) -> float:
    return error - before if error > before else 0.0


def _values(graph: Graph) -> Iterator[Value]:
    """Every value; a later one is the proper owner of a name, as an outer one is of a capture's."""
    for node in graph.nodes:
        for body in node.op.bodies.values():
            yield from _values(body)
    yield from graph.constants
    yield from graph.inputs
    yield from (value for node in graph.nodes for value in node.outputs if value is not None)


def _inner_first(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in node.op.bodies.values():
            yield from _inner_first(body)
        yield node
