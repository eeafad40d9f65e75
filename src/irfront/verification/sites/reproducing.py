"""Turns a failing site into a reproducer that holds no weights of the user, if that can be done."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.passes.editing.extraction import Cutter
from irfront.verification.anonymize import anonymize
from irfront.verification.reproducer import Reproducer
from irfront.verification.run import Feeds
from irfront.verification.sites.cutting import Cut
from irfront.verification.trials import sample_feeds


def reproducer_of(
    cut: Cut,
    feeds: Feeds,
    problem: str,
    problem_in: Callable[[ir.Graph, ir.Graph, Feeds], str],
    own: Collection[str],
) -> Reproducer:
    """The site at the sizes of `feeds`, of which only the `own` ones hold the user's numbers.

    `problem_in` says how two graphs differ on some feeds, if they do.
    """
    both = _side_by_side(cut, feeds)
    feeds = {value.name: feeds[value.name] for value in both.inputs}
    ordinary = sample_feeds(both)
    usually_agrees = not problem_in(*_apart(both), ordinary)

    def still_shown(candidate: ir.Graph, candidate_feeds: Feeds) -> str | None:
        # Seeding a weight of only one side would make a difference of its own.
        sides = _apart(candidate)
        if usually_agrees and problem_in(*sides, ordinary):
            return None
        return problem_in(*sides, candidate_feeds)

    case = anonymize(both, feeds, problem, still_shown, public=feeds.keys() - own)
    before, after = _apart(case.graph)
    return evolve(case, graph=before, after=after)


def _side_by_side(cut: Cut, feeds: Feeds) -> ir.Graph:
    """One graph with the outputs of both sides, in which they share their inputs and weights."""
    b, inputs = ir.Builder("reproducer"), dict[str, ir.Value]()
    sides = cut.before, cut.after
    for old, new in zip(*(graph.inputs for graph in sides), strict=True):
        is_read = any(g.users(v) or v in g.outputs for g, v in zip(sides, (old, new), strict=True))
        if is_read and old.name in feeds:
            inputs[old.name] = b.input(old.name, _fixed_type(old.type, feeds[old.name]))
    outputs: list[ir.Value] = []
    for graph in sides:
        inliner = ir.Inliner(b) if graph is cut.before else _Renaming(b)
        for value in graph.inputs:
            if operand := inputs.get(value.name) or graph.defaults.get(value.name):
                if isinstance(value.type, ir.TensorType) and value.dtype != operand.dtype:
                    operand = b.emit(ops.Cast(to=value.dtype), operand)
                inliner.values[value] = operand
        inliner.nodes(graph.nodes)
        outputs += map(inliner.operand, graph.outputs)
    return b.finish(outputs, metadata=cut.before.metadata)


class _Renaming(ir.Inliner):
    def value_name(self, value: ir.Value) -> str:
        return self.b.names.fresh(value.name)


def _fixed_type(type_: ir.Type, feed: Any) -> ir.Type:
    is_tensor = isinstance(type_, ir.TensorType) and isinstance(feed, np.ndarray)
    return ir.TensorType(feed.dtype, feed.shape) if is_tensor else type_


def _apart(both: ir.Graph) -> tuple[ir.Graph, ir.Graph]:
    def side(outputs: Sequence[ir.Value]) -> ir.Graph:
        nodes = ir.nodes_needed_for(outputs, both.nodes)
        return Cutter(both).cut(both.inputs, nodes, outputs, both.name, bare=True)

    half = len(both.outputs) // 2
    return side(both.outputs[:half]), side(both.outputs[half:])
