"""`run`, beside ONNX Runtime with all its optimisations."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import irfront
from benchmarks import models
from benchmarks.measuring import Timing, race, timed
from benchmarks.tables import Section, Target, mean, milliseconds, times, yes_or_no

REPEATS = 10


def report(names: Sequence[str]) -> Iterator[Section]:
    """The time of one run on the standard feed, once the model is loaded and has run before."""
    rows, ratios, is_correct = [], {}, True
    for name in (name for name in names if name in models.NAMES):
        arguments = models.path(name), models.feeds(name)
        best = race({tool: partial(time, *arguments) for tool, time in _TOOLS.items()})
        ours, theirs = best["irfront"], best.get("ONNX Runtime")
        verdict = "-"
        if theirs:
            ratios[name] = ours.seconds / theirs.seconds
            agrees = models.agree(name, ours.result, theirs.result)
            is_correct, verdict = is_correct and agrees, yes_or_no(agrees)
        cells = milliseconds(ours), milliseconds(theirs), times(ratios.get(name)), verdict
        rows.append([name, *cells])
    real = [ratio for name, ratio in ratios.items() if name in models.REAL]
    targets = [
        Target("Run: geometric mean of the real models", mean(real), 1.8, is_correct),
        Target("Run: geometric mean of all models", mean(ratios.values()), 1.8, is_correct),
        Target("Run: worst model", max(ratios.values(), default=None), 3, is_correct),
    ]
    yield Section("Run", ["Model", *_TOOLS, "Ratio", "Results agree"], rows, targets)


def onnx_runtime(model: Path | bytes) -> Callable[[models.Feeds], Any]:
    """A function that runs `model` on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def _time_irfront(file: Path, feeds: models.Feeds) -> Timing:
    return _fastest(partial(irfront.run, irfront.load(file), feeds))


def _time_onnx_runtime(file: Path, feeds: models.Feeds) -> Timing:
    return _fastest(partial(onnx_runtime(file), feeds))


def _fastest(work: Callable[[], Any]) -> Timing:
    return min((timed(work) for _ in range(REPEATS)), key=lambda timing: timing.seconds)


_TOOLS = {"irfront": _time_irfront, "ONNX Runtime": _time_onnx_runtime}
