"""Applies the rule to one graph, and says whether it fired and whether it broke the graph."""

import inspect
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, frozen

from irfront import ir
from irfront.errors import Error, NotApplicable, RunError, UnsupportedError, printable
from irfront.passes.lowering.lowering import LoweringError
from irfront.passes.rewriter.rewriting import rewrite
from irfront.passes.rewriter.rules import Rule, RuleIndex
from irfront.verification.cost import Budget, TooCostly, cost_model
from irfront.verification.feeds.sampler import hard_styles
from irfront.verification.feeds.search import FeedSearch
from irfront.verification.feeds.thresholds import ties
from irfront.verification.judge import Judge, Outcome
from irfront.verification.pairing import GraphPair
from irfront.verification.report import Report
from irfront.verification.run import Feeds, Run, Trial
from irfront.verification.sites.changes import key_without_bodies
from irfront.verification.trials import completed_feeds, pinned_symbols
from irfront.verification.verify import verify

Rewrite: TypeAlias = Rule | Iterable[Rule] | Callable[[ir.Graph], ir.Graph]

_REFUSALS = (NotApplicable, LoweringError, UnsupportedError)
"""How a function says that it does not take a graph."""
_HARD_TRIALS, _SIZE_TRIALS = 3, 2
_SIZES = (0, 1, 1, 1, 2, 3, 4, 5, 8, 13)
_PER_NODE, _PER_TRIAL, _PER_PLAN, _MAX_COST = 150e-6, 400e-6, 1e-3, 5e-3
"""In the nominal seconds of `cost.py`."""


@frozen
class Result:
    """What the rule does to one graph."""

    fired: bool = False
    is_compared: bool = False
    """Whether the results agree, and held something that a wrong rule could have changed."""
    failure: Report | None = None
    notes: tuple[str, ...] = ()


class Checker:
    """Checks one rule, or list of rules, or function, on graph after graph."""

    def __init__(self, rule: Rewrite, seed: int, budget: Budget) -> None:
        self.idle: dict[str, None] = {}
        """The names of the rules that have not replaced a node yet."""
        self._seed, self._budget, self._rng = seed, budget, Random(int(seed))
        self.subject: object = rule
        """The function, or the rules as a tuple."""
        self._apply: Callable[[ir.Graph], ir.Graph]
        if callable(rule) and not isinstance(rule, Rule):
            _require_one_parameter(rule)
            self._apply = rule
        elif isinstance(rule, Rule | Iterable):
            self.subject = rules = RuleIndex(rule).rules
            self.idle = dict.fromkeys(each.name for each in rules)
            watched = tuple(map(self._watched, rules))
            self._apply = lambda graph: rewrite(graph, watched)
        else:
            raise Error(f"this needs a rule, a list of rules or a function, not {rule!r:.60}")

    def rewritten(self, graph: ir.Graph) -> ir.Graph | Exception | None:
        """The new graph, or what the rule raised, or `None` if it changes nothing."""
        self._budget.spent += _PER_NODE * (1 + len(graph.nodes))
        try:
            after = self._apply(graph)
        except _REFUSALS:
            return None
        except Exception as error:
            return error
        if not isinstance(after, ir.Graph):
            raise Error(f"the function must return a Graph, not a {type(after).__name__}")
        self._budget.spent += _PER_NODE * len(after.nodes)
        return None if structure(after) == structure(graph) else after

    def check(self, graph: ir.Graph, feeds: Feeds | None, *, is_thorough: bool = False) -> Result:
        """The result on `graph`. `feeds` has those that must not vary.

        Unless `is_thorough`, a few trials come first, and only if one fails does `verify` decide.
        """
        after = self.rewritten(graph)
        if after is None:
            return Result()
        try:
            if isinstance(after, Exception):
                return self._crash(graph, feeds, after)
            suspect = None if is_thorough else self._screen(GraphPair(graph, after), feeds)
            if isinstance(suspect, Result):
                return suspect
            report = verify(graph, after, feeds, seed=self._seed)
            if report and suspect and not suspect.is_extreme:
                report = verify(graph, after, suspect.feeds, seed=self._seed)
        except (Error, TooCostly) as error:  # The graph itself does not run.
            return Result(fired=True, notes=(str(error),))
        self._budget.spent += len(report.trials) * (_PER_TRIAL + _PER_NODE * len(after.nodes))
        if report or report.inconclusive:
            return Result(True, bool(report), notes=(*report.problems, *report.notes))
        return Result(True, failure=report)

    def _crash(self, graph: ir.Graph, feeds: Feeds | None, error: Exception) -> Result:
        """A failure, provided that `graph` is valid in that it runs."""
        feeds = completed_feeds(graph, feeds or {}, seed=self._seed)
        Run(graph, Trial(feeds)).finish()
        report = Report(trials=(), error=np.inf, problems=(_described(error),), feeds=feeds)
        return Result(True, failure=report)

    def _screen(self, pair: GraphPair, feeds: Feeds | None) -> Result | Trial | None:
        """The result if a few trials show no difference, or else the trial that shows one."""
        if any(pair.interface_problems()):
            return None
        outcomes: set[Outcome] = set()
        for trial in self._few_trials(pair, feeds or {}):
            with suppress(RunError, TooCostly):
                outcomes.update(_outcomes(pair, trial))
            if Outcome.WRONG in outcomes:
                return trial
        return Result(True, is_compared=not outcomes.isdisjoint((Outcome.CLOSE, Outcome.NOISY)))

    def _few_trials(self, pair: GraphPair, feeds: Feeds) -> Iterator[Trial]:
        """Ordinary feeds, some hard ones and some at other sizes; others for each variant."""
        rng, budget = self._rng, self._budget
        search = FeedSearch(pair.graphs, pinned_symbols(pair.graphs), feeds, rng.randrange(2**30))
        try:
            first = search.first()
        finally:
            budget.spent += _PER_PLAN + search.budget.spent
        scenario, limit = first.scenario, 4 * first.cost + _MAX_COST
        yield Trial(first.feeds, self._seed, True, False, limit, budget)
        if defaults := pair.before.defaults.keys() & pair.graphs[1].defaults.keys():
            draw, style = search.sampler.draw, scenario.style
            fed = {
                name: draw(pair.before[name], first.sizes, style, style)
                for name in sorted(defaults)
            }
            yield Trial({**first.feeds, **fed}, self._seed, True, False, limit, budget)
        styles = hard_styles(scenario.style, search.sampler.thresholds, ties(pair.graphs))
        plans = [(first.sizes, style) for style in rng.sample(list(styles), _HARD_TRIALS)]
        for _ in range(_SIZE_TRIALS * bool(first.sizes)):
            wished = {symbol: rng.choice(_SIZES) for symbol in first.sizes}
            sizes = search.fit(wished, scenario.requirements)
            if sizes and cost_model(pair.before).at(sizes) < limit:
                plans.append((sizes, scenario.style))
        for sizes, style in plans if first.feeds.keys() - feeds.keys() else ():
            budget.spent += _PER_TRIAL
            drawn = search.draw(scenario, sizes, style)
            yield Trial(drawn, self._seed, True, style.is_extreme, limit, budget)

    def _watched(self, rule: Rule) -> Rule:
        def replace(b: ir.Builder, node: ir.Node[Any]) -> Any:
            if (replacement := rule(b, node)) is not None:
                self.idle.pop(rule.name, None)
            return replacement

        return evolve(rule, function=replace)


def _outcomes(pair: GraphPair, trial: Trial) -> tuple[Outcome, ...]:
    judge = Judge(pair.before, trial)
    try:
        results = Run(pair.after, pair.trial_for_after(trial)).finish()
    except RunError:
        return () if judge.is_undefined() else (Outcome.WRONG,)
    return judge(results).outcomes


def _node_structure(node: ir.Node) -> Hashable:
    op = key_without_bodies(node.op), *map(structure, node.op.bodies.values())
    return op, tuple(map(_identity, node.inputs)), tuple(map(_identity, node.outputs))


def structure(graph: ir.Graph) -> Hashable:
    """Equal for a graph and its unchanged copy."""
    nodes = frozenset(map(_node_structure, ir.nodes_needed_for(graph.outputs, graph.nodes)))
    inputs = tuple((value.name, value.type) for value in graph.inputs)
    return inputs, nodes, tuple(map(_identity, graph.outputs))


def _identity(value: ir.Value | None) -> Hashable:
    return value and (value.data or value.name)


def _described(error: Exception) -> str:
    """What the rule raised, and where in the user's own code."""
    libraries = [Path(ir.__file__).parent.parent, Path(sys.prefix), Path(sys.base_prefix)]
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    own = [each for each in frames if not any(map(Path(each.filename).is_relative_to, libraries))]
    place = [f"at {Path(frame.filename).name}:{frame.lineno}" for frame in own[-1:]]
    details = ", ".join([*getattr(error, "__notes__", ()), *place])
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    lines = [*f"it fails on a valid graph: {text}".splitlines(), details]
    return "\n".join(map(printable, filter(None, lines)))


def _require_one_parameter(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise Error(
            f"{function!r} is no rule, and does not take one graph: decorate it with @rule(ops.X)"
        ) from None
