"""Completes the user's feeds, plans further trials, and loops over them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error, RunError, quote
from irfront.interpreter.bindings import Bindings
from irfront.interpreter.feeds import converted_feeds
from irfront.verification.cost import TooCostly, cost_model
from irfront.verification.feeds.aiming import aimed_feeds
from irfront.verification.feeds.sampler import (
    ORDINARY,
    Style,
    hard_styles,
    late_positions,
    nonfinite,
    normal,
    uniform,
)
from irfront.verification.feeds.search import FeedSearch, Probe
from irfront.verification.feeds.sizes import Sizes
from irfront.verification.feeds.thresholds import ties
from irfront.verification.guards import is_guard
from irfront.verification.run import Feeds, Trial
from irfront.verification.tolerance import is_float_tensor

T = TypeVar("T")
UserFeeds: TypeAlias = Feeds | Sequence[Feeds] | None


class Effort(NamedTuple):
    """The budget for all trials together, in the nominal seconds of `cost.py`."""

    runs: float
    """It is the cost of this many ordinary trials, within the bounds below."""
    least: float
    most: float


THOROUGH = Effort(runs=150, least=0.6, most=12.0)
_ALWAYS_AFFORDABLE = 0.01
_NEVER_AFFORDABLE = 2.5
_GROWTH = 12
"""A trial at other sizes may cost this many times the ordinary one, within the bounds above."""
_LIMITS_BUDGET = 4.0
_MANY_TRIPS = 5000
"""A float16 sum of this many equal numbers has long stopped growing."""
_NONFINITE = (np.inf, np.nan, -np.inf)
_FEW_ELEMENTS = 24
_MAX_CHANGED_ELEMENTS = 2**24


def sample_feeds(
    graph: ir.Graph, *, dims: Mapping[str, int] | None = None, seed: int = 0
) -> dict[str, Any]:
    """Seeded feeds that `graph` runs on, as `verify` makes them. `dims` fixes some of the sizes."""
    ir.require_graphs(graph)
    return completed_feeds(graph, {}, dims=dims, seed=seed)


def completed_feeds(
    graph: ir.Graph, given: Feeds, *, dims: Sizes | None = None, seed: int = 0
) -> dict[str, Any]:
    """`given`, plus ordinary generated feeds for the inputs that it leaves out."""
    return dict(next(trials_for([graph], given or None, dims=dims, seed=seed, vary=False)).feeds)


def run_trials(
    check: Callable[[Trial], T],
    graphs: Sequence[ir.Graph],
    feeds: UserFeeds,
    *,
    dims: Sizes | None,
    seed: int,
    vary: bool = True,
    effort: Effort = THOROUGH,
) -> Iterator[tuple[Trial, T]]:
    """Each trial with the result of `check` on it. The other arguments are those of `trials_for`.

    `check` raises `RunError` if the first graph cannot run. That skips a generated trial, but is
    an error for the user's own feeds and for the first trial.
    """
    trials = trials_for(graphs, feeds, dims=dims, seed=seed, vary=vary, effort=effort)
    for number, trial in enumerate(trials):
        try:
            result = check(trial)
        except (RunError, TooCostly):
            if number == 0 or not trial.is_generated:
                raise
        else:
            yield trial, result


def _missing_inputs(graph: ir.Graph, feeds: Feeds) -> list[str]:
    """The names of the inputs that need a feed and have none."""
    required = (v.name for v in graph.inputs if not isinstance(v.type, ir.OptionalType))
    return [name for name in required if name not in feeds and name not in graph.defaults]


def trials_for(
    graphs: Sequence[ir.Graph],
    feeds: UserFeeds = None,
    *,
    dims: Sizes | None = None,
    seed: int = 0,
    vary: bool = True,
    effort: Effort = THOROUGH,
) -> Iterator[Trial]:
    """The trials for the first of `graphs`. A complete set of feeds gives one trial.

    Missing feeds are generated, first with ordinary numbers and sizes. With `vary`, harder trials
    follow until the budget is spent; they also aim at the constants and branches of all `graphs`.
    """
    graph, dims = graphs[0], dims or {}
    symbolic.require_sizes(dims, graph.symbols)
    if isinstance(feeds, Sequence) and not feeds:
        raise RunError("the list of feeds is empty")
    for each in feeds if isinstance(feeds, Sequence) else [feeds]:
        given = converted_feeds(graph, {} if each is None else each)
        if each is not None and not _missing_inputs(graph, given):
            yield Trial(given, seed)
        else:
            sizes = {**pinned_symbols(graphs), **dims, **sizes_of(graph, given)}
            planner = _Planner(FeedSearch(graphs, sizes, given, seed), seed, effort)
            yield from islice(planner, None if vary else 1)


def pinned_symbols(graphs: Sequence[ir.Graph]) -> dict[str, int]:
    """The size of each symbol of the first graph that the last graph has fixed."""
    types = {value.name: value.type for value in graphs[-1].inputs}
    return {
        old.name: new
        for value in graphs[0].inputs
        if value.name in types
        for old, new in zip(ir.sizes_in(value.type), ir.sizes_in(types[value.name]), strict=False)
        if isinstance(old, symbolic.Dim) and old.name is not None and isinstance(new, int)
    }


def sizes_of(graph: ir.Graph, given: Feeds) -> Sizes:
    """The sizes that the given feeds fix."""
    bindings = Bindings()
    for name, feed in given.items():
        try:
            bindings.match(name, graph[name].type, feed)
        except Error as error:
            raise RunError(f"the feed for {quote(name)} does not suit the graph: {error}") from None
    return bindings.sizes


class _Planner:
    """Yields the ordinary trials that the search finds, then varies their numbers and sizes."""

    def __init__(self, search: FeedSearch, seed: int, effort: Effort) -> None:
        self._search, self._seed, self._effort = search, seed, effort
        self._ties = ties(search.graphs)
        self._budget = effort.most

    def __iter__(self) -> Iterator[Trial]:
        search = self._search
        first = search.first()
        search.budget.spent = 0
        yield self._trial(first.feeds, np.inf)
        probes = [first]
        for probe in search.others(first):
            probes.append(probe)
            yield self._trial(probe.feeds, np.inf)
        yield from self._past_limits(first)
        if is_guarded := any(map(is_guard, search.graph.walk())):
            yield from self._nonfinite(first, [[number] for number in _NONFINITE])
        if search.sampler.is_narrowed:
            yield from self._against_narrow_types(first)
        elif len(search.graphs) > 1:
            free, limit = search.free_floats(first), self._limit(first, first.sizes)
            for feeds in aimed_feeds(search.graphs, first.feeds, first.sizes, free):
                yield self._trial(feeds, limit, is_extreme=True)
        if first.scenario.controls:  # These inputs may affect more than branches, so vary them too.
            probes.append(evolve(first, scenario=evolve(first.scenario, controls={})))
        plans = (plan(each) for each in probes for plan in (self._vary_numbers, self._vary_sizes))
        ordinary = first.cost * self._cost(first.sizes) / cost_model(search.graph).at(first.sizes)
        for_each = max(self._effort.runs * ordinary, self._effort.least)
        self._budget = min(for_each * len(probes), self._effort.most)
        last = self._nonfinite(first, [] if is_guarded else [_NONFINITE])
        for trial in chain(_interleaved(plans), last):
            if search.budget.spent > self._budget:
                return
            yield trial

    def _vary_numbers(self, probe: Probe) -> Iterator[Trial]:
        base, sampler = probe.scenario.style, self._search.sampler
        styles = list(hard_styles(base, sampler.thresholds, self._ties))
        if all(isinstance(v.type, ir.TensorType) and not is_float_tensor(v) for v in sampler.roles):
            styles = list({(style.integers, style.padding): style for style in styles}.values())
        if base is not ORDINARY[0]:
            unsigned = (evolve(style, is_positive=True, integers=base.integers) for style in styles)
            styles = [ORDINARY[0], *_interleaved([unsigned, styles])]
        if any(role.is_position and not role.index_limits for role in sampler.roles.values()):
            styles = [*late_positions(base), *styles]
        # A tiny feed can miss a fault by chance, so draw it several times.
        sizes = (getattr(feed, "size", _FEW_ELEMENTS) for feed in probe.feeds.values())
        is_tiny = max(sizes, default=_FEW_ELEMENTS) < _FEW_ELEMENTS
        repeats = [base, *styles] * 2 if is_tiny else []
        for style in (*styles, *repeats) if probe.feeds else ():
            yield self._drawn(probe, probe.sizes, style)

    def _vary_sizes(self, probe: Probe) -> Iterator[Trial]:
        search, tried = self._search, [probe.sizes]
        if changed := self._changed_defaults():
            yield self._trial({**changed, **probe.feeds}, self._limit(probe, probe.sizes))
        # Assume that data-dependent work exceeds the estimate by the same factor at all sizes.
        factor = max(probe.cost / cost_model(search.graph).at(probe.sizes), 1)
        most = _GROWTH * factor * self._cost(probe.sizes)
        most = max(_ALWAYS_AFFORDABLE, min(most, max(_NEVER_AFFORDABLE, most / _GROWTH)))
        for alternatives in search.proposals.variations():
            for wish in alternatives:
                sizes = search.fit(wish, probe.scenario.requirements)
                left = (self._budget - search.budget.spent) / 2
                if sizes is None or factor * self._cost(sizes) > min(most, left):
                    continue
                if sizes not in tried:
                    tried.append(sizes)
                    yield self._drawn(probe, sizes, probe.scenario.style)
                if wish is alternatives[0] and sizes == wish:
                    break

    def _past_limits(self, probe: Probe) -> Iterator[Trial]:
        """Trials at sizes that no others replace. They have a budget of their own."""
        search, tried = self._search, []
        spent = search.budget.spent
        for wish in search.proposals.past_limits():
            sizes = search.fit(wish, probe.scenario.requirements)
            if sizes is None or sizes in tried or max(sizes.values()) < max(wish.values()):
                continue
            left = min(_LIMITS_BUDGET, self._effort.most) - (search.budget.spent - spent)
            if self._cost(sizes) <= left:
                tried.append(sizes)
                yield self._drawn(probe, sizes, evolve(probe.scenario.style, padding="none"))
        search.budget.spent = spent

    def _against_narrow_types(self, probe: Probe) -> Iterator[Trial]:
        """Large scores in a wholly masked row, and long loops. They do not use up the budget."""
        search, style = self._search, probe.scenario.style
        roles, spent = search.sampler.roles, search.budget.spent
        if any(r.is_mask or ir.element_type(v.type) == ir.BOOL for v, r in roles.items()):
            masked = evolve(style, floats=normal(10), padding="empty row", is_extreme=True)
            yield self._drawn(probe, probe.sizes, masked)
        counts = {
            value.name: np.full_like(probe.feeds[value.name], _MANY_TRIPS)
            for value, role in roles.items()
            if role.is_trip_count and value.name in probe.feeds and value.dtype in ir.INDICES
        }
        affordable = min(_LIMITS_BUDGET, self._effort.most)
        sizes = search.fit(search.proposals.small, probe.scenario.requirements)
        if counts and sizes is not None and _MANY_TRIPS * self._cost(sizes) <= affordable:
            scenario = evolve(probe.scenario, controls={**probe.scenario.controls, **counts})
            feeds = search.draw(scenario, sizes, evolve(style, floats=uniform(0.1, 1)))
            yield evolve(self._trial(feeds, affordable, is_extreme=True), is_long=True)
        search.budget.spent = spent

    def _nonfinite(self, probe: Probe, groups: Iterable[Sequence[float]]) -> Iterator[Trial]:
        if any(getattr(feed, "dtype", None) in ir.FLOATS for feed in probe.feeds.values()):
            for numbers in groups:
                yield self._drawn(probe, probe.sizes, nonfinite(probe.scenario.style, numbers))

    def _drawn(self, probe: Probe, sizes: Sizes, style: Style) -> Trial:
        feeds = self._search.draw(probe.scenario, sizes, style)
        return self._trial(feeds, self._limit(probe, sizes), is_extreme=style.is_extreme)

    def _trial(self, feeds: Feeds, limit: float, *, is_extreme: bool = False) -> Trial:
        budget = self._search.budget
        return Trial(feeds, self._seed, True, is_extreme, limit, budget)

    def _limit(self, probe: Probe, sizes: Sizes) -> float:
        """The cost limit for a run at `sizes`: a few times the expected cost."""
        cost = cost_model(self._search.graph).at
        growth = max(cost(sizes) / cost(probe.sizes), 1)
        return max(3 * probe.cost * growth, 3 * _ALWAYS_AFFORDABLE)

    def _cost(self, sizes: Sizes) -> float:
        return sum(cost_model(graph).at(sizes) for graph in self._search.graphs)

    def _changed_defaults(self) -> dict[str, Any]:
        """Randomly scaled copies of the float defaults that both graphs let a feed override."""
        graphs, rng = self._search.graphs, self._search.sampler.rng
        room, changed = _MAX_CHANGED_ELEMENTS, {}
        for name, value in graphs[0].defaults.items():
            data = value.data
            if (
                data
                and name in graphs[-1].defaults
                and data.dtype in ir.FLOATS
                and data.size <= room
            ):
                room -= data.size
                scaled = data.peek() * rng.uniform(0.5, 1, data.shape)
                changed[name] = np.asarray(scaled).astype(data.dtype)
        return changed


def _interleaved(lists: Iterable[Iterable[T]]) -> Iterator[T]:
    """One item from each iterable in turn, taken lazily."""
    turns = deque(map(iter, lists))
    while turns:
        for item in islice(first := turns.popleft(), 1):
            turns.append(first)
            yield item
