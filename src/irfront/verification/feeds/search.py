"""Searches for ordinary feeds that a graph runs on, and for feeds that reach each branch."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import chain, combinations, islice, product
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, field, frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, LimitError, RunError, printable, quote
from irfront.verification.cost import Budget, TooCostly, cost_model
from irfront.verification.feeds.roles import Role
from irfront.verification.feeds.sampler import ORDINARY, Sampler, Style
from irfront.verification.feeds.sizes import SizeProposals, Sizes
from irfront.verification.run import Feeds, Run, Trial, needed_nodes
from irfront.verification.tolerance import fits, is_float_tensor, is_inexact, magnitudes

Requirements: TypeAlias = tuple[symbolic.Requirement, ...]

_MAX_RELATIONS = 4
_MAX_VALUES = 8
_CHEAP, _AFFORDABLE = 0.003, 0.6
"""Prefer smaller sizes if a run costs more than this, for a small and for a large graph."""
_MAX_OVERRUN = 12
"""A run is stopped once it costs this many times its estimate."""
_LAST_RESORT_LIMIT = 60.0
_SEARCH_BUDGET = 10.0
_RANDOM_SCENARIOS = 64
_ORDINARY_MAGNITUDE = 1e4


@frozen
class Scenario:
    """The conditions that lead a run down one path. Trials vary sizes and numbers within them."""

    requirements: Requirements = ()
    """Requirements on the sizes, in addition to the graph's own."""
    controls: Mapping[str, Any] = field(factory=dict)
    """Fixed feeds for the small inputs that select branches."""
    style: Style = ORDINARY[0]
    """Ordinary numbers that the graph accepts."""

    def joined(self, other: "Scenario") -> "Scenario":
        """The requirements and controls of both."""
        controls = {**self.controls, **other.controls}
        return Scenario((*self.requirements, *other.requirements), controls, self.style)


def _guessed_relations(
    graph: ir.Graph, roles: Mapping[ir.Value, Role], batches: Set[str]
) -> list[Requirements]:
    """Guesses at the length of a mask or table that no type rule constrains, likeliest first.

    For example, a decoder's mask must cover the past and the new tokens. The graph does not state
    that; it just fails with an index out of range.
    """
    values = (value for node in graph.find(ops.Range) for value in node.outputs)
    counted = [
        size for value in values for size in value.shape or () if _is_input_size(size, graph)
    ]
    lengths = [symbolic.Dim(symbol) for symbol in graph.symbols if symbol not in batches]
    likely, possible = list[Requirements](), list[Requirements]()
    for value, role in roles.items():
        length = value.shape[-1] if (role.is_mask or role.is_table) and value.shape else None
        if not isinstance(length, symbolic.Dim) or not length.name:
            continue
        sums = (a + b for a, b in islice(combinations(lengths, 2), 32))
        for size in dict.fromkeys((*counted, *sums, *lengths[:2])):
            if length.name not in symbolic.symbols_of(size):
                is_likely = size in counted and len(symbolic.symbols_of(size)) > 1
                (likely if is_likely else possible).append(
                    (symbolic.Requirement(length, "==", size),)
                )
    return [*likely[:_MAX_RELATIONS], (), *possible[:_MAX_RELATIONS]]


def _branch_requirements(graph: ir.Graph) -> Requirements:
    """What subgraphs require of the sizes of the graph's inputs."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    needs = (need for body in bodies for need in body.constraints)
    return tuple(dict.fromkeys(n for n in needs if n.symbols and n.symbols <= set(graph.symbols)))


def _size_choices(graphs: Sequence[ir.Graph]) -> Iterator[list[Scenario]]:
    """For each comparison of two sizes, the scenarios where they are equal, less and greater."""
    nodes = (node for graph in graphs for node in graph.walk())
    comparing = (node for node in nodes if ir.Trait.COMPARISON in node.op.traits)
    compared = (n.inputs for n in comparing if len(n.inputs) == 2 and n.outputs[0].dtype == ir.BOOL)
    sides = (zip(a.as_sizes() or (), b.as_sizes() or (), strict=False) for a, b in compared)
    for a, b in dict.fromkeys(pair for pairs in sides for pair in pairs):
        if _is_input_size(a - b, graphs[0]) and all(
            isinstance(x, symbolic.Dim) or x >= 0 for x in (a, b)
        ):
            ways = (
                symbolic.Requirement(a, "==", b),
                symbolic.Requirement(a + 1, "<=", b),
                symbolic.Requirement(b + 1, "<=", a),
            )
            yield [Scenario((way,)) for way in ways]


def _control_choices(value: ir.Value, thresholds: Sequence[float]) -> list[Scenario]:
    """A scenario for each value of a small input that may select another branch."""
    numbers: Sequence[float] = ()
    if value.dtype == ir.BOOL:
        numbers = (0, 1)
    elif value.dtype in ir.NUMBERS and (thresholds or value.dtype in ir.INTEGERS):
        nearest = thresholds[:_MAX_VALUES]
        numbers = [*nearest, *(x + step for step in (1, -1) for x in nearest), 0, 1]
        numbers = [x for x in dict.fromkeys(numbers) if fits(np.array(x), value.dtype)]
    shape: Any = value.shape
    return [Scenario(controls={value.name: np.full(shape, x).astype(value.dtype)}) for x in numbers]


def _has_branches(graph: ir.Graph) -> bool:
    """Whether some feeds may leave nodes of `graph` unused."""
    return any(ir.is_a(node.op, ops.If, ops.Loop) for node in graph.walk())


def _is_input_size(size: symbolic.Size, graph: ir.Graph) -> bool:
    """Whether `size` varies, and only with the sizes of the inputs."""
    return isinstance(size, symbolic.Dim) and size.symbols <= set(graph.symbols)


@frozen
class Probe:
    """Ordinary feeds that the graph has run on successfully, and what that run showed."""

    scenario: Scenario
    sizes: Sizes
    feeds: Feeds
    cost: float
    visited: frozenset[ir.Node]
    plausibility: float
    """From 0 if some output is empty or all NaN, to 1 if all are finite and of ordinary size."""


class FeedSearch:
    """Finds feeds for the first of `graphs`, keeping the sizes `dims` and the feeds `given`."""

    def __init__(self, graphs: Sequence[ir.Graph], dims: Sizes, given: Feeds, seed: int) -> None:
        self.graphs, self.graph = graphs, graphs[0]
        self.sampler, self.proposals = Sampler(graphs, seed), SizeProposals(graphs)
        self.budget = Budget()
        self._dims, self._given, self._seed = dims, given, seed
        self._failure: tuple[ir.Node | None, Exception] | None = None
        self._too_costly: list[tuple[Scenario, Sizes]] = []
        self._branch_needs = _branch_requirements(self.graph)
        limits = (size for role in self.sampler.roles.values() for size in role.index_limits)
        free = set(self.graph.symbols) - dims.keys()
        self._index_needs = [
            symbolic.Requirement(1, "<=", size)
            for size in limits
            if frozenset() < symbolic.symbols_of(size) <= free
        ]
        """An axis that an input indexes must not be empty."""
        self._fitted: dict[Any, Sizes | None] = {}
        self._choices: list[list[Scenario]] = []
        if any(map(_has_branches, graphs)):
            shared = {value.name for value in graphs[-1].inputs} - given.keys()
            small = (v for v, role in self.sampler.roles.items() if role.is_small)
            controls = (
                _control_choices(v, self.sampler.thresholds) for v in small if v.name in shared
            )
            self._choices = [each for each in chain(controls, _size_choices(graphs)) if each]

    def fit(self, wished: Sizes, requirements: Requirements) -> Sizes | None:
        """Sizes near the `wished` ones that the graph allows, and that meet `requirements`."""
        key = (*wished.values(), *requirements)
        if key not in self._fitted:
            stated = (*self.graph.requirements, *self._index_needs, *requirements)
            self._fitted[key] = symbolic.find_sizes(wished, stated, self._dims)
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

    def free_floats(self, probe: Probe) -> list[str]:
        """The names of the float inputs that may hold any numbers."""
        free = probe.feeds.keys() - self._given.keys() - probe.scenario.controls.keys()
        plain = (v for v, r in self.sampler.roles.items() if not (r.is_mask or r.is_parameter))
        return [value.name for value in plain if value.name in free and is_float_tensor(value)]

    def first(self) -> Probe:
        """The first ordinary feeds that give plausible results, or else the best ones found."""
        found: list[Probe] = []
        relations = _guessed_relations(self.graph, self.sampler.roles, self.proposals.batches)
        for style in ORDINARY:
            starts = (Scenario(relation, style=style) for relation in relations)
            variants = [Scenario(), *chain(*self._choices)]
            scenarios = (start.joined(other) for start, other in product(starts, variants))
            found += filter(None, [next(filter(None, map(self._probe, scenarios)), None)])
            if found and found[-1].plausibility == 1:
                break
        if not found and self._too_costly:
            cheapest = min(self._too_costly, key=lambda each: cost_model(self.graph).at(each[1]))
            found += filter(None, [self._run(*cheapest, _LAST_RESORT_LIMIT)])
        if not found:
            raise self._no_feeds_error()
        return max(found, key=lambda probe: probe.plausibility)

    def others(self, first: Probe) -> Iterator[Probe]:
        """More feeds, each of which reaches a node that no earlier feeds did."""
        if not self._choices and not self._branch_needs:
            return
        missing = {node for graph in self.graphs for node in needed_nodes(graph)} - first.visited
        rng = self.sampler.rng
        relation = tuple(r for r in first.scenario.requirements if not self._selects_branch(r))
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

    def _selects_branch(self, requirement: symbolic.Requirement) -> bool:
        chosen = (r for choice in self._choices for each in choice for r in each.requirements)
        return requirement in chain(chosen, self._branch_needs)

    def _probe(self, scenario: Scenario) -> Probe | None:
        """Run a scenario at the first sizes that work, adding what branches require if needed."""
        tried = []
        for requirements in self._with_branch_needs(scenario.requirements):
            for sizes in self._ordinary_sizes(requirements):
                if sizes in tried or self.budget.spent > _SEARCH_BUDGET:
                    continue
                tried.append(sizes)
                limit = _MAX_OVERRUN * cost_model(self.graph).at(sizes) + 0.05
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
        candidates = proposals.moderate, proposals.modest, proposals.small, single, proposals.ones
        least = cost(self.fit(proposals.ones, requirements) or proposals.ones)
        affordable = min(_CHEAP + 6 * least, _AFFORDABLE + 1.5 * least)
        costly = []
        for wish in (*candidates, proposals.large):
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
            run = Run(self.graph, trial)
            outputs = run.finish()
        except TooCostly as error:
            self._too_costly.append((scenario, sizes))
            self._failure = self._failure or (run.node if run else None, error)
            return None
        except RunError as error:
            if run is None or run.node is None or not isinstance(run.node.op, ops.Opaque):
                self._failure = self._failure or (run.node if run else None, error)
                return None
            outputs = []  # An opaque node fails on any feeds, so accept these.
        visited = set(run.visited)
        for other in filter(_has_branches, self.graphs[1:]):
            with suppress(RunError, TooCostly):
                run_of_other = Run(other, trial.adapted_to(other))
                try:
                    run_of_other.finish()
                finally:
                    visited |= run_of_other.visited
        visited.update(node for other in self.graphs[1:] for node in other.nodes)
        names = {name for choice in self._choices for name in choice[0].controls}
        scenario = evolve(scenario, controls={n: feeds[n] for n in feeds if n in names})
        shares = (_plausibility(x) for x in outputs if is_inexact(x))
        return Probe(scenario, sizes, feeds, run.cost, frozenset(visited), min(shares, default=1))

    def _no_feeds_error(self) -> Error:
        advice = "Give sizes with --shape or --dim (`dims`), or values with --feed (`feeds`)"
        inputs = [value for value in self.graph.inputs if value.name not in self.graph.defaults]
        if self._failure is None:
            needs = self.graph.requirements
            symbols = frozenset[str]().union(*(need.symbols for need in needs))
            suspects = [value for value in inputs if symbols & ir.symbols_in(value.type)]
            cause = f"no sizes meet the requirements ({printable(', '.join(map(str, needs)))})"
        else:
            node, error = self._failure
            floats_only = all(map(is_float_tensor, inputs))
            if isinstance(error, LimitError) and not self.graph.symbols and floats_only:
                return error  # No other feeds would help.
            cause = str(error) or f"{node.label if node else 'the run'} would take far too long"
            ancestors = (
                ir.nodes_needed_for(filter(None, node.outputs), self.graph.nodes) if node else []
            )
            read = {value for each in ancestors for value in each.inputs}
            suspects = [value for value in inputs if value in read] or inputs
            # List integer inputs first: they are the likelier cause.
            suspects.sort(
                key=lambda v: not (isinstance(v.type, ir.TensorType) and ir.is_integer(v.dtype))
            )
        suspects = [value for value in suspects if value.name not in self._given] or suspects
        if not suspects:
            return RunError(cause)
        names = ", ".join(quote(value.name) for value in suspects[:4])
        return RunError(f"found no feeds for {names} that the graph runs on: {cause}\n  {advice}")


def _plausibility(output: ir.Array) -> float:
    if output.size == 0:
        return 0
    is_huge = np.mean(magnitudes(output) > _ORDINARY_MAGNITUDE) > 0.9
    return float(np.isfinite(output).mean()) * (0.99 if is_huge else 1)
