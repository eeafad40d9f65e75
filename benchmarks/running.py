"""`run`, beside ONNX Runtime with all its optimisations."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import irfront
from benchmarks import models
from benchmarks.measuring import Timing, isolated, race, timed
from benchmarks.products import products_of
from benchmarks.tables import Section, Target, mean, milliseconds, times, yes_or_no

REPEATS = 5
SECONDS = 0.5
"""Each process makes at least so many runs, and goes on until they have taken so long."""
LIMITS = {
    "voice_detector": 3,
    "speech_encoder": 1.6,
    "mobilenet_v2": 1.8,
    "mobilenet_v3": 1.8,
    "smollm2_prompt": 2,
    "smollm2_step": 2,
}


def report(names: Sequence[str]) -> Iterator[Section]:
    """The time of one run on the standard feed, once the model is loaded and has run before."""
    rows, ratios, bounds, is_correct = [], {}, {}, True
    for name in names:
        arguments = models.path(name), models.feeds(name)
        best = race({tool: partial(time, *arguments) for tool, time in _TOOLS.items()})
        ours, theirs = best["irfront"], best.get("ONNX Runtime")
        verdict = "-"
        if theirs:
            ratios[name] = ours.seconds / theirs.seconds
            agrees = models.agree(name, ours.result, theirs.result)
            is_correct, verdict = is_correct and agrees, yes_or_no(agrees)
            if name not in models.QUANTISED:
                products = isolated(partial(_time_products, *arguments))
                bounds[name] = products.seconds / theirs.seconds
        cells = times(ratios.get(name)), times(bounds.get(name)), verdict
        rows.append([name, milliseconds(ours), milliseconds(theirs), *cells])
    floats = mean([ratios[name] for name in bounds])
    rows.append(
        ["Geometric mean, float models", "", "", times(floats), times(mean(bounds.values())), ""]
    )
    targets = [Target("Run: geometric mean of the float models", floats, 1.5, is_correct)]
    targets += [Target(f"Run: {n}", ratios[n], LIMITS[n]) for n in ratios if n in LIMITS]
    columns = ["Model", *_TOOLS, "Ratio", "Matrix products alone", "Results agree"]
    yield Section("Run", columns, rows, targets)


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


def _time_products(file: Path, feeds: models.Feeds) -> Timing:
    return _fastest(products_of(irfront.load(file), feeds))


def _time_onnx_runtime(file: Path, feeds: models.Feeds) -> Timing:
    return _fastest(partial(onnx_runtime(file), feeds))


def _fastest(work: Callable[[], Any]) -> Timing:
    result = work()
    seconds: list[float] = []
    while len(seconds) < REPEATS or sum(seconds) < SECONDS:
        seconds.append(timed(work).seconds)
    return Timing(min(seconds), result)


_TOOLS = {"irfront": _time_irfront, "ONNX Runtime": _time_onnx_runtime}
