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
    """Each tool's time and node count. They count only if its model gives the right results."""
    rows, counts, ratios, is_correct = [], [], [], True
    for name in names:
        file, tiny, feeds = models.path(name), models.path("tiny"), models.feeds(name)
        expected = isolated(partial(_results, file, feeds))
        best = race({tool: partial(_time, _TOOLS[tool], file, tiny, feeds) for tool in _TOOLS})
        wrong = {tool for tool in best if not models.agree(name, best[tool].result[0], expected)}
        is_correct = is_correct and "irfront" not in wrong
        peers = [best[tool].seconds for tool in best.keys() - wrong - {"irfront"}]
        if peers:
            ratios.append(best["irfront"].seconds / min(peers))
        cells = ["wrong" if tool in wrong else milliseconds(best.get(tool)) for tool in _TOOLS]
        rows.append([name, *cells, times(ratios[-1] if peers else None)])
        nodes = {tool: f"{best[tool].result[1]:,}" for tool in best.keys() - wrong}
        before = _node_count(onnx.load(file, load_external_data=False).graph)
        counts.append([name, f"{before:,}", *(nodes.get(tool, "-") for tool in _TOOLS)])
    target = Target("Load, simplify and export: geometric mean", mean(ratios), 1, is_correct)
    columns = ["Model", *_TOOLS, "Ratio to the fastest"]
    yield Section("Load, simplify and export", columns, rows, [target])
    yield Section("Nodes after simplification", ["Model", "In the file", *_TOOLS], counts)


def _time(
    simplify: Callable[[Path], onnx.ModelProto], file: Path, tiny: Path, feeds: models.Feeds
) -> Timing:
    simplify(tiny)
    timing = timed(partial(simplify, file))
    results = _results(timing.result.SerializeToString(), feeds)
    return Timing(timing.seconds, (results, _node_count(timing.result.graph)))


def _node_count(graph: onnx.GraphProto) -> int:
    """With those of subgraphs. A Constant is only another way to write a weight."""
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(_node_count, bodies))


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
