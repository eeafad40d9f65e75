"""`verify_rule`: checks a rule on graphs that its author did not think of."""

import math
import warnings
from collections.abc import Iterator
from numbers import Real

from attrs import asdict, evolve

from irfront import ir
from irfront.errors import Error
from irfront.onnx.exporter.exporter import to_onnx
from irfront.onnx.importer.importer import load
from irfront.verification.anonymize import anonymize
from irfront.verification.cost import Budget
from irfront.verification.report import Report
from irfront.verification.rules import shrink
from irfront.verification.rules.checker import Checker, Result, Rewrite, structure
from irfront.verification.rules.chooser import Chooser
from irfront.verification.rules.draft import Draft
from irfront.verification.rules.examples import MAX_NODES, drafts_of
from irfront.verification.rules.hints import hints_in
from irfront.verification.rules.report import RuleReport, RuleReproducer
from irfront.verification.rules.variants import Variants
from irfront.verification.run import Feeds
from irfront.verification.trials import completed_feeds

_BUDGET = 3.0
"""What the variants may cost together, in the nominal seconds of `cost.py`."""
_REDUCTIONS = shrink.fewer_nodes, shrink.plainer_nodes, shrink.plainer_leaves, shrink.smaller_shapes


def verify_rule(rule: Rewrite, *examples: ir.Graph, seed: int = 0, effort: float = 1) -> RuleReport:
    """Check `rule` on variants of the `examples`. The report is false if it breaks one.

    `rule` is a rule, a list of rules, or any function from a graph to a graph. An example is a
    small graph on which it fires, or a real model, from which the rule's sites are cut out.
    Variants have other constants, attributes, element types, shapes, operands and readers.
    A rule that raises breaks the graph too, and one that never fires is inconclusive.
    The search takes a few seconds; `effort` scales that.
    """
    ir.require_graphs(*examples)
    if not examples:
        raise Error("verify_rule needs an example: a graph on which the rule fires")
    if not isinstance(effort, Real) or not 0 < effort < math.inf:
        raise Error(f"effort must be a positive number, not {effort!r}")
    with warnings.catch_warnings(action="ignore"):  # They would be about graphs that nobody wrote.
        return _Search(rule, examples, seed).run(_BUDGET * effort)


class _Search:
    def __init__(self, rule: Rewrite, examples: tuple[ir.Graph, ...], seed: int) -> None:
        self._examples, self._budget = examples, Budget()
        self._checker = checker = Checker(rule, seed, self._budget)
        drafts = [draft for example in examples for draft in drafts_of(example, checker)]
        self._drafts = set(drafts)
        self._variants = Variants(drafts, Chooser(seed, hints_in(checker.subject)), self._budget)
        self._results: list[Result] = []

    def run(self, budget: float) -> RuleReport:
        self._budget.spent, notes = 0, list[str]()
        unprintable: tuple[Draft, Report] | None = None
        for draft in self._variants.until(budget):
            is_example, spent = draft in self._drafts, self._budget.spent
            result = self._checker.check(draft.graph, draft.feeds, is_thorough=is_example)
            self._results.append(result)
            if result.failure is not None:
                if self._fails_as_text(draft):
                    return self._smallest_failure(draft, result.failure, as_text=True)
                unprintable = unprintable or (draft, result.failure)
            elif is_example:
                self._budget.spent = spent
                notes += result.notes
            elif result.is_compared:
                self._variants.parents.append(draft)
        if unprintable:
            return self._smallest_failure(*unprintable, as_text=False)
        varied, checked = self._results[:], {structure(draft.graph) for draft in self._drafts}
        # A fault may need the sizes, symbols or context that an example lost as a draft.
        for example in (each for each in self._examples if structure(each) not in checked):
            self._results.append(result := self._checker.check(example, None, is_thorough=True))
            if result.failure is not None:
                return self._failure_of_example(example, result.failure)
            notes += result.notes
        notes = [f"in an example, {note}" for note in dict.fromkeys(notes)]
        problems = tuple(self._why_inconclusive(varied))
        if not problems and (idle := self._checker.idle):
            notes.append(f"these rules never fired, so they are unchecked: {', '.join(idle)}")
        return self._counted(
            Report(
                trials=(), error=0, problems=problems, notes=(*notes,), inconclusive=bool(problems)
            )
        )

    def _why_inconclusive(self, varied: list[Result]) -> Iterator[str]:
        if not any(result.fired for result in self._results):
            yield "give an example that the rule changes"
        elif not any(result.fired for result in varied):
            yield "it fired on no part of an example that is small enough to vary"
        elif not any(result.is_compared for result in varied):
            yield "wherever it fired, the graph did not run, or gave nothing to compare"

    def _failure(self, graph: ir.Graph, feeds: Feeds | None) -> Report | None:
        return self._checker.check(graph, feeds, is_thorough=True).failure

    def _fails_as_text(self, draft: Draft) -> bool:
        """Whether the fault survives the export, which spells some nodes in another way."""
        try:
            graph = load(to_onnx(draft.graph, for_onnxruntime=False))
        except Error:
            return False
        return self._failure(graph, draft.feeds) is not None

    def _smallest_failure(self, draft: Draft, report: Report, *, as_text: bool) -> RuleReport:
        def accept(candidate: Draft, parent: Draft) -> Draft | None:
            nonlocal report
            candidate = self._variants.valid(candidate, parent)
            found = self._failure(candidate.graph, candidate.feeds)
            if found is None or (as_text and not self._fails_as_text(candidate)):
                return None
            report = found
            return candidate

        draft = shrink.shrunk(draft, _REDUCTIONS, accept)
        public = [name for name, leaf in draft.leaves.items() if not leaf.is_private]
        report = self._with_reproducer(draft.graph, report, public)
        note = "the fault does not show in ONNX text, so test with `.reproducer.graph`"
        return self._counted(report if as_text else evolve(report, notes=(*report.notes, note)))

    def _failure_of_example(self, example: ir.Graph, report: Report) -> RuleReport:
        if len(example.nodes) <= MAX_NODES:
            generated = [v.name for v in example.inputs if v.name not in example.defaults]
            report = self._with_reproducer(example, report, generated)
        note = "it breaks an example as a whole, though none of the small variants"
        return self._counted(evolve(report, notes=(*report.notes, note)))

    def _with_reproducer(self, graph: ir.Graph, report: Report, public: list[str]) -> Report:
        """The report on `graph`, with seeded numbers in place of the example's where possible."""

        def problem_in(graph: ir.Graph, feeds: Feeds) -> str | None:
            found = self._failure(graph, feeds)
            return None if found is None else "\n".join(found.problems)

        if report.reproducer is not None:  # Only a site of `graph` showed the fault.
            return report
        defaults = {name: value.constant for name, value in graph.defaults.items()}
        feeds = defaults | dict(report.feeds or completed_feeds(graph, {}))
        case = anonymize(graph, feeds, "\n".join(report.problems), problem_in, public=public)
        if (seeded := self._failure(case.graph, case.feeds)) is not None:
            report = evolve(seeded, feed_kinds=report.feed_kinds)
        after = self._checker.rewritten(case.graph)
        case = evolve(case, after=after if isinstance(after, ir.Graph) else None)
        return evolve(report, feeds=case.feeds, reproducer=case)

    def _counted(self, report: Report) -> RuleReport:
        if case := report.reproducer:
            report = evolve(report, reproducer=RuleReproducer(**asdict(case, recurse=False)))
        fired = sum(result.fired for result in self._results)
        return RuleReport(**asdict(report, recurse=False), variants=len(self._results), fired=fired)
