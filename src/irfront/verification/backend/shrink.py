"""Shrinks a failing case by bisection: first to the fewest nodes, then to small sizes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import Error
from irfront.interpreter import Execution
from irfront.interpreter.feeds import arguments_for
from irfront.passes.editing.extraction import Cutter
from irfront.verification.anonymize import anonymize
from irfront.verification.discontinuities import is_discontinuous, output_scale
from irfront.verification.reproducer import Reproducer
from irfront.verification.run import Event, Run, Trial, weights_of


class Failure(NamedTuple):
    """What a backend does wrong on one case."""

    problem: str
    signature: str
    """Identifies the fault, whatever the sizes and numbers."""


Check: TypeAlias = Callable[[ir.Graph, Mapping[str, Any]], Failure | None]
"""Runs a backend on a graph and its feeds, and returns the failure if there is one."""


class _Case(NamedTuple):
    graph: ir.Graph
    feeds: Mapping[str, Any]
    failure: Failure


_MAX_NODES = 8
"""If a fault needs more nodes than this, stop: it probably accumulates over all of them."""
_SIZE_ATTEMPTS = 10


class Piece:
    """Some `nodes` of `whole` as a graph, fed with the values of the interpreter's run.

    Only results that the rest of `whole` reads become outputs, so a backend can fuse the same nodes
    as in the whole graph. Each of `cuts` is an output too, and its readers get the interpreter's
    value instead, through an extra input.
    """

    def __init__(
        self,
        whole: ir.Graph,
        nodes: Sequence[ir.Node],
        cuts: Collection[ir.Value],
        trial: Trial,
        *,
        is_static: bool,
    ) -> None:
        """With `is_static`, the inputs get the fixed shapes that they have in `trial`."""
        self._whole = whole
        inside = set(nodes)
        read = dict.fromkeys(v for node in nodes for v in node.inputs if v and v.data is None)
        outside = [v for v in read if v.producer not in inside or v in cuts]
        items = true_values(whole, trial, outside)
        unfed = whole.defaults.keys() - trial.feeds.keys()
        constants = {v: item for v, item in items.items() if _is_known(v) or v.name in unfed}
        self._inputs = [value for value in outside if value not in constants]
        tensors = (v for v in self._inputs if is_static and isinstance(v.type, ir.TensorType))
        exposed = {*cuts, *whole.outputs}
        computed = (value for node in nodes for value in node.outputs if value)
        self.graph = Cutter(whole).cut(
            self._inputs,
            nodes,
            [v for v in computed if v in exposed or not inside.issuperset(whole.users(v))],
            "reproducer",
            constants=constants,
            types={value: ir.TensorType(value.dtype, items[value].shape) for value in tensors},
            probes={value for value in self._inputs if value.producer in inside},
            bare=True,
        )
        self.feeds = self._named(items)

    def feeds_in(self, trial: Trial) -> dict[str, Any]:
        """The piece's feeds in another trial of the whole graph."""
        return self._named(true_values(self._whole, trial, self._inputs))

    def _named(self, items: Mapping[ir.Value, Any]) -> dict[str, Any]:
        pairs = zip(self.graph.inputs, self._inputs, strict=True)
        return {new.name: items[old] for new, old in pairs}


def discontinuous_results(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """The results of the discontinuous nodes, where one rounding error can grow large."""
    steps = (node for node in nodes if is_discontinuous(node) or output_scale(node))
    results = (value for node in steps for value in node.outputs)
    return {value for value in results if value is not None and not _is_known(value)}


def testable_nodes(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that an output needs, except random ones, which a backend cannot match."""
    return [node for node in ir.nodes_needed_for(graph.outputs, graph.nodes) if not is_random(node)]


def is_random(node: ir.Node) -> bool:
    """Whether `node`, its formula or one of its subgraphs may draw random numbers."""
    if ir.is_a(node.op, ops.Dropout):
        training = node.input(2)
        return training is not None and (training.known is None or bool(training.known.any()))
    if node.is_pure:
        return False
    inner = [ir.expansion(node)] if node.op.is_composite else node.op.bodies.values()
    draws = "rng" in ir.signature(type(node.op)).compute_keywords
    return draws or any(is_random(each) for graph in inner for each in graph.nodes)


def shrink(graph: ir.Graph, trial: Trial, check: Check) -> Reproducer | None:
    """The smallest failing case found, anonymized, or `None` if no piece of `graph` fails."""
    found = _fewest_nodes(graph, trial, check)
    if found is None:
        return None
    smallest = _smallest_sizes(found, check)

    def problem_in(candidate: ir.Graph, feeds: Mapping[str, Any]) -> str | None:
        failure = check(candidate, feeds)
        return failure.problem if failure and failure.signature == found.failure.signature else None

    return anonymize(smallest.graph, smallest.feeds, smallest.failure.problem, problem_in)


def _fewest_nodes(graph: ir.Graph, trial: Trial, check: Check) -> _Case | None:
    nodes = testable_nodes(graph)
    cuts, weights = discontinuous_results(nodes), weights_of(graph)
    # A backend picks its integer kernels by these nodes, so each stays with its readers.
    dequantizers = {v: n for n in nodes if _dequantizes(n) and (v := n.outputs[0]) in weights}

    @cache
    def attempt(chosen: tuple[ir.Node, ...], is_static: bool) -> _Case | None:
        kept = (dequantizers[v] for node in chosen for v in node.inputs if v in dequantizers)
        piece = Piece(graph, _in_order(nodes, {*chosen, *kept}), cuts, trial, is_static=is_static)
        failure = check(piece.graph, piece.feeds)
        return _Case(piece.graph, piece.feeds, failure) if failure else None

    # Static shapes give the simplest case, but some faults need symbolic ones.
    for is_static in (True, False) if nodes else ():
        if attempt(tuple(nodes), is_static):
            needed = _minimal(nodes, lambda part, s=is_static: bool(attempt(tuple(part), s)))  # type: ignore[misc]
            found = attempt(tuple(needed), is_static)
            return found and (_within_subgraph(found, trial, check) or found)
    return None


def _dequantizes(node: ir.Node) -> bool:
    return ir.Trait.CONVERSION in node.op.traits and any(
        each.codes is node.inputs[0] for each in node.op.quantized_operands(node)
    )


def _minimal(nodes: Sequence[ir.Node], fails: Callable[[Sequence[ir.Node]], bool]) -> list[ir.Node]:
    """A short sublist of `nodes` that still fails. Each of its nodes costs one bisection."""
    last = bisect_left(range(len(nodes) - 1), True, key=lambda k: fails(nodes[: k + 1]))
    needed, candidates = [nodes[last]], list(nodes[:last])
    while candidates and not fails(needed):
        if len(needed) == _MAX_NODES:
            return _in_order(nodes, {*needed, *candidates})

        def fails_with_last(count: int) -> bool:
            return fails(_in_order(nodes, {*needed, *candidates[-count:]}))  # noqa: B023

        first = -1 - bisect_left(range(1, len(candidates)), True, key=fails_with_last)
        needed = _in_order(nodes, {*needed, candidates[first]})
        candidates = candidates[len(candidates) + first + 1 :]
    # Drop nodes that only passed on the error of an earlier one.
    for node in reversed(needed):
        others = [each for each in needed if each is not node]
        if others and fails(others):
            needed = others
    return needed


def _in_order(nodes: Sequence[ir.Node], chosen: Collection[ir.Node]) -> list[ir.Node]:
    return [node for node in nodes if node in chosen]


def _within_subgraph(found: _Case, trial: Trial, check: Check) -> _Case | None:
    """If the case is a single If or loop, shrink the first run of its subgraph."""
    if len(found.graph.nodes) != 1 or not (bodies := found.graph.nodes[0].op.bodies):
        return None
    entries: list[dict[ir.Value, Any]] = []

    def note_entry(event: Event) -> None:
        if event.node is None and len(entries) < 2:  # The first entry is that of the graph itself.
            entries.append(event.results)

    Run(found.graph, Trial(found.feeds, trial.seed), observe=note_entry).finish()
    for body in bodies.values() if len(entries) == 2 else ():
        if list(entries[1]) == list(body.inputs):
            feeds = {value.name: item for value, item in entries[1].items()}
            alone = evolve(body, metadata=found.graph.metadata)
            return _fewest_nodes(alone, evolve(trial, feeds=feeds), check)
    return None


def _smallest_sizes(found: _Case, check: Check) -> _Case:
    """Bisect each input size, largest first, using at most `_SIZE_ATTEMPTS` compilations."""
    attempts = _SIZE_ATTEMPTS
    for axes in _axis_groups(found.feeds):
        sizes = {found.feeds[name].shape[axis] for name, axis in axes}
        passing, failing = 0, min(sizes)
        size = 1
        while attempts and len(sizes) == 1 and passing < size < failing:
            case = _valid_case(found, axes, range(size, min(size + 8, failing)))
            if case is None:
                passing = size
            else:
                attempts -= 1
                size, graph, feeds = case
                failure = check(graph, feeds)
                if failure and failure.signature == found.failure.signature:
                    found, failing = _Case(graph, feeds, failure), size
                    if not passing:
                        break
                else:
                    passing = size
            size = (passing + failing) // 2 if failing > 1.25 * passing else failing
    return found


def _axis_groups(feeds: Mapping[str, Any]) -> Iterator[list[tuple[str, int]]]:
    """The axes to shrink together: first those of equal size, then each one alone."""
    groups = defaultdict(list)
    for name, feed in feeds.items():
        for axis, size in enumerate(feed.shape if isinstance(feed, np.ndarray) else ()):
            groups[size].append((name, axis))
    ordered = [groups[size] for size in sorted(groups, reverse=True) if size > 1]
    yield from ordered
    yield from ([axis] for group in ordered if len(group) > 1 for axis in group)


def _valid_case(
    found: _Case, axes: Collection[tuple[str, int]], sizes: range
) -> tuple[int, ir.Graph, dict[str, Any]] | None:
    """The case at the first of `sizes` that its nodes accept."""
    for size in sizes:
        try:
            return size, *_resized(found.graph, found.feeds, axes, size)
        except Error:
            continue
    return None


def _resized(
    graph: ir.Graph, feeds: Mapping[str, Any], axes: Collection[tuple[str, int]], size: int
) -> tuple[ir.Graph, dict[str, Any]]:
    """`graph` and its feeds with these axes of its inputs cut down to `size`."""
    b, smaller = ir.Builder(graph.name), dict(feeds)
    old = {feeds[name].shape[axis] for name, axis in axes}
    for name, axis in axes:
        smaller[name] = smaller[name].take(range(size), axis)
    inputs = []
    for value in graph.inputs:
        type_ = value.type
        if isinstance(type_, ir.TensorType) and type_.shape is not None:
            pairs = zip(type_.shape, smaller[value.name].shape, strict=True)
            type_ = ir.TensorType(type_.dtype, [n if isinstance(s, int) else s for s, n in pairs])
        inputs.append(b.input(value.name, type_))
    inliner = ir.Inliner(b)
    # Constant shapes, as for Reshape or Expand, have to shrink too.
    for value in graph.constants:
        if value.known is not None and value.dtype == np.int64 and value.known.ndim == 1:
            shrunk = np.where(np.isin(value.known, list(old)), size, value.known)
            inliner.values[value] = b.constant(shrunk, name=value.name)
    return b.finish(inliner.graph(graph, inputs), metadata=graph.metadata), smaller


def true_values(graph: ir.Graph, trial: Trial, wanted: Sequence[ir.Value]) -> dict[ir.Value, Any]:
    """What these values hold in the interpreter's run."""
    execution = Execution(graph, arguments_for(graph, trial.feeds), list(wanted), seed=trial.seed)
    return dict(zip(wanted, execution.finish(), strict=True))


def _is_known(value: ir.Value) -> bool:
    """Whether the elements of `value` follow from constants and sizes alone."""
    return value.known is not None or value.contents is not None
