"""`verify_backend`: runs a backend against the interpreter, and shrinks what fails."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from attrs import evolve, frozen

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
)
from irfront.verification.discontinuities import MAX_FLIPS, quantized_values
from irfront.verification.judge import Judge, Outcome, Verdict
from irfront.verification.report import Findings, Report
from irfront.verification.run import Trial
from irfront.verification.tolerance import Difference, Tolerance
from irfront.verification.trials import run_trials

_WRONG_RESULT = "wrong result"


def verify_backend(
    graph: ir.Graph,
    backend: Any,
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
) -> Report:
    """Check a backend against the interpreter, with the feeds and tolerances of `verify`.

    `backend(graph)` returns a function from a dict of feeds to the list of results; an
    `onnx.backend` module will do too. After a wrong result or an exception, `report.reproducer`
    is the smallest case found that still fails, with seeded numbers where those fail too.
    """
    ir.require_graphs(graph)
    tolerance, compile_graph = Tolerance(rtol, atol), guarded(backend)
    findings, model = Findings(graph), _ModelCheck(graph, compile_graph, tolerance)

    def check(trial: Trial) -> tuple[Judge, _Result] | None:
        if trial.is_nonfinite_by_design:
            return None  # Backends may treat NaN and infinite inputs as they like.
        judge = Judge(graph, trial, tolerance)
        return judge, model(judge, trial)

    for trial, checked in run_trials(check, [graph], feeds, dims=dims, seed=seed):
        if checked is None:
            continue
        judge, result = checked
        if result.problems:
            report = findings.mismatch(trial, judge, result.problems, result.error)
            return _with_reproducer(report, graph, trial, result.kind, compile_graph, tolerance)
        findings.add(trial, judge, result.verdict)
    report = findings.report()
    return evolve(report, unchecked=(*model.random_nodes, *report.unchecked))


@frozen
class _Result:
    """The outcome of one backend call: a verdict on its results, or else its failure."""

    verdict: Verdict
    failure: BackendFailure | None = None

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

    def __init__(self, graph: ir.Graph, backend: Backend) -> None:
        self._graph, self._backend = graph, backend
        self._codes = quantized_values(graph.nodes)

    @cached_property
    def _executable(self) -> Executable:
        return self._backend(self._graph)

    def __call__(self, judge: Judge, feeds: Mapping[str, Any]) -> _Result:
        try:
            results = self._executable(feeds)
        except BackendFailure as failure:
            is_excused = failure.kind != "hang" and judge.is_undefined()
            return _Result(Verdict.of_nothing(self._graph), None if is_excused else failure)
        items = zip(self._graph.outputs, judge.expected, results, strict=True)
        return _Result(judge([self._without_flips(*each) for each in items]))

    def _without_flips(self, value: ir.Value, expected: Any, got: Any) -> Any:
        """`got`, corrected if only a few quantized elements are one step off."""
        if value not in self._codes or not isinstance(got, np.ndarray):
            return got
        if (got.dtype, got.shape) != (expected.dtype, expected.shape):
            return got
        flips = np.abs(got.astype(np.int32) - expected.astype(np.int32)) == 1
        return np.where(flips, expected, got) if flips.sum() <= MAX_FLIPS * flips.size else got


class _ModelCheck:
    """Checks the whole graph and, if the outputs are not close, each layer on its own.

    A layer is the part between discontinuous nodes. It is fed the interpreter's values, so that one
    flipped rounding cannot spread. All layers are compiled together as one graph.
    """

    def __init__(self, graph: ir.Graph, backend: Backend, tolerance: Tolerance) -> None:
        self._graph, self._backend, self._tolerance = graph, backend, tolerance
        self._nodes = testable_nodes(graph)
        needed = ir.nodes_needed_for(graph.outputs, graph.nodes)
        self.random_nodes: list[ir.Node] = list(filter(is_random, needed))
        self._cuts = discontinuous_results(self._nodes)
        self._whole = _Compiled(graph, backend)
        self._layers: tuple[Piece, _Compiled] | None = None

    def __call__(self, judge: Judge, trial: Trial) -> _Result:
        if self.random_nodes:
            return self._by_layers(trial)
        whole = self._whole(judge, trial.feeds)
        is_clear = set(whole.verdict.outcomes) <= {Outcome.CLOSE, Outcome.NOTHING}
        if is_clear or not self._cuts:
            return whole
        layers = self._by_layers(trial)
        return whole if whole.problems else layers

    def _by_layers(self, trial: Trial) -> _Result:
        if not self._nodes:
            return _Result(Verdict.of_nothing(self._graph))
        if self._layers is None:
            piece = Piece(self._graph, self._nodes, self._cuts, trial, is_static=False)
            self._layers = piece, _Compiled(piece.graph, self._backend)
        piece, compiled = self._layers
        feeds = piece.feeds_in(trial)
        result = compiled(Judge(piece.graph, evolve(trial, feeds=feeds), self._tolerance), feeds)
        if result.problems:
            return result
        outcome = max(result.verdict.outcomes, key=lambda each: each.value)
        count, error = len(self._graph.outputs), Difference(result.verdict.error)
        return _Result(Verdict(self._graph, (outcome,) * count, (error,) * count))


def _with_reproducer(
    report: Report, graph: ir.Graph, trial: Trial, kind: str, backend: Backend, tolerance: Tolerance
) -> Report:
    def check(piece: ir.Graph, feeds: Mapping[str, Any]) -> Failure | None:
        try:
            judge = Judge(piece, evolve(trial, feeds=feeds, limit=np.inf), tolerance)
        except RunError:
            return None
        result = _Compiled(piece, backend)(judge, feeds)
        # A different exception is a different fault, but a wrong result may be this one's cause.
        if not result.problems or result.kind not in (kind, _WRONG_RESULT):
            return None
        problem = "\n".join(result.problems)
        return Failure(problem, re.sub(r"\d+", "", problem) if result.failure else _WRONG_RESULT)

    if reproducer := shrink(graph, trial, check):
        return evolve(report, reproducer=reproducer)
    note = "no part of the graph fails when it runs alone, so the fault needs the whole graph"
    whole = Piece(graph, testable_nodes(graph), (), trial, is_static=False)
    # This copy does not show the fault even with the user's numbers, so replace them all.
    problem = "the backend failed on the original graph, but not on this copy"
    whole_case = anonymize(whole.graph, whole.feeds, problem, lambda *_: problem)
    return evolve(report, reproducer=whole_case, notes=(*report.notes, note))
