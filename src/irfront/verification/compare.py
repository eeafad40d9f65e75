"""`compare`: measures how the error grows from value to value between two versions of a model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from attrs import define, frozen

from irfront import ir, ops
from irfront.displayable import Result
from irfront.errors import Error, UnknownNameError
from irfront.passes.masks import masked_in_both
from irfront.verification.dequantization import Decoder, Decoders
from irfront.verification.pairing import GraphPair, Key, ReferenceRun
from irfront.verification.run import Event, Run, Trial
from irfront.verification.tolerance import absolute_errors
from irfront.verification.trials import run_trials

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_QUANTIZED = "_quantized"
"""What ONNX Runtime's quantizer adds to the name of a tensor that it replaces."""


@frozen(kw_only=True)
class Deviation:
    """How far one value of the second graph is from its match in the first."""

    node: ir.Node | None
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

    graph: ir.Graph
    """The second graph."""
    skipped: tuple[str, ...]
    """The shared names that hold tensors of different shapes, or codes of unknown scale."""
    _deviations: Mapping[str, Deviation]
    _sources: tuple[Path | None, ...] = ()
    """The files of both models, which a page of this result must not replace."""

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
    a: ir.Graph,
    b: ir.Graph,
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
) -> Comparison:
    """Run both graphs, and measure the error of `b` at every value whose name `a` has too.

    It takes the same graphs, `feeds` and `dims` as `verify`, but generates only one ordinary set
    of feeds. Element types may differ, and quantized values are dequantized first.
    """
    ir.require_graphs(a, b)
    pair = GraphPair(a, b)
    comparer, feeds, dims = _Comparer(pair), pair.feeds_for(feeds), pair.dims_for(dims)
    list(run_trials(comparer.run, pair.graphs, feeds, dims=dims, seed=seed, vary=False))
    if not any(each.value.producer for each in comparer.sums.values()):
        raise Error("the graphs compute no tensor of numbers that has one name and shape in both")
    return Comparison(
        graph=b,
        skipped=tuple(comparer.skipped),
        deviations=comparer.deviations(),
        sources=(a.metadata.source, b.metadata.source),
    )


class _Tensor(NamedTuple):
    """An array of numbers, and the function that dequantizes it if it is quantized."""

    array: ir.Array
    decoder: Decoder | None


@define
class _Sums:
    """The running totals for one value: the norms of the expected numbers and of the errors."""

    value: ir.Value
    signal: float = 0
    noise: float = 0
    max_error: float = 0

    def add(self, expected: ir.Array, got: ir.Array) -> None:
        wide = np.complex128 if {expected.dtype, got.dtype} & ir.COMPLEX else ir.FLOAT64
        expected, got = (np.ravel(each).astype(wide) for each in (expected, got))
        with np.errstate(all="ignore"):
            # Masks are neither signal nor error, even if they went through float16 on the way.
            is_masked = masked_in_both(expected.real, got.real, _FLOAT16_MAX) & (expected.real < 0)
            errors = np.where(is_masked, 0, absolute_errors(expected, got))
            signal = np.abs(expected[np.isfinite(expected) & ~is_masked])
            self.signal = math.hypot(self.signal, np.linalg.norm(signal))
            self.noise = math.hypot(self.noise, np.linalg.norm(errors))
        self.max_error = max(self.max_error, float(errors.max(initial=0)))

    @property
    def relative_error(self) -> float:
        return self.noise and (self.noise / self.signal if self.signal else math.inf)


class _Comparer:
    """Observes both graphs, and adds up the errors of their matching values."""

    def __init__(self, pair: GraphPair) -> None:
        self.sums: dict[str, _Sums] = {}
        self.skipped: dict[str, None] = {}
        self._pair = pair
        values = {value.name: value for value in _values(pair.after)}.values()
        self._matches = {v: pair.match(v) or _before_quantization(pair, v) for v in values}
        self._wanted = {pair.keys[v] for v in self._matches.values() if v in pair.keys}

    def run(self, trial: Trial) -> None:
        """Run both graphs on one trial."""
        pair = self._pair
        first, second = Decoders(pair.before), Decoders(pair.after)

        def record(event: Event) -> Iterator[tuple[Key, _Tensor | None]]:
            first.observe(event)
            for value, item in event.results.items():
                if pair.keys.get(value) in self._wanted:
                    yield pair.keys[value], _tensor(value, item, first)

        def expected(value: ir.Value) -> _Tensor | None:
            if value in pair.keys:
                return reference.take(pair.keys[value])
            if value.data is None and value.name in trial.feeds:
                return _tensor(value, trial.feeds[value.name], first)
            data = value.data or pair.before.defaults.get(value.name, value).data
            return _tensor(value, data.peek(), first) if data else None

        def observe(event: Event) -> None:
            second.observe(event)
            operands = zip(event.node.inputs if event.node else (), event.arguments, strict=True)
            weights = {v: item for v, item in operands if v and v.data is not None}
            for value, item in (weights | event.results).items():
                match = self._matches.get(value)
                if match and not (value in weights and match.name in self.sums):
                    self._add(match.name, value, expected(match), _tensor(value, item, second))

        with ReferenceRun(pair, trial, record) as reference:
            Run(pair.after, pair.trial_for_after(trial), observe=observe).finish()

    def deviations(self) -> dict[str, Deviation]:
        """The final figures. A value without a match passes on its operands' largest error."""
        errors = {each.value.name: each.relative_error for each in self.sums.values()}
        inherited: dict[str, float] = {}
        for node in _inner_first(self._pair.after):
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

    def _add(
        self, name: str, value: ir.Value, expected: _Tensor | None, got: _Tensor | None
    ) -> None:
        if expected is None or got is None:
            return
        arrays = _as_reals(expected, got) if expected.array.shape == got.array.shape else None
        if arrays is None:
            self.skipped[name] = None
        else:
            self.sums.setdefault(name, _Sums(value)).add(*arrays)


def _tensor(value: ir.Value, item: Any, decoders: Decoders) -> _Tensor | None:
    if not isinstance(item, np.ndarray) or item.dtype == ir.STRING:
        return None
    return _Tensor(decoders.as_used(value, item), decoders.get(value))


def _before_quantization(pair: GraphPair, value: ir.Value) -> ir.Value | None:
    """The float value that ONNX Runtime's quantizer replaced by `value`, if it did."""
    a, b, name = pair.before, pair.after, value.name.removesuffix(_QUANTIZED)
    if name not in a or name in b:
        return None
    # The quantizer drops a Relu or Clip if the range of the codes already clips the same.
    users = a.users(name)
    if len(users) == 1 and ir.is_a(users[0].op, ops.Relu, ops.Clip):
        clipped: ir.Value = users[0].outputs[0]
        if clipped.name not in b and clipped.name + _QUANTIZED not in b:
            return clipped
    return a[name]


def _as_reals(expected: _Tensor, got: _Tensor) -> tuple[ir.Array, ir.Array] | None:
    """Both arrays as real numbers, or `None` if a scale is unknown.

    If they have the same integer type and only one has a scale, it applies to both. That happens
    after `to_integer`.
    """
    shared = (expected.decoder or got.decoder) if expected.array.dtype == got.array.dtype else None
    first, second = (
        decoder(array) if (decoder := own or shared) else array for array, own in (expected, got)
    )
    is_code = [ir.is_integer(each.dtype) and each.dtype.itemsize <= 4 for each in (first, second)]
    is_real = [ir.is_float(each.dtype) for each in (first, second)]
    return None if any(is_code) and any(is_real) else (first, second)


def _excess(error: float, before: float) -> float:
    return error - before if error > before else 0.0


def _values(graph: ir.Graph) -> Iterator[ir.Value]:
    """Every value, with those of subgraphs first, so that an outer value wins a shared name."""
    for node in graph.nodes:
        for body in node.op.bodies.values():
            yield from _values(body)
    yield from graph.constants
    yield from graph.inputs
    yield from (value for node in graph.nodes for value in node.outputs if value is not None)


def _inner_first(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph.nodes:
        for body in node.op.bodies.values():
            yield from _inner_first(body)
        yield node
