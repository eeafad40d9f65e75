"""`convert_types`: converts a graph, and runs it to find what else has to stay wide."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from attrs import evolve
from numpy.typing import DTypeLike

from irfront import ir
from irfront.errors import Error, RunError, quote
from irfront.passes.conversion.constants import MINUS_INFINITY
from irfront.passes.conversion.converter import Conversion
from irfront.passes.conversion.dataflow import elements_read, floats, truncates
from irfront.passes.conversion.precision import Plan
from irfront.passes.lowering.keep import Keep
from irfront.passes.masks import CERTAIN_MASK
from irfront.passes.rewriter.remarks import record
from irfront.verification.compare import compare
from irfront.verification.run import Run, Trial
from irfront.verification.tolerance import Tolerance, errors_between, magnitudes, paired_tensors
from irfront.verification.trace import trace
from irfront.verification.trials import UserFeeds, trials_for

_HEADROOM = 2
"""Other feeds give other numbers, so a value has to stay this many times below the limit."""
_AIM, _LEAST_MARGIN = 1 / 3, 0.8
"""For the same reason, the search aims at the first share of `rtol`, and insists on the second."""
_SPARE_WEIGHTS = 1 / 8
"""The share of the weights that may stay wide just to get from the second to the first."""
_ENOUGH_TRIALS, _ENOUGH_WORK = 4, 2.0
"""Shifted copies of a feed are added up to this many trials, or this many nominal seconds."""
_Sample: TypeAlias = tuple[Trial, list[Any]]
"""A trial, and the outputs of the original graph."""


def convert_types(
    graph: ir.Graph,
    types: Mapping[Any, DTypeLike],
    *,
    keep: Keep = (),
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    rtol: float | None = None,
    convert_io: bool = True,
    seed: int = 0,
) -> ir.Graph:
    """The graph with each element type in `types` replaced; with `convert_io` also at its ends.

    Floats convert to floats, and int64 to int32 or back. Some nodes stay as they are, between
    Casts: those that `keep` describes (as for `lower`), those that ONNX allows no other type, and
    those whose positions, decisions or sums need more than 16 bits. `remarks` gives the reasons.

    With `feeds`, further nodes stay wide, so that on those feeds nothing overflows and each output
    is within `rtol` of its largest magnitude: by default 1e-2, or 5e-2 for bfloat16. Missing feeds
    are generated from `seed`, so `{}` will do. Without `feeds`, a constant that does not fit raises
    `Error`, unless it is a mask such as -3.4e38.
    """
    Tolerance(rtol)  # Checks it.
    if feeds is None and rtol is not None:
        raise Error("rtol needs feeds to measure on; pass feeds={} for generated ones")
    conversion = Conversion(graph, types, keep, convert_io)
    is_measured = feeds is not None and conversion.narrowed
    plan = _Search(conversion, feeds, rtol, seed).run() if is_measured else conversion.plan({})
    result, remarks = conversion.apply(plan)
    record(remarks)
    return result


class _Choice(NamedTuple):
    """A node that stays wide. A layer may do so and still store its weights narrow."""

    node: ir.Node
    weights: int
    """How many weights stay wide with it."""


class _Search:
    """Finds few nodes, with few weights, that bring the error within the tolerance if wide.

    It ranks the nodes by the error that they cause for each weight that they hold, bisects for
    the shortest prefix that is enough, and tries to drop parts of that. Each of the three steps
    takes a number of runs that is logarithmic in the number of nodes.
    """

    def __init__(
        self, conversion: Conversion, feeds: UserFeeds, rtol: float | None, seed: int
    ) -> None:
        self._conversion, self._flow = conversion, conversion.precision.flow
        default = 5e-2 if ir.BFLOAT16 in conversion.narrowed.values() else 1e-2
        self._rtol = default if rtol is None else rtol
        graph = conversion.graph
        self._nodes = [node for node in self._flow.nodes if self._narrows(node)]
        # The widest conversion only lends its input types, so that generated numbers fit them.
        widest, _ = conversion.apply(conversion.plan(dict.fromkeys(self._nodes, "-"), self._nodes))
        trials = list(trials_for([graph, widest], feeds, seed=seed, vary=False))
        self._feeds = [trial.feeds for trial in trials]
        runs = [Run(graph, trial) for trial in trials]
        self._given = [(trial, run.finish()) for trial, run in zip(trials, runs, strict=True)]
        count = min(_ENOUGH_TRIALS, int(_ENOUGH_WORK / (runs[0].cost + 1e-9))) - len(trials)
        self._shifted = list(_shifted(graph, trials[0], count))
        self._wide = dict.fromkeys(self._overflowing(), "a value is too large on the feeds")
        self._weights = {node: self._weights_of(node) for node in self._nodes}
        self._wide = dict.fromkeys(self._sizing(), "rounding could change a size") | self._wide

    def run(self) -> Plan:
        """What stays wide."""
        given, shifted = self._measured([])
        if max(given, shifted) <= _AIM * self._rtol:
            return self._plan([])
        choices = list(self._choices())
        errors = _errors(self._converted(choices), self._given)
        if (least := max(errors)) > self._rtol:
            name = quote(self._conversion.graph.outputs[errors.index(least)].name)
            raise Error(
                f"{name} is off by {least:.2g} of its largest magnitude even if every node stays "
                f"wide, but rtol is {self._rtol:g}: leave the inputs and outputs unconverted "
                "(convert_io=False, or --no-convert-io), or allow more"
            )
        aim, limit = (least + share * (self._rtol - least) for share in (_AIM, _LEAST_MARGIN))
        if max(given, shifted) <= aim:
            return self._plan([])
        ranked = self._ranked(choices)
        cheap = list(_within(ranked, _SPARE_WEIGHTS * sum(self._weights.values())))
        reached = tuple(self._measured(cheap))
        if given <= self._rtol and sum(reached) >= _LEAST_MARGIN * (given + shifted):
            return self._plan([])
        # A part may seem needless by chance. Without the full margin, all of them stay.
        if max(given, shifted) > 2 * aim and max(reached) > aim and reached[0] <= limit:
            return self._plan(cheap)
        # Shifted feeds may be unlike real ones, so only the spare weights are spent on them.
        goals = [max(aim, 1.05 * error) for error in reached]
        goals[0] = min(goals[0], limit)

        def is_enough(wide: Sequence[_Choice]) -> bool:
            return all(map(operator.le, self._measured(wide), goals))

        if reached[0] > limit:
            cheap = list(dict.fromkeys((*cheap, *ranked)))
        chosen = _shortest_prefix(cheap, is_enough)
        return self._plan(self._pruned(chosen, is_enough))

    def _choices(self) -> Iterator[_Choice]:
        """All that may yet stay wide, in the order of the graph."""
        settled, layers = self._plan([]).nodes, self._conversion.precision.layers
        for node in self._nodes:
            if node not in settled and (node in layers or not self._weights[node]):
                yield _Choice(node, 0)
            if node not in self._wide and self._weights[node]:
                yield _Choice(node, self._weights[node])

    def _ranked(self, choices: list[_Choice]) -> list[_Choice]:
        """`choices`, those first that remove the most error for their cost.

        Converting one stretch of the graph alone shows how much the outputs depend on it. That is
        shared among its nodes by the error that each adds.
        """
        added, scores = self._added_errors(), {}
        floor = sum(self._weights.values()) / len(choices) / 10 + 1
        for part in _parts(choices, len(choices).bit_length()):
            narrow = {each.node for each in part}
            graph = self._converted([each for each in choices if each.node not in narrow])
            error = min(max(_errors(graph, self._given)), 1)
            total = sum(added[node] ** 2 for node in narrow)
            for each in part:
                scores[each] = (error * added[each.node]) ** 2 / total / (each.weights + floor)
        return sorted(choices, key=scores.__getitem__, reverse=True)

    def _added_errors(self) -> dict[ir.Node, float]:
        """The error that shows at each node or its readers, which may cancel large numbers."""
        flow, conversion = self._flow, self._conversion
        # A small measured error is chance: each node rounds.
        least = max(map(ir.epsilon, conversion.narrowed.values()))
        added: dict[ir.Node, float] = defaultdict(lambda: least)
        with suppress(RunError):  # A wrong index may stop the run.
            found = compare(conversion.graph, self._converted([]), self._feeds)
            for node in reversed(flow.nodes):
                names = [value.name for value in flow.owners.get(node, node).outputs if value]
                own = max((found[n].added_error for n in names if n in found), default=0)
                shown = added[node] = max(added[node], min(own, 1))
                # A node that only moves numbers passes the blame on, as it has to stay wide too.
                blame = shown if node.op.traits & (ir.Trait.MOVEMENT | ir.Trait.EXACT) else own
                for source in flow.making(flow.origins(floats(node))):
                    added[source] = max(added[source], min(blame, 1))
        return added

    def _pruned(
        self, chosen: list[_Choice], is_enough: Callable[[Sequence[_Choice]], bool]
    ) -> list[_Choice]:
        """`chosen` without the parts that are not needed. The heaviest are tried first."""
        ordered = sorted(chosen, key=lambda each: each.weights)[::-1]
        for part in _parts(ordered, len(self._nodes).bit_length()):
            dropped = set(part)
            if is_enough(rest := [each for each in chosen if each not in dropped]):
                chosen = rest
        return chosen

    def _plan(self, wide: Sequence[_Choice]) -> Plan:
        reasons = {each.node: "it causes much of the error on the feeds" for each in wide}
        heavy = [*self._wide, *(each.node for each in wide if each.weights)]
        return self._conversion.plan(reasons | self._wide, heavy)

    def _converted(self, wide: Sequence[_Choice]) -> ir.Graph:
        return self._conversion.apply(self._plan(wide))[0]

    def _measured(self, wide: Sequence[_Choice]) -> Iterator[float]:
        """The largest relative error of an output on the given feeds, then on the shifted ones."""
        graph = self._converted(wide)
        return (max(_errors(graph, each), default=0) for each in (self._given, self._shifted))

    def _overflowing(self) -> Iterator[ir.Node]:
        """The nodes that make or read a value near or beyond the limits of its new type."""
        graph, penalties = self._conversion.graph, self._conversion.precision.penalties
        ranges, masks = trace(graph, self._feeds), penalties.values | penalties.constants

        def is_large(value: ir.Value) -> bool:
            dtype = self._conversion.narrowed.get(ir.element_type(value.type))
            if dtype is None or value in masks or value.name not in ranges:
                return False
            found, limit = ranges[value.name], float(ml_dtypes.finfo(dtype).max) / _HEADROOM
            return found.max > limit or MINUS_INFINITY < found.min < -limit

        for node in graph.walk():
            values = filter(None, (*elements_read(node), *node.outputs))
            if not node.op.bodies and any(map(is_large, values)):
                yield node

    def _sizing(self) -> set[ir.Node]:
        """The nodes that a rounded size, such as a duration, is computed from.

        Any error may round it the other way on other feeds, which no run can rule out. They are
        left to the search if they hold most of the weights.
        """
        flow = self._flow
        sizes = (
            value
            for node in flow.nodes
            for k, value in enumerate(node.inputs)
            if value and value.contents is None and value.known is None
            if node.op.input_role(k) is ir.InputRole.SIZE
        )
        rounded = (
            value
            for node in flow.making(flow.backward(sizes, elements_read))
            if ir.Trait.ROUNDING in node.op.traits or truncates(node)
            for value in floats(node)
        )
        nodes = flow.making(flow.backward(rounded, elements_read)).intersection(self._nodes)
        is_light = 2 * sum(map(self._weights.__getitem__, nodes)) <= sum(self._weights.values())
        return nodes if is_light else set()

    def _narrows(self, node: ir.Node) -> bool:
        values = filter(None, (*node.inputs, *node.outputs))
        return any(ir.element_type(v.type) in self._conversion.narrowed for v in values)

    def _weights_of(self, node: ir.Node) -> int:
        """The number of weights that stay wide with `node`. A single number is none."""
        return sum(v.data.size for v in floats(node) if v.data is not None and v.data.size > 1)


def _shifted(graph: ir.Graph, trial: Trial, count: int) -> Iterator[_Sample]:
    """Up to `count` more trials, whose feeds are rolled and reversed along their free axes."""
    for k in range(1, count + 1):
        feeds = dict(trial.feeds)
        for value in graph.inputs:
            if isinstance(x := feeds.get(value.name), np.ndarray):
                sizes = list(ir.sizes_in(value.type))
                for axis, size in list(enumerate(sizes))[len(sizes) > 1 :]:  # Not the batch.
                    if not isinstance(size, int) and x.shape[axis] > 1:
                        x = np.roll(x, x.shape[axis] * k // _ENOUGH_TRIALS, axis)
                        x = feeds[value.name] = np.flip(x, axis) if k % 2 else x
        if any(feed is not trial.feeds[name] for name, feed in feeds.items()):
            with suppress(RunError):
                shifted = evolve(trial, feeds=feeds)
                yield shifted, Run(graph, shifted).finish()


def _errors(graph: ir.Graph, samples: Sequence[_Sample]) -> list[float]:
    """The largest relative error of each output."""
    errors = [0.0] * len(graph.outputs)
    for trial, expected in samples:
        adapted = trial.adapted_to(graph)
        try:
            got = Run(graph, adapted).finish()
        except RunError:
            return [math.inf] * len(errors)
        errors = list(map(max, errors, map(_relative_error, expected, got)))
    return errors


def _within(choices: Sequence[_Choice], weights: float) -> Iterator[_Choice]:
    """Each choice that still fits in a budget of `weights`."""
    for each in choices:
        if each.weights <= weights:
            weights -= each.weights
            yield each


def _shortest_prefix(
    nodes: list[_Choice], is_enough: Callable[[Sequence[_Choice]], bool]
) -> list[_Choice]:
    """A prefix that is enough, while one node less is not. All of `nodes` have to be enough."""
    low, high = 0, len(nodes)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(nodes[:middle]) else (middle, high)
    return nodes[:high]


def _parts(nodes: list[_Choice], count: int) -> Iterator[list[_Choice]]:
    size = -(-len(nodes) // count)
    return (nodes[start : start + size] for start in range(0, len(nodes), size))


def _relative_error(expected: Any, got: Any) -> float:
    """The largest error as a share of the largest magnitude, masks apart.

    Indices flip at ties in any conversion, so for integers it is at most the share that differ.
    """
    pairs = paired_tensors(expected, got)
    if pairs is None:
        return math.inf
    worst = 0.0
    for old, new in pairs:
        with np.errstate(all="ignore"):
            error = float(errors_between(old, new).max(initial=0))
        if error and math.isfinite(error):
            sizes = magnitudes(old)
            largest = sizes[(sizes < CERTAIN_MASK) | (old > 0)].max(initial=0) or sizes.max()
            error = error / float(largest) if largest else math.inf
            if old.dtype not in ir.FLOATS:
                error = min(error, float(np.mean(old != new)))
        worst = max(worst, error)
    return worst
