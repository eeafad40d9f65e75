"""Searches for ordinary feeds that a graph runs on, and for those that reach its other branches."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, product
from typing import Any

import numpy as np
from attrs import evolve, frozen

from irfront import ops
from irfront.errors import Error, RunError, printable, quote
from irfront.ir.dtypes import Array, is_integer
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.node import Node
from irfront.ir.types import TensorType, symbols_in
from irfront.symbolic.dims import symbols_of
from irfront.symbolic.facts import Requirement
from irfront.symbolic.search import find_sizes
from irfront.verification.budget import Budget, TooCostly, cost_model
from irfront.verification.comparison import is_inexact, magnitudes
from irfront.verification.feeds.sampler import Sampler
from irfront.verification.feeds.scenarios import (
    Requirements,
    Scenario,
    branch_requirements,
    control_choices,
    has_branches,
    hidden_relations,
    size_choices,
)
from irfront.verification.feeds.sizes import SizeProposals, Sizes
from irfront.verification.feeds.styles import ORDINARY, Style
from irfront.verification.runs import Feeds, needed_nodes
from irfront.verification.trial import Trial

_CHEAP, _AFFORDABLE = 0.003, 0.6
"""The costs of a run beyond which smaller sizes are preferred, for small and for large graphs."""
_EXPLOSION = 12
"""How many times its estimate a run may cost before it is given up."""
_LAST_RESORT = 60.0
_SEARCH_BUDGET = 10.0
_RANDOM_SCENARIOS = 64
_ORDINARY_MAGNITUDE = 1e4


@frozen
class Probe:
    """Ordinary feeds that the graph has run on."""

    scenario: Scenario
    sizes: Sizes
    feeds: Feeds
    cost: float
    visited: frozenset[Node]
    plausibility: float
    """From 0 if some output is empty or all NaN, to 1 if all are finite and of ordinary size."""


class FeedSearch:
    """Finds feeds for the first of `graphs`, with the sizes in `dims` and the feeds in `given`."""

    def __init__(self, graphs: Sequence[Graph], dims: Sizes, given: Feeds, seed: int) -> None:
        self.graphs, self.graph = graphs, graphs[0]
        self.sampler, self.proposals = Sampler(graphs, seed), SizeProposals(graphs)
        self.budget = Budget()
        self._dims, self._given, self._seed = dims, given, seed
        self._failure: tuple[Node | None, Exception] | None = None
        self._too_costly: list[tuple[Scenario, Sizes]] = []
        self._branch_needs = branch_requirements(self.graph)
        limits = (size for role in self.sampler.roles.values() for size in role.index_limits)
        free = set(self.graph.symbols) - dims.keys()
        self._index_needs = [
            Requirement(1, "<=", size) for size in limits if frozenset() < symbols_of(size) <= free
        ]
        """No index is valid for an empty axis."""
        self._fitted: dict[Any, Sizes | None] = {}
        self._choices: list[list[Scenario]] = []
        if any(map(has_branches, graphs)):
            shared = {value.name for value in graphs[-1].inputs} - given.keys()
            small = (v for v, role in self.sampler.roles.items() if role.is_small)
            controls = (
                control_choices(v, self.sampler.thresholds) for v in small if v.name in shared
            )
            self._choices = [each for each in chain(controls, size_choices(graphs)) if each]

    def fit(self, wished: Sizes, requirements: Requirements) -> Sizes | None:
        """Sizes near the `wished` ones that the graph allows, and that meet `requirements`."""
        key = (*wished.values(), *requirements)
        if key not in self._fitted:
            stated = (*self.graph.requirements, *self._index_needs, *requirements)
            self._fitted[key] = find_sizes(wished, stated, self._dims)
        return self._fitted[key]

    def draw(self, scenario: Scenario, sizes: Sizes, style: Style) -> dict[str, Any]:
        """A feed for each input that has no default."""
        fixed = {**scenario.controls, **self._given}
        drawn = {
            value.name: self.sampler.draw(value, sizes, style, scenario.style)
            for value in self.graph.inputs
            if value.name not in self.graph.defaults and value.name not in fixed
        }
        return drawn | fixed

    def first(self) -> Probe:
        """The most ordinary feeds, with plausible results if some give those."""
        found: list[Probe] = []
        relations = hidden_relations(self.graph, self.sampler.roles, self.proposals.batches)
        for style in ORDINARY:
            starts = (Scenario(relation, style=style) for relation in relations)
            variants = [Scenario(), *chain(*self._choices)]
            scenarios = (start.joined(other) for start, other in product(starts, variants))
            found += filter(None, [next(filter(None, map(self._probe, scenarios)), None)])
            if found and found[-1].plausibility == 1:
                break
        if not found and self._too_costly:
            cheapest = min(self._too_costly, key=lambda each: cost_model(self.graph).at(each[1]))
            found += filter(None, [self._run(*cheapest, _LAST_RESORT)])
        if not found:
            raise self._refusal()
        return max(found, key=lambda probe: probe.plausibility)

    def others(self, first: Probe) -> Iterator[Probe]:
        """Feeds that each run some node that the earlier ones did not."""
        if not self._choices and not self._branch_needs:
            return
        missing = {node for graph in self.graphs for node in needed_nodes(graph)} - first.visited
        rng = self.sampler.rng
        relation = tuple(r for r in first.scenario.requirements if not self._steers(r))
        start = evolve(first.scenario, requirements=relation)
        picks = [[each] for each in chain([Scenario()], *self._choices)]
        for _ in range(_RANDOM_SCENARIOS * (len(self._choices) > 1)):
            chosen = rng.permutation(len(self._choices))[: rng.integers(2, 6)]
            picks.append([self._choices[k][rng.integers(len(self._choices[k]))] for k in chosen])
        for pick in picks:
            scenario = start
            for each in pick:
                scenario = scenario.joined(each)
            probe = self._probe(scenario) if missing else None
            if probe is not None and not missing.isdisjoint(probe.visited):
                missing -= probe.visited
                start = evolve(start, controls=probe.scenario.controls)
                yield probe

    def _steers(self, requirement: Requirement) -> bool:
        chosen = (r for choice in self._choices for each in choice for r in each.requirements)
        return requirement in chain(chosen, self._branch_needs)

    def _probe(self, scenario: Scenario) -> Probe | None:
        """Run a scenario at the first sizes that work, if need be with what branches require."""
        tried = []
        for requirements in self._with_branch_needs(scenario.requirements):
            for sizes in self._ordinary_sizes(requirements):
                if sizes in tried or self.budget.spent > _SEARCH_BUDGET:
                    continue
                tried.append(sizes)
                limit = _EXPLOSION * cost_model(self.graph).at(sizes) + 0.05
                if probe := self._run(evolve(scenario, requirements=requirements), sizes, limit):
                    return probe
        return None

    def _with_branch_needs(self, requirements: Requirements) -> Iterator[Requirements]:
        yield requirements
        for needs in (self._branch_needs, self._branch_needs[::-1]):
            extended = requirements
            for need in needs:  # Two branches may contradict each other.
                if self.fit(self.proposals.moderate, (*extended, need)) is not None:
                    extended = (*extended, need)
            yield extended

    def _ordinary_sizes(self, requirements: Requirements) -> Iterator[Sizes]:
        proposals, cost = self.proposals, cost_model(self.graph).at
        single = {**proposals.small, **dict.fromkeys(proposals.batches, 1)}
        ladder = proposals.moderate, proposals.modest, proposals.small, single, proposals.ones
        least = cost(self.fit(proposals.ones, requirements) or proposals.ones)
        affordable = min(_CHEAP + 6 * least, _AFFORDABLE + 1.5 * least)
        costly = []
        for wish in (*ladder, proposals.large):
            if (sizes := self.fit(wish, requirements)) is not None:
                if cost(sizes) <= affordable:
                    yield sizes
                elif cost(sizes) <= _AFFORDABLE + 1.5 * least:
                    costly.append(sizes)
        yield from sorted(costly, key=cost)

    def _run(self, scenario: Scenario, sizes: Sizes, limit: float) -> Probe | None:
        feeds = self.draw(scenario, sizes, scenario.style)
        trial, run = Trial(feeds, self._seed, limit=limit, budget=self.budget), None
        try:
            run = trial.start(self.graph)
            outputs = run.finish()
        except TooCostly as error:
            self._too_costly.append((scenario, sizes))
            self._failure = self._failure or (run.node if run else None, error)
            return None
        except RunError as error:
            if run is None or run.node is None or not isinstance(run.node.op, ops.Opaque):
                self._failure = self._failure or (run.node if run else None, error)
                return None
            outputs = []  # No feeds can make it run, and these are as good as any.
        visited = set(run.visited)
        for other in filter(has_branches, self.graphs[1:]):
            with suppress(RunError, TooCostly):
                run_of_other = trial.adapted_to(other).start(other)
                try:
                    run_of_other.finish()
                finally:
                    visited |= run_of_other.visited
        visited.update(node for other in self.graphs[1:] for node in other.nodes)
        names = {name for choice in self._choices for name in choice[0].controls}
        scenario = evolve(scenario, controls={n: feeds[n] for n in feeds if n in names})
        shares = (_plausibility(x) for x in outputs if is_inexact(x))
        return Probe(scenario, sizes, feeds, run.cost, frozenset(visited), min(shares, default=1))

    def _refusal(self) -> Error:
        advice = "Give sizes with --shape or --dim (`dims`), or values with --feed (`feeds`)"
        inputs = [value for value in self.graph.inputs if value.name not in self.graph.defaults]
        if self._failure is None:
            needs = self.graph.requirements
            symbols = frozenset[str]().union(*(need.symbols for need in needs))
            suspects = [value for value in inputs if symbols & symbols_in(value.type)]
            cause = f"no sizes meet the requirements ({printable(', '.join(map(str, needs)))})"
        else:
            node, error = self._failure
            cause = str(error) or f"{node.label if node else 'the run'} would take far too long"
            ancestors = (
                nodes_needed_for(filter(None, node.outputs), self.graph.nodes) if node else []
            )
            read = {value for each in ancestors for value in each.inputs}
            suspects = [value for value in inputs if value in read] or inputs
            # Floats are seldom refused.
            suspects.sort(
                key=lambda v: not (isinstance(v.type, TensorType) and is_integer(v.dtype))
            )
        suspects = [value for value in suspects if value.name not in self._given] or suspects
        if not suspects:
            return RunError(cause)
        names = ", ".join(quote(value.name) for value in suspects[:4])
        return RunError(f"found no feeds for {names} that the graph runs on: {cause}\n  {advice}")


def _plausibility(output: Array) -> float:
    if output.size == 0:
        return 0
    is_huge = np.mean(magnitudes(output) > _ORDINARY_MAGNITUDE) > 0.9
    return float(np.isfinite(output).mean()) * (0.99 if is_huge else 1)
