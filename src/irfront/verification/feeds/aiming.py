"""Moves feeds until a comparison inside a graph falls the other way, by Newton's method."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from irfront import ir, ops
from irfront.errors import RunError
from irfront.verification.cost import Budget, TooCostly, cost_model
from irfront.verification.feeds.sizes import Sizes
from irfront.verification.run import Event, Feeds, Run, Trial
from irfront.verification.tolerance import is_float_tensor

_BUDGET = 0.05
"""In the nominal seconds of `cost.py`. A large graph leaves the search to its sites."""
_MIN_RUNS = 16
_MAX_STEPS, _MAX_MISSES = 12, 3
_OVERSHOOT = 1.02
_LARGEST = 1e6


class _Threshold(NamedTuple):
    """Where the first operand of `node` equals the one at `position`, or 0 if there is none."""

    node: ir.Node
    position: int


def aimed_feeds(
    graphs: Sequence[ir.Graph], feeds: Feeds, sizes: Sizes, free: Sequence[str]
) -> Iterator[Feeds]:
    """For each threshold that `feeds` stay on one side of, feeds that cross it, if any are found.

    Only the `free` ones move. The last graph comes first, since a rewrite may add a condition.
    """
    budget, rng, crossed = Budget(), np.random.default_rng(0), set[tuple[str, int]]()
    for graph in reversed(graphs) if free else ():
        thresholds = list(_thresholds(graph))
        if not thresholds or _MIN_RUNS * cost_model(graph).at(sizes) > _BUDGET:
            continue
        gaps_at = partial(_gaps, graph, thresholds, budget)
        for threshold, gaps in gaps_at(feeds).items():
            key = threshold.node.outputs[0].name, threshold.position
            if key not in crossed and ((gaps > 0).all() or (gaps < 0).all()):
                measure = partial(_gaps, graph, [threshold], budget)
                if found := _crossing(measure, threshold, gaps, feeds, free, rng):
                    crossed.add(key)
                    yield found


def _thresholds(graph: ir.Graph) -> Iterator[_Threshold]:
    """Those on calculated floats. `thresholds.py` aims at the ones on the inputs themselves."""
    for node in ir.nodes_needed_for(graph.outputs, graph.nodes):
        compares = ir.Trait.COMPARISON in node.op.traits and not ir.is_a(node.op, ops.Mod)
        if not (compares or ir.is_a(node.op, ops.Relu)) or not is_float_tensor(node.inputs[0]):
            continue
        if any(value and value.producer and value.known is None for value in node.inputs):
            others = [k for k, value in enumerate(node.inputs) if k and value]
            yield from (_Threshold(node, k) for k in (others if compares else [1]))


def _gaps(
    graph: ir.Graph, thresholds: Sequence[_Threshold], budget: Budget, feeds: Feeds
) -> dict[_Threshold, ir.Array]:
    """How far each element is above its threshold. Those that cannot be measured are left out."""
    found: dict[_Threshold, ir.Array] = {}

    def observe(event: Event) -> None:
        for each in (each for each in thresholds if each.node is event.node):
            operands = (*event.arguments, 0)
            gaps = np.subtract(operands[0], operands[each.position], dtype=float).ravel()
            if gaps.size and np.isfinite(gaps).all():
                found[each] = gaps

    with suppress(RunError, TooCostly), np.errstate(all="ignore"):
        trial = Trial(feeds, limit=_BUDGET - budget.spent, budget=budget).adapted_to(graph)
        run = Run(graph, trial, observe=observe)
        while run.step() not in (None, thresholds[-1].node):
            pass
    return found


def _crossing(
    measure: Callable[[Feeds], dict[_Threshold, ir.Array]],
    threshold: _Threshold,
    gaps: ir.Array,
    feeds: Feeds,
    free: Sequence[str],
    rng: np.random.Generator,
) -> Feeds | None:
    """Step along one line after another, following the element that is nearest to crossing."""
    side, probe, misses = np.sign(gaps[0]), 0.01, 0

    def along(direction: Feeds, length: float) -> tuple[Feeds, ir.Array | None]:
        moved = {name: feeds[name] + length * direction[name] for name in free}
        if any(np.abs(x).max(initial=0) > _LARGEST for x in moved.values()):
            return feeds, None
        with np.errstate(over="ignore"):
            cast = {name: np.asarray(x).astype(feeds[name].dtype) for name, x in moved.items()}
        found = measure({**feeds, **cast}).get(threshold)
        return {**feeds, **cast}, found if found is not None and found.size == gaps.size else None

    for _ in range(_MAX_STEPS):
        direction = {name: _direction(feeds[name], misses, rng) for name in free}
        nearest, reached = np.argmin(side * gaps), None
        _, near = along(direction, probe)
        if near is not None and near[nearest] != gaps[nearest]:
            length = _OVERSHOOT * probe * gaps[nearest] / (gaps[nearest] - near[nearest])
            moved, reached = along(direction, length)
        if reached is None or (side * reached).min() >= (side * gaps).min():
            if (misses := misses + 1) > _MAX_MISSES:
                break
        elif (side * reached).min() <= 0:
            return moved
        else:
            feeds, gaps, probe = moved, reached, abs(length) / 200
    return None


def _direction(feed: ir.Array, misses: int, rng: np.random.Generator) -> ir.Array:
    """First a shift of all elements, then a change of scale, then any direction."""
    if misses > 1:
        return np.asarray(rng.standard_normal(feed.shape))
    return feed.astype(float) if misses else np.ones(feed.shape)
