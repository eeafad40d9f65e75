"""Shrinks a failing case by bisection: to the fewest nodes, and then to small sizes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import evolve

from irfront import ops
from irfront.debugging.observation import Items, observed_run
from irfront.debugging.pieces import Piece, jump_results, resized
from irfront.errors import Error
from irfront.ir.domain import is_a
from irfront.ir.formulas import expansion
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.node import Node
from irfront.ir.op import signature
from irfront.verification.reproducer import Reproducer
from irfront.verification.trial import Trial


class Failure(NamedTuple):
    """What a backend does wrong on one case."""

    problem: str
    signature: str
    """The same for the same fault at other sizes."""


Check: TypeAlias = Callable[[Graph, Mapping[str, Any]], Failure | None]
"""Compiles a graph, runs it on some feeds, and says what is wrong."""


class _Case(NamedTuple):
    graph: Graph
    feeds: Mapping[str, Any]
    failure: Failure


_MOST_NODES = 8
"""Past this many nodes, the error is taken to build up over all of them."""
_SIZE_ATTEMPTS = 10


def testable_nodes(graph: Graph) -> list[Node]:
    """The nodes that an output needs, less the random ones: a backend draws other numbers."""
    return [node for node in nodes_needed_for(graph.outputs, graph.nodes) if not is_random(node)]


def is_random(node: Node) -> bool:
    """Whether `node`, its formula or one of its subgraphs may draw random numbers."""
    if is_a(node.op, ops.Dropout):
        training = node.input(2)
        return training is not None and (training.known is None or bool(training.known.any()))
    if node.is_pure:
        return False
    inner = [expansion(node)] if node.op.is_composite else node.op.bodies.values()
    draws = "rng" in signature(type(node.op)).compute_keywords
    return draws or any(is_random(each) for graph in inner for each in graph.nodes)


def shrink(graph: Graph, trial: Trial, check: Check) -> Reproducer | None:
    """The smallest failing case found, or `None` if no piece of `graph` fails."""
    found = _fewest_nodes(graph, trial, check)
    if found is None:
        return None
    smallest = _smallest_sizes(found, check)
    return Reproducer(smallest.graph, smallest.feeds, smallest.failure.problem)


def _fewest_nodes(graph: Graph, trial: Trial, check: Check) -> _Case | None:
    nodes = testable_nodes(graph)
    cuts = jump_results(nodes)

    @cache
    def attempt(chosen: tuple[Node, ...], is_static: bool) -> _Case | None:
        piece = Piece(graph, chosen, cuts, trial, is_static=is_static)
        failure = check(piece.graph, piece.feeds)
        return _Case(piece.graph, piece.feeds, failure) if failure else None

    # Constant shapes make the plainest case, but some faults need symbolic ones.
    for is_static in (True, False) if nodes else ():
        if attempt(tuple(nodes), is_static):
            needed = _minimal(nodes, lambda part, s=is_static: bool(attempt(tuple(part), s)))  # type: ignore[misc]
            found = attempt(tuple(needed), is_static)
            return found and (_within_subgraph(found, trial, check) or found)
    return None


def _minimal(nodes: Sequence[Node], fails: Callable[[Sequence[Node]], bool]) -> list[Node]:
    """A short failing sublist of the failing `nodes`, with one bisection for each of its nodes."""
    last = bisect_left(range(len(nodes) - 1), True, key=lambda k: fails(nodes[: k + 1]))
    needed, candidates = [nodes[last]], list(nodes[:last])
    while candidates and not fails(needed):
        if len(needed) == _MOST_NODES:
            return _in_order(nodes, {*needed, *candidates})

        def fails_with_last(count: int) -> bool:
            return fails(_in_order(nodes, {*needed, *candidates[-count:]}))  # noqa: B023

        first = -1 - bisect_left(range(1, len(candidates)), True, key=fails_with_last)
        needed = _in_order(nodes, {*needed, candidates[first]})
        candidates = candidates[len(candidates) + first + 1 :]
    # The last node may only have shown an error that an earlier one made.
    for node in reversed(needed):
        others = [each for each in needed if each is not node]
        if others and fails(others):
            needed = others
    return needed


def _in_order(nodes: Sequence[Node], chosen: Collection[Node]) -> list[Node]:
    return [node for node in nodes if node in chosen]


def _within_subgraph(found: _Case, trial: Trial, check: Check) -> _Case | None:
    """If the case is one If or loop, a smaller one from the first run of its subgraph."""
    if len(found.graph.nodes) != 1 or not (bodies := found.graph.nodes[0].op.bodies):
        return None
    entries: list[Items] = []

    def note_entry(node: Node | None, items: Items, _: float) -> None:
        if node is None and len(entries) < 2:
            entries.append(items)

    for _ in observed_run(found.graph, found.feeds, note_entry, trial.seed):
        pass
    for body in bodies.values() if len(entries) == 2 else ():
        if list(entries[1]) == list(body.inputs):
            feeds = {value.name: item for value, item in entries[1].items()}
            alone = evolve(body, metadata=found.graph.metadata)
            return _fewest_nodes(alone, evolve(trial, feeds=feeds), check)
    return None


def _smallest_sizes(found: _Case, check: Check) -> _Case:
    """Bisects each size of the inputs, the largest first, within a few compilations in all."""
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
    """Axes of equal size, which usually have to stay equal; and then each alone."""
    groups = defaultdict(list)
    for name, feed in feeds.items():
        for axis, size in enumerate(feed.shape if isinstance(feed, np.ndarray) else ()):
            groups[size].append((name, axis))
    ordered = [groups[size] for size in sorted(groups, reverse=True) if size > 1]
    yield from ordered
    yield from ([axis] for group in ordered if len(group) > 1 for axis in group)


def _valid_case(
    found: _Case, axes: Collection[tuple[str, int]], sizes: range
) -> tuple[int, Graph, dict[str, Any]] | None:
    """The first of `sizes` that the nodes can take."""
    for size in sizes:
        try:
            return size, *resized(found.graph, found.feeds, axes, size)
        except Error:
            continue
    return None
