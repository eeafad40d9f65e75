"""The memory of `load` and of `run`: what the process holds beyond its libraries."""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import irfront
from benchmarks import models
from benchmarks.measuring import isolated, peak, reset_peak, resident
from benchmarks.tables import Section, Target, megabytes, times
from irfront.interpreter import Execution
from irfront.interpreter.feeds import arguments_for

HELD = 1.25
"""What counts as about the size of the file: the graph needs room beside its weights."""


def report(names: Sequence[str]) -> Iterator[Section]:
    """One table for `load` and one for `run`."""
    yield _report_load([name for name in names if name in models.REAL])
    yield _report_run(names)


def _report_load(names: Sequence[str]) -> Section:
    rows, peaks, kept = [], [], []
    for name in names:
        files, size = (models.path(name), models.path("tiny")), models.file_size(name)
        ours, held = isolated(partial(_load_memory, _load_with_weights, *files))
        theirs, _ = isolated(partial(_load_memory, onnx.load, *files))
        peaks.append(ours / theirs)
        kept.append(held / size)
        cells = *map(megabytes, (size, ours, theirs)), times(peaks[-1]), times(kept[-1])
        rows.append([name, *cells])
    columns = [
        "Model",
        "File",
        "irfront's peak",
        "onnx.load's peak",
        "Ratio",
        "Held, per file size",
    ]
    targets = [
        Target("Peak memory of load: worst model", max(peaks, default=None), 1),
        Target("Memory held after load: worst model", max(kept, default=None), HELD),
    ]
    return Section("Memory of load", columns, rows, targets)


def _report_run(names: Sequence[str]) -> Section:
    rows, ratios = [], []
    for name in names:
        tiny = models.path("tiny"), models.feeds("tiny")
        used, weights, live = isolated(
            partial(_run_memory, models.path(name), models.feeds(name), *tiny)
        )
        ratios.append(used / (weights + live))
        rows.append([name, *map(megabytes, (weights, live, used)), times(ratios[-1])])
    target = Target("Memory of run: worst model", max(ratios, default=None), 1.5)
    columns = ["Model", "Weights", "Live values", "Peak", "Ratio"]
    return Section("Memory of run", columns, rows, [target])


def _load_with_weights(file: Path) -> irfront.Graph:
    """External weights are read too, as `onnx.load` reads them."""
    graph = irfront.load(file)
    for value in graph.constants:
        np.count_nonzero(np.asarray(value.constant))  # A mapped page is not held until it is read.
    return graph


def _load_memory(load: Callable[[Path], Any], file: Path, tiny: Path) -> tuple[int, int]:
    """The bytes at the peak, and those that stay held."""
    load(tiny)
    before = reset_peak()
    loaded = load(file)
    measured = peak() - before, resident() - before
    del loaded
    return measured


def _run_memory(
    file: Path, feeds: models.Feeds, tiny: Path, tiny_feeds: models.Feeds
) -> tuple[int, int, int]:
    """The peak of two runs with the graph and feeds, the weights, and the most that is live."""
    irfront.run(irfront.load(tiny), tiny_feeds)
    square = np.ones((1024, 1024), np.float32)
    np.matmul(square, square)  # BLAS keeps its buffers from now on.
    del square
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise the run could reuse that memory unseen.
    fed = sum(feed.nbytes for feed in feeds.values())
    before = resident() - fed
    graph = irfront.load(file)
    reset_peak()
    for _ in range(2):
        irfront.run(graph, feeds)
    used = peak() - before
    execution = Execution(graph, arguments_for(graph, feeds), graph.outputs)
    live = fed + max(_computed_bytes(execution.values.values()) for _ in execution.steps())
    return used, sum(value.data.nbytes for value in graph.constants if value.data), live


def _computed_bytes(arrays: Iterable[Any]) -> int:
    """A view adds nothing. Those of feeds and weights can be told by being read-only."""
    owners = (a if a.base is None else a.base for a in arrays if a.flags.writeable)
    return sum({id(owner): owner.nbytes for owner in owners}.values())
