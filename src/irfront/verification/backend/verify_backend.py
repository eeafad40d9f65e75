"""`verify_backend`: runs a backend against the interpreter, and shrinks what fails."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from attrs import evolve, field, frozen

from irfront import ir
from irfront.errors import RunError
from irfront.verification.anonymize import anonymize
from irfront.verification.backend.adapter import Backend, BackendFailure, Executable, guarded
from irfront.verification.backend.shrink import (
    Failure,
    Piece,
    discontinuous_results,
    is_random,
    shrink,
    testable_nodes,
    true_values,
)
from irfront.verification.discontinuities import is_near_miss, quantized_values, require_steps
from irfront.verification.judge import Judge, Outcome, Verdict
from irfront.verification.report import Findings, Report
from irfront.verification.run import Evaluator, Event, Feeds, Run, Trial
from irfront.verification.tolerance import Difference, Tolerance, is_inexact
from irfront.verification.trials import run_trials

_WRONG_RESULT = "wrong result"
_SECOND_CALL = "the fault shows only on a second call, so the backend keeps state from the first"
_LATER_CALL = (
    "the fault shows neither on a first nor on a second call, so the backend keeps state over "
    "several calls or does not always give the same results"
)


def verify_backend(
    graph: ir.Graph,
    backend: Any,
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    quantization_steps: int = 0,
) -> Report:
    """Check a backend against the interpreter, with the feeds and tolerances of `verify`.

    `backend(graph)` returns a function from a dict of feeds to the list of results; an
    `onnx.backend` module will do too. After a wrong result or an exception, `report.reproducer`
    is the smallest case found that still fails, with seeded numbers where those fail too.
    With `quantization_steps=1`, each layer's quantized results may be one step off, as those of a
    backend that rounds in its own way are.
    """
    ir.require_graphs(graph)
    require_steps(quantization_steps)
    tolerance = Tolerance(rtol, atol)
    subject = _Subject(guarded(backend), tolerance, quantization_steps)
    findings, model = Findings(graph), _ModelCheck(graph, subject)

    def check(trial: Trial) -> tuple[Judge, _Result] | None:
        if trial.is_nonfinite_by_design:
            return None  # Backends may treat NaN and infinite inputs as they like.
        judge = Judge(graph, trial, tolerance)
        return judge, model(judge, trial)

    earlier: list[Trial] = []
    for trial, checked in run_trials(check, [graph], feeds, dims=dims, seed=seed):
        if checked is None:
            continue
        judge, result = checked
        if result.problems:
            report = findings.mismatch(trial, judge, result.problems, result.error)
            return _with_reproducer(report, graph, trial, result.kind, subject, earlier)
        findings.add(trial, judge, result.verdict)
        earlier = [trial]
    report = findings.report()
    return evolve(report, unchecked=(*model.random_nodes, *report.unchecked))


@frozen
class _Subject:
    """The backend under test, and how far its results may be off."""

    compile: Backend
    tolerance: Tolerance
    steps: int


@frozen
class _Result:
    """The outcome of one backend call: a verdict on its results, or else its failure."""

    verdict: Verdict
    failure: BackendFailure | None = None
    flips: Mapping[str, ir.Array] = field(factory=dict)
    """For each quantized output that was allowed to differ, by how many steps it did."""
    results: Sequence[Any] = ()

    @property
    def problems(self) -> tuple[str, ...]:
        return (self.failure.description,) if self.failure else self.verdict.problems

    @property
    def kind(self) -> str:
        return self.failure.kind if self.failure else _WRONG_RESULT

    @property
    def error(self) -> float:
        return np.inf if self.failure else self.verdict.error


class _Compiled:
    """One graph, compiled when it is first run."""

    def __init__(self, graph: ir.Graph, subject: _Subject) -> None:
        self._graph, self._subject = graph, subject
        self._codes = quantized_values(graph.nodes)
        self._steps = discontinuous_results(graph.nodes)

    @cached_property
    def executable(self) -> Executable:
        return self._subject.compile(self._graph)

    def __call__(self, judge: Judge, trial: Trial) -> _Result:
        try:
            results = self.executable(trial.feeds)
        except BackendFailure as failure:
            is_excused = failure.kind != "hang" and judge.is_undefined()
            return _Result(Verdict.of_nothing(self._graph), None if is_excused else failure)
        outputs = self._graph.outputs
        pairs = dict(zip(outputs, zip(judge.expected, results, strict=True), strict=True))
        flipped = self._flipped(pairs, trial)
        corrected = [pairs[v][0] if v in flipped else pairs[v][1] for v in outputs]
        flips = {v.name: _steps_between(*pairs[v]) for v in flipped & self._codes}
        return _Result(judge(corrected), None, flips, corrected)

    def _flipped(self, pairs: Mapping[ir.Value, tuple[Any, Any]], trial: Trial) -> set[ir.Value]:
        """The outputs that differ, but only next to ties or by the steps that the user allows."""
        differing = [
            value
            for value, (expected, got) in pairs.items()
            if isinstance(expected, np.ndarray)
            and expected.shape == got.shape
            and (expected != got).any()
        ]
        flipped = {
            value
            for value in self._codes.intersection(differing)
            if np.abs(_steps_between(*pairs[value])).max() <= self._subject.steps
        }
        suspects = self._steps.intersection(differing) - flipped
        nodes = [node for node in self._graph.nodes if node.outputs[0] in suspects]
        operands = list(dict.fromkeys(value for node in nodes for value in node.inputs if value))
        items = true_values(self._graph, trial, operands) if nodes else {}
        for node in nodes:
            arguments = [value and items[value] for value in node.inputs]
            is_fed = node.inputs[0].producer is None
            if is_near_miss(node, arguments, *pairs[node.outputs[0]], has_equal_inputs=is_fed):
                flipped.add(node.outputs[0])
        return flipped


def _steps_between(expected: ir.Array, got: ir.Array) -> ir.Array:
    return np.asarray(got.astype(np.int32) - expected.astype(np.int32))


class _ModelCheck:
    """Checks the whole graph and, if the outputs are not close, each layer on its own.

    A layer is the part between discontinuous nodes. It is fed the interpreter's values, so that one
    flipped rounding cannot spread. All layers are compiled together as one graph.
    """

    def __init__(self, graph: ir.Graph, subject: _Subject) -> None:
        self._graph, self._subject = graph, subject
        self._nodes = testable_nodes(graph)
        needed = ir.nodes_needed_for(graph.outputs, graph.nodes)
        self.random_nodes: list[ir.Node] = list(filter(is_random, needed))
        self._cuts = discontinuous_results(self._nodes)
        self._whole = _Compiled(graph, subject)
        self._layers: tuple[Piece, _Compiled] | None = None

    def __call__(self, judge: Judge, trial: Trial) -> _Result:
        if self.random_nodes:
            return self._by_layers(trial)
        whole = self._whole(judge, trial)
        is_clear = set(whole.verdict.outcomes) <= {Outcome.CLOSE, Outcome.NOTHING}
        if is_clear or not self._cuts:
            return whole
        layers = self._by_layers(trial)
        if whole.verdict.wrong and layers.flips and not layers.problems:
            whole = _Result(self._judge_with(layers.flips, judge, trial)(whole.results))
        return whole if whole.problems else layers

    def _judge_with(self, flips: Mapping[str, ir.Array], judge: Judge, trial: Trial) -> Judge:
        """A judge that counts as noise what the layers' flips do to the outputs."""

        def flip(event: Event) -> None:
            for value, codes in event.results.items():
                steps = flips.get(value.name)
                if value in self._cuts and steps is not None and steps.shape == codes.shape:
                    info = ml_dtypes.iinfo(codes.dtype)
                    moved = np.clip(codes.astype(np.int32) + steps, info.min, info.max)
                    event.results[value] = np.asarray(moved).astype(codes.dtype)

        def rerun(evaluate: Evaluator) -> list[Any]:
            return Run(self._graph, trial, evaluate=evaluate, observe=flip).finish()

        tolerance = self._subject.tolerance
        return Judge(self._graph, trial, tolerance, run=judge.run, rerun=rerun, is_strict=False)

    def _by_layers(self, trial: Trial) -> _Result:
        if not self._nodes:
            return _Result(Verdict.of_nothing(self._graph))
        if self._layers is None:
            piece = Piece(self._graph, self._nodes, self._cuts, trial, is_static=False)
            self._layers = piece, _Compiled(piece.graph, self._subject)
        piece, compiled = self._layers
        trial = evolve(trial, feeds=piece.feeds_in(trial))
        result = compiled(Judge(piece.graph, trial, self._subject.tolerance), trial)
        if result.problems:
            return result
        outcome = max(result.verdict.outcomes, key=lambda each: each.value)
        count, error = len(self._graph.outputs), Difference(result.verdict.error)
        return _Result(
            Verdict(self._graph, (outcome,) * count, (error,) * count), None, result.flips
        )


def _with_reproducer(
    report: Report,
    graph: ir.Graph,
    trial: Trial,
    kind: str,
    subject: _Subject,
    earlier: Sequence[Trial],
) -> Report:
    """`report` with the smallest failing case. `earlier` has the previous trial, if any."""

    def check(piece: ir.Graph, feeds: Feeds, *, warm_up: Sequence[Feeds] = ()) -> Failure | None:
        case, compiled = evolve(trial, feeds=feeds, limit=np.inf), _Compiled(piece, subject)
        try:
            judge = Judge(piece, case, subject.tolerance)
            for each in warm_up:
                compiled.executable(each)
        except (RunError, BackendFailure):
            return None
        result = compiled(judge, case)
        # A different exception is a different fault, but a wrong result may be this one's cause.
        if not result.problems or result.kind not in (kind, _WRONG_RESULT):
            return None
        problem = "\n".join([*result.problems, *[_SECOND_CALL] * bool(warm_up)])
        return Failure(problem, re.sub(r"\d+", "", problem) if result.failure else _WRONG_RESULT)

    def check_second_call(piece: ir.Graph, feeds: Feeds) -> Failure | None:
        return check(piece, feeds, warm_up=[{name: _changed(x) for name, x in feeds.items()}])

    if reproducer := shrink(graph, trial, check):
        return evolve(report, reproducer=reproducer)
    note = "no part of the graph fails when it runs alone, so the fault needs the whole graph"
    problem = "the backend failed on the original graph, but not on this copy"
    judge = Judge(graph, trial, subject.tolerance)
    if earlier and not _ModelCheck(graph, subject)(judge, trial).problems:
        is_shown = check(graph, trial.feeds, warm_up=[earlier[-1].feeds])
        note = problem = _SECOND_CALL if is_shown else _LATER_CALL
        reproducer = shrink(graph, trial, check_second_call)
    if reproducer is None:
        whole = Piece(graph, testable_nodes(graph), (), trial, is_static=False)
        # This copy does not show the fault even with the user's numbers, so replace them all.
        reproducer = anonymize(whole.graph, whole.feeds, problem, lambda *_: problem)
    return evolve(report, reproducer=reproducer, notes=(*report.notes, note))


def _changed(feed: Any) -> Any:
    """A feed that is as valid as `feed`, but holds other numbers."""
    if not isinstance(feed, np.ndarray):
        return feed
    return np.asarray(feed / 2 + 1, feed.dtype) if is_inexact(feed) else np.roll(feed, 1)
