"""From a file to a simplified `ModelProto`, beside three other simplifiers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import onnx

import irfront
from benchmarks import models
from benchmarks.measuring import Timing, isolated, race, timed
from benchmarks.running import onnx_runtime
from benchmarks.tables import Section, Target, mean, milliseconds, times


def report(names: Sequence[str]) -> Iterator[Section]:
    """Each tool's time. Only a tool whose model still gives the right results can be fastest."""
    rows, ratios, is_correct = [], [], True
    for name in (name for name in names if name in models.REAL):
        file, tiny, feeds = models.path(name), models.path("tiny"), models.feeds(name)
        expected = isolated(partial(_results, file, feeds))
        best = race({tool: partial(_time, _TOOLS[tool], file, tiny, feeds) for tool in _TOOLS})
        wrong = {tool for tool in best if not models.agree(name, best[tool].result, expected)}
        is_correct = is_correct and "irfront" not in wrong
        peers = [best[tool].seconds for tool in best.keys() - wrong - {"irfront"}]
        if peers:
            ratios.append(best["irfront"].seconds / min(peers))
        cells = ["wrong" if tool in wrong else milliseconds(best.get(tool)) for tool in _TOOLS]
        rows.append([name, *cells, times(ratios[-1] if peers else None)])
    target = Target("Load, simplify and export: geometric mean", mean(ratios), 1, is_correct)
    columns = ["Model", *_TOOLS, "Ratio to the fastest"]
    yield Section("Load, simplify and export", columns, rows, [target])


def _time(
    simplify: Callable[[Path], onnx.ModelProto], file: Path, tiny: Path, feeds: models.Feeds
) -> Timing:
    simplify(tiny)
    timing = timed(partial(simplify, file))
    return Timing(timing.seconds, _results(timing.result.SerializeToString(), feeds))


def _results(model: Path | bytes, feeds: models.Feeds) -> list[object]:
    return list(onnx_runtime(model)(feeds))


def _irfront(file: Path) -> onnx.ModelProto:
    return irfront.to_onnx(irfront.simplify(irfront.load(file)))


def _onnxsim(file: Path) -> onnx.ModelProto:
    import onnxsim

    model: onnx.ModelProto = onnxsim.simplify(onnx.load(file), certify=False)[0]
    return model


def _onnxslim(file: Path) -> onnx.ModelProto:
    import onnxslim

    model: onnx.ModelProto = onnxslim.slim(onnx.load(file))
    return model


def _onnxscript(file: Path) -> onnx.ModelProto:
    import onnxscript.optimizer

    model: onnx.ModelProto = onnxscript.optimizer.optimize(onnx.load(file))
    return model


_TOOLS = {
    "irfront": _irfront,
    "onnxsim": _onnxsim,
    "onnxslim": _onnxslim,
    "onnxscript": _onnxscript,
}
