"""Runs the sites of two graphs within a budget, and decides whether a failing one is a fault."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

from attrs import define, evolve, field

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.interpreter.feeds import converted_feeds
from irfront.ops.opaque import InvalidBranch, Opaque
from irfront.verification.attempt import Attempt
from irfront.verification.cost import TooCostly, cost_model
from irfront.verification.lockstep import SyncPoints
from irfront.verification.pairing import GraphPair
from irfront.verification.report import Findings, Report, is_evidence_in
from irfront.verification.run import Event, Feeds, Run, Trial
from irfront.verification.sites.cutting import Borders, Cut, Site
from irfront.verification.sites.hiding import Context, stuck_decisions
from irfront.verification.sites.reproducing import reproducer_of
from irfront.verification.sites.survey import MARGIN
from irfront.verification.tolerance import Tolerance, is_inexact, magnitudes
from irfront.verification.trials import Effort, UserFeeds, pinned_symbols, run_trials, sizes_of
from irfront.verification.windows import differing_limit

# Budgets, in the nominal seconds of `cost.py`.
_BUDGET = 1.2
"""For the first look at all sites."""
_MIN_SHARE, _MAX_SHARE = 0.04, 0.3
"""For one kind of site. One that only moves elements gets the least."""
_FEW_TRIALS = 0.02
"""Or as little as this, if a site with the same operators has had its turn."""
_SECOND_LOOK = 2.0
"""For one failing site at one width."""
_ALL_SECOND_LOOKS = 20.0
_LARGEST_TRIAL = 6.0
_PER_SITE, _PER_TRIAL = 0.01, 0.001
_WORTH_SHRINKING = 0.005

_MAX_DOUBTS = 3
_BY_LUCK = "and the outputs may agree only because no run selected what differs"
_TINY, _HUGE = 0.01, 1000

_Kind: TypeAlias = list[Site]
"""Sites that are just like each other."""


class Settings(NamedTuple):
    """What the user has asked of `verify`."""

    tolerance: Tolerance
    steps: int
    seed: int
    dims: Mapping[str, int]
    feeds: UserFeeds


@define
class _Result:
    """What the trials of one site have shown."""

    cut: Cut
    failure: Attempt | None = None
    visited: set[ir.Node] = field(factory=set)
    """The nodes of the whole graphs that ran in a trial that proved something."""
    overflows: bool = False
    cost: float = _PER_SITE
    attempts: Callable[[], Iterable[Attempt]] = tuple
    """Repeats the trials."""
    is_luck: bool | None = None
    """For a widened site that passes: whether it may only hide the failure within it."""


class SiteChecks:
    """Adds the verdict on the sites to the `findings` about the whole graphs.

    `attempts` repeats the trials of the whole graphs, in which the outputs have agreed.
    """

    def __init__(
        self,
        pair: GraphPair,
        settings: Settings,
        attempts: Callable[[], Iterable[Attempt]],
        findings: Findings,
    ) -> None:
        self._pair, self._settings, self._attempts = pair, settings, attempts
        self._whole, self._findings = Context(pair, attempts), findings
        self._passed = self._skipped = 0
        self._second_looks: dict[Hashable, _Result] = {}
        self._spent_on_second_looks = 0.0
        self._failures: list[tuple[Site, Cut, Attempt]] = []
        self._unsettled: list[Site] = []
        self._doubts: list[str] = []

    def report(self, *, is_generated: bool) -> Report:
        """The final report.

        On the user's own feeds or tolerance, only the sites that have not run are checked.
        """
        findings, explores = self._findings, is_generated and not self._pair.conversions
        checks_all = explores and self._settings.tolerance.is_default
        if not (whole := findings.report()):
            return whole
        to_be_run = self._pair.changes.to_be_run()
        changed = [node for node in to_be_run if not isinstance(node.op, Opaque | InvalidBranch)]
        unrun = set(changed) - findings.visited
        urgent: list[_Kind] = []
        others: list[_Kind] = []
        for kind in self._kinds() if explores or unrun else ():
            if any(_holds_any(site, unrun) for site in kind):
                # No other site can vouch for new weights that have never been used.
                own = [site for site in kind if site.has_new_weights and _holds_any(site, unrun)]
                alike = [site for site in kind if site not in own]
                urgent += filter(None, [alike, *([site] for site in own)])
            elif checks_all and not self._is_most_of_the_graph(kind[0]):
                others.append(kind)
            if explores and kind[0].dropped:
                self._require_both_outcomes(kind[0])
        if explores and not checks_all and (name := self._whole.unselected_change()):
            self._doubts.append(f"the graphs differ in {quote(name)}, {_BY_LUCK}")
        for kinds, is_optional in ((urgent, False), (others, True)):
            if (mismatch := self._check_kinds(kinds, is_optional)) is not None:
                return mismatch
        unsettled = [node for site in self._unsettled for node in site.new.nodes or site.old.nodes]
        findings.visited.difference_update(unsettled)
        report = findings.report([*changed, *unsettled])
        if report and is_generated and (mismatch := self._check_windows(report)) is not None:
            return mismatch
        if report and self._doubts:
            report = evolve(report, problems=tuple(self._doubts[:_MAX_DOUBTS]), inconclusive=True)
        return evolve(report, sites=self._passed, skipped_sites=self._skipped)

    def _check_windows(self, report: Report) -> Report | None:
        """A mismatch if a site has failed beyond a limit at which the whole graphs differ too."""
        if limit := differing_limit(self._pair, report.trials, self._fixed_sizes, self._attempts):
            for site, cut, failure in self._failures:
                if max(failure.judge.run.sizes.values(), default=0) > limit:
                    return self._mismatch(site, cut, failure)
            self._doubts.append(
                f"no run could afford sizes beyond the limit {limit:,}, "
                "and with a small number in its place the results differ"
            )
        return None

    def _kinds(self) -> list[_Kind]:
        """The sites by kind. One of each form comes before a second of any, arithmetic first."""
        kinds: dict[Hashable, _Kind] = {}
        for changes in self._pair.changes.walk():
            for site in Borders(changes).sites() if changes.replaced else ():
                if site.can_run:
                    kinds.setdefault(site.kind, []).append(site)
                else:
                    self._skipped += 1
        turns = Counter[Hashable]()

        def priority(kind: _Kind) -> tuple[bool, bool, int]:
            turns[form := kind[0].form] += 1
            return turns[form] > 1, not kind[0].calculates, turns[form]

        return sorted(kinds.values(), key=priority)

    def _is_most_of_the_graph(self, site: Site) -> bool:
        """Whether the trials of the whole graphs were already those of this site."""
        graph = self._pair.before
        reads_inputs = site.changes.enclosing is None and not any(v.producer for v in site.inputs)
        others = set(graph.nodes).difference(site.old.nodes)
        return reads_inputs and all(ir.Trait.RESHAPE in node.op.traits for node in others)

    def _require_both_outcomes(self, site: Site) -> None:
        """A condition that is gone has to have been true and false, as that of an If has."""
        cut = self._affordable(site, _SECOND_LOOK, is_optional=True)
        attempts = self._attempts_at(site, cut, _SECOND_LOOK, True, None) if cut else ()
        if cut and (stuck := stuck_decisions(GraphPair(*cut[:2]), attempts, site.dropped)):
            value, number = next(iter(stuck.items()))
            self._doubts.append(
                f"the condition {quote(value.name)} is gone, "
                f"and no run made it {'false' if number else 'true'}"
            )

    def _check_kinds(self, kinds: Sequence[_Kind], is_optional: bool) -> Report | None:
        """Run one site of each kind, and return the report of the first mismatch.

        Optional sites have run in the whole graphs. They end with the budget, and keep the sizes
        that the user gave. The others may be in a branch that needs other sizes.
        """
        left, calculating = _BUDGET, sum(kind[0].calculates for kind in kinds)
        moving, forms = len(kinds) - calculating, set[Hashable]()
        for sites in kinds:
            if is_optional and left <= 0:
                self._skipped += len(sites)
                continue
            calculates = sites[0].calculates
            share = (left - moving * _FEW_TRIALS) / calculating if calculates else 0
            least = _FEW_TRIALS if sites[0].form in forms else _MIN_SHARE
            result = self._run(sites[0], min(max(share, least), _MAX_SHARE), is_optional)
            left -= result.cost
            calculating, moving = calculating - calculates, moving - (not calculates)
            forms.add(sites[0].form)
            # A conversion is judged by its outputs, so one of its sites can only remain unchecked.
            if result.failure and not self._pair.conversions:
                self._second_looks[sites[0].kind if is_optional else sites[0]] = result
                self._failures.append((sites[0], result.cut, result.failure))
                for site in sites:
                    if confirmed := self._confirmed(site, is_optional):
                        return self._mismatch(site, *confirmed)
            elif result.visited and not (result.failure or result.overflows):
                self._passed += len(sites)
                sides = (side.nodes for site in sites for side in (site.old, site.new))
                self._findings.visited.update(result.visited, *sides)
            else:
                self._skipped += len(sites)
        return None

    def _confirmed(self, site: Site, is_optional: bool) -> tuple[Cut, Attempt] | None:
        """The failure of `site`, unless the graph around it explains that."""
        is_free = site.takes_any_number
        widths = site.widths(upward=not is_free)
        inner = set(site.new.nodes) if site.changes.enclosing else set()
        confirmed = None
        # Most such sites pass with a few more nodes, which is cheaper to find out than the ranges.
        for margin in (None, 1 if is_free else MARGIN):
            if margin and (name := self._differing_border(site)):
                if self._is_settled(site, self._whole.hides(site.ends, site.replaced)):
                    note = f"the graphs differ in {name}, but the nodes after it make up for that"
                    self._findings.notes.append(note)
                return None
            for wider in widths:
                if self._spent_on_second_looks > _ALL_SECOND_LOOKS:
                    self._unsettled.append(site)
                    return None
                result = self._second_look(wider, margin, is_optional)
                # Around a subgraph, agreement says nothing unless that subgraph ran.
                has_run = result.visited and (
                    wider.changes is site.changes or inner <= result.visited
                )
                if result.failure is None and (has_run or wider is site):
                    self._passed += self._is_excused(site, wider, result, margin) and bool(has_run)
                    self._findings.visited.update(result.visited, site.new.nodes if has_run else ())
                    return None
                if wider is site and result.failure:
                    confirmed = result.cut, result.failure
        return confirmed

    def _is_excused(self, site: Site, wider: Site, result: _Result, margin: float | None) -> bool:
        """Whether it is more than luck that `wider` has passed, with the failing `site` in it."""
        if result.is_luck is None:
            context = Context(GraphPair(*result.cut[:2]), result.attempts)
            result.is_luck = wider is not site and context.hides(site.ends, site.replaced)
        is_luck = result.is_luck or bool(margin and self._whole.hides(set(), site.replaced))
        return self._is_settled(site, is_luck)

    def _is_settled(self, site: Site, is_luck: bool) -> bool:
        if is_luck:
            name = quote(site.outputs[0][0].name)
            self._doubts.append(f"the change at {name} fails on its own, {_BY_LUCK}")
        return not is_luck

    def _second_look(self, site: Site, margin: float | None, is_optional: bool) -> _Result:
        key = site.kind if is_optional and not margin else site
        if key not in self._second_looks:
            self._second_looks[key] = result = self._run(site, _SECOND_LOOK, is_optional, margin)
            self._spent_on_second_looks += result.cost
        return self._second_looks[key]

    def _differing_border(self, site: Site) -> str | None:
        """A value at which `site` begins or ends, but which the graphs only call by one name."""
        values = (*(new for _, new in site.outputs), *site.new.operands)
        return next((quote(v.name) for v in values if v in self._whole.survey.differing), None)

    def _run(
        self, site: Site, budget: float, is_optional: bool, margin: float | None = None
    ) -> _Result:
        """Run trials until one fails. With a `margin`, the operands stay near what was seen."""
        cut = self._affordable(site, budget, is_optional)
        return self._trials(site, cut, budget, is_optional, margin) if cut else _Result(site.cut())

    def _affordable(self, site: Site, budget: float, is_optional: bool) -> Cut | None:
        cut = site.cut()
        if _least_cost(cut) > _WORTH_SHRINKING:
            with suppress(Error):
                small = cut.shrunk()
                if self._trials(site, small, 0, is_optional, None).visited:
                    cut = small
        most = max(budget, _MIN_SHARE) if is_optional else _LARGEST_TRIAL
        return cut if _least_cost(cut) <= most else None

    def _trials(
        self, site: Site, cut: Cut, budget: float, is_optional: bool, margin: float | None
    ) -> _Result:
        attempts = partial(self._attempts_at, site, cut, budget, is_optional, margin)
        result = _Result(cut, attempts=attempts)
        for attempt in attempts():
            result.cost += _cost_of(attempt)
            if attempt.problems:
                result.failure = attempt
                break
            if is_evidence_in(attempt.verdict):
                result.visited.update(cut.sources.get(n, n) for n in attempt.visited)
            elif attempt.excuse and attempt.trial.is_finite and _is_moderate(attempt.trial):
                result.overflows = True
        return result

    def _attempts_at(
        self, site: Site, cut: Cut, budget: float, is_optional: bool, margin: float | None
    ) -> Iterator[Attempt]:
        spent, settings = _PER_SITE, self._settings
        points = SyncPoints(GraphPair(cut.before, cut.after))
        tolerance = evolve(settings.tolerance, precision=points.pair.precision)
        given, dims = self._given_to(site), self._sizes_for(site, is_optional, bool(margin))

        def check(trial: Trial) -> Attempt | None:
            feeds = dict(trial.feeds)
            for value in site.inputs if margin else ():
                if feeds.get(value.name) is not None and value.name not in given:
                    feeds[value.name] = self._whole.survey.limited(
                        value, feeds[value.name], margin or 1
                    )
                    if feeds[value.name] is None:
                        return None
            # Even the first feeds are more than the graph may ever see here.
            trial = evolve(trial, feeds=feeds, is_generated=True)
            attempt = Attempt(points, trial, tolerance, settings.steps)
            return None if attempt.problems and _is_impossible(cut.before, trial) else attempt

        dims = {name: size for name, size in dims.items() if name in cut.before.symbols}
        effort = Effort(runs=0, least=budget, most=budget)
        trials = run_trials(
            check, points.pair.graphs, given or None, dims=dims, seed=settings.seed, effort=effort
        )
        with suppress(Error, TooCostly):  # There may be no feeds that the site runs on.
            for _, attempt in trials:
                spent += _cost_of(attempt)
                if attempt:
                    yield attempt
                if spent > budget:
                    return

    @cached_property
    def _fixed_sizes(self) -> dict[str, int]:
        """The sizes that the user or the second graph has fixed."""
        given = sizes_of(self._pair.before, self._given)
        return {**self._settings.dims, **given, **pinned_symbols(self._pair.graphs)}

    @cached_property
    def _given(self) -> Feeds:
        """The user's first set of feeds."""
        feeds = self._settings.feeds
        return converted_feeds(
            self._pair.before, (feeds[0] if isinstance(feeds, Sequence) else feeds) or {}
        )

    def _given_to(self, site: Site) -> Feeds:
        inputs = () if site.changes.enclosing else site.inputs
        return {
            value.name: self._given[value.name] for value in inputs if value.name in self._given
        }

    def _sizes_for(self, site: Site, is_optional: bool, as_seen: bool) -> dict[str, int]:
        """The sizes that are not to vary. Those that data or a branch decide can be `as_seen`."""
        graph, sizes = self._pair.before, dict[str, int]()
        for value in site.inputs if as_seen else ():
            sizes |= self._whole.survey.sizes.get(value, {})
        if site.changes.enclosing is None:
            sizes = {name: size for name, size in sizes.items() if name not in graph.symbols}
        return sizes | (self._fixed_sizes if is_optional else pinned_symbols(self._pair.graphs))

    def _mismatch(self, site: Site, cut: Cut, attempt: Attempt) -> Report:
        settings, departure = self._settings, attempt.blame()
        if departure and (copy := departure.node) and copy in cut.sources:
            value = cut.sources[copy].outputs[copy.outputs.index(departure.value)]
            departure = evolve(departure, value=value)

        def problem_in(before: ir.Graph, after: ir.Graph, feeds: Feeds) -> str:
            with suppress(Error, TooCostly):
                points, trial = (
                    SyncPoints(GraphPair(before, after)),
                    evolve(attempt.trial, feeds=feeds),
                )
                return "\n".join(
                    Attempt(points, trial, settings.tolerance, settings.steps).problems
                )
            return ""

        reproducer = None
        with suppress(Error):
            problem, feeds = "\n".join(attempt.problems), attempt.trial.feeds
            own = {v.name for v in site.inputs if self._whole.survey.reveals(v, feeds.get(v.name))}
            own.update(self._given_to(site))
            reproducer = reproducer_of(cut, feeds, problem, problem_in, own)
        name = quote(site.outputs[0][0].name)
        problem = f"no feed of the whole graph shows it, but the change at {name} fails on its own"
        report = self._findings.mismatch(
            attempt.trial, attempt.judge, (problem,), attempt.error, departure
        )
        return evolve(report, feeds=None, reproducer=reproducer)


def _cost_of(attempt: Attempt | None) -> float:
    return _PER_TRIAL + (2 * attempt.judge.run.cost if attempt else 0)


def _holds_any(site: Site, nodes: set[ir.Node]) -> bool:
    own = (*site.old.nodes, *site.new.nodes) if nodes else ()
    inner = (n for node in own for body in node.op.bodies.values() for n in body.walk())
    return not (nodes.isdisjoint(own) and nodes.isdisjoint(inner))


def _is_impossible(graph: ir.Graph, trial: Trial) -> bool:
    """Whether a node such as NonZero gives a symbol another size than the operands have for it."""
    axes: list[tuple[str, int]] = []

    def observe(event: Event) -> None:
        for value, item in event.results.items():
            pairs = zip(ir.sizes_in(value.type), getattr(item, "shape", ()), strict=False)
            axes.extend((s.name, n) for s, n in pairs if isinstance(s, symbolic.Dim) and s.name)

    run = Run(graph, trial, observe=observe)
    run.finish()
    return any(run.sizes.get(name, size) != size for name, size in axes)


def _is_moderate(trial: Trial) -> bool:
    """Tiny and huge numbers trouble any 16-bit graph, so they say nothing about one branch."""
    peaks = (magnitudes(feed).max(initial=0) for feed in filter(is_inexact, trial.feeds.values()))
    return all(peak == 0 or _TINY <= peak <= _HUGE for peak in peaks)


def _least_cost(cut: Cut) -> float:
    return cost_model(cut.before).at({}) + cost_model(cut.after).at({})
