"""`load`, beside onnx_ir and its symbolic shape inference."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import onnx

import irfront
from benchmarks import models, scaling
from benchmarks.measuring import Timing, race, timed
from benchmarks.tables import Section, Target, mean, milliseconds, times, yes_or_no

Sizes: TypeAlias = dict[str, list[int | None]]
"""The shape of each tensor whose rank is known, with `None` for a size that is not a constant."""

CHAIN = 100_000
_PEER = "onnx_ir with shape inference"


def report(names: Sequence[str]) -> Iterator[Section]:
    """The time from a file to a graph with types. It is a first load, which no memo helps."""
    rows, ratios, is_correct = [], [], True
    for name in names:
        files = models.path(name), models.path("tiny")
        best = race({"irfront": partial(_time_irfront, *files), _PEER: partial(_time_peer, *files)})
        ours, theirs = best["irfront"], best.get(_PEER)
        cells = ["-", "-"]
        if theirs:
            ratios.append(ours.seconds / theirs.seconds)
            agrees = _agree(ours.result, theirs.result)
            is_correct, cells = is_correct and agrees, [times(ratios[-1]), yes_or_no(agrees)]
        rows.append([name, milliseconds(ours), milliseconds(theirs), *cells])
    targets = [
        Target("Load: geometric mean", mean(ratios), 0.45, is_correct),
        Target("Load: worst model", max(ratios, default=None), 1, is_correct),
    ]
    yield Section("Load", ["Model", "irfront", _PEER, "Ratio", "Shapes agree"], rows, targets)


def report_chain(_: Sequence[str]) -> Iterator[Section]:
    """The time from a `ModelProto` with a long chain of nodes to a graph."""
    files = scaling.path("deep", CHAIN), models.path("tiny")
    tools = {"irfront": _time_irfront_chain, "onnx_ir.from_proto": _time_peer_chain}
    best = race({tool: partial(time, *files) for tool, time in tools.items()})
    ours, theirs = (best.get(tool) for tool in tools)
    ratio = ours.seconds / theirs.seconds if ours and theirs else None
    is_correct = all(timing.result == CHAIN for timing in best.values())
    row = [f"{CHAIN:,}", milliseconds(ours), milliseconds(theirs), times(ratio)]
    target = Target("Load a long chain", ratio, 1, is_correct)
    yield Section("Load a long chain", ["Nodes", *tools, "Ratio"], [row], [target])


def _time_irfront(file: Path, tiny: Path) -> Timing:
    timing = _warm(irfront.load, file, tiny)
    values = (value for node in timing.result.nodes for value in node.outputs if value)
    tensors = (value for value in values if isinstance(value.type, irfront.TensorType))
    return Timing(timing.seconds, _sizes(tensors))


def _time_peer(file: Path, tiny: Path) -> Timing:
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    timing = _warm(lambda source: infer_symbolic_shapes(onnx_ir.load(source)), file, tiny)
    values = (value for node in timing.result.graph for value in node.outputs)
    return Timing(timing.seconds, _sizes(values))


def _time_irfront_chain(file: Path, tiny: Path) -> Timing:
    timing = _warm(irfront.load, onnx.load(file), onnx.load(tiny))
    return Timing(timing.seconds, len(timing.result.nodes))


def _time_peer_chain(file: Path, tiny: Path) -> Timing:
    import onnx_ir

    timing = _warm(onnx_ir.from_proto, onnx.load(file), onnx.load(tiny))
    return Timing(timing.seconds, len(timing.result.graph))


def _warm(load: Callable[[Any], Any], source: Any, tiny: Any) -> Timing:
    load(tiny)
    return timed(partial(load, source))


def _sizes(values: Iterable[Any]) -> Sizes:
    return {
        value.name: [size if isinstance(size, int) else None for size in value.shape]
        for value in values
        if value.shape is not None
    }


def _agree(ours: Sizes, theirs: Sizes) -> bool:
    """Whether the ranks and constant sizes that both tools state are the same."""
    pairs = [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()]
    return bool(pairs) and all(
        len(a) == len(b) and all(m == n or None in (m, n) for m, n in zip(a, b, strict=True))
        for a, b in pairs
    )
