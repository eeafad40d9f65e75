"""The `partition` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

import irfront
from irfront import ir
from irfront.cli import options
from irfront.cli.arrays import read_feeds, split_feed
from irfront.cli.kept_export import export_within
from irfront.cli.options import Atol, Dims, Feeds, Freeze, Model, Opset, Rtol, Seed, Shapes
from irfront.cli.steps import Steps
from irfront.cli.terminal import working
from irfront.display.wording import plural
from irfront.errors import printable
from irfront.onnx.exporter.exporter import Export
from irfront.onnx.exporter.partition_folder import MANIFEST, PartitionFolder


def partition(
    model: Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new or empty folder.")
    ],
    keep: Annotated[
        list[str],
        typer.Option(metavar="OPS", help="The backend's operators: Conv,Add,... or core."),
    ],
    must_hold: Annotated[
        list[str] | None,
        typer.Option(metavar="OPS", help="A part without one of these goes to the fallback."),
    ] = None,
    lower: Annotated[
        bool, typer.Option("--lower", help="First lower what can be lowered to --keep.")
    ] = False,
    shape: Shapes = None,
    dim: Dims = None,
    freeze: Freeze = False,
    opset: Opset = None,
    verify: options.Verify = True,
    opaque: options.Opaque = False,
    feed: Feeds = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
) -> None:
    """Cut a model into parts for a backend and for a fallback, and save them with a manifest."""
    kept = options.kept_operators(keep)
    work = None if must_hold is None else options.kept_operators(must_hold)
    graph = options.load(model, shape, dim, strict=not opaque, freeze=freeze)
    folder = PartitionFolder(output, graph, [split_feed(text)[1] for text in feed or ()])
    feeds, steps = read_feeds(feed or (), graph), Steps(graph)
    with working("Partitioning"):
        if lower:
            steps.apply("", _partly_lowered, kept)
        parts = irfront.partition(steps.graph, kept, must_hold=work)
        exports = [
            export_within(part, opset, _used_in(part, kept) if is_supported else None)
            for part, is_supported in zip(parts, parts.supported, strict=True)
        ]
        steps.apply("", _joined, exports)
    print(parts)
    if verify:
        steps.verify(output, feeds, None, rtol=rtol, atol=atol, seed=seed)
    with working("Saving"):
        folder.write(parts, exports)
    written = f"{plural(len(parts), 'part')} and {MANIFEST} to {output}"
    print(printable(f"Wrote {written}{'' if verify else ', unverified'}"))


def _partly_lowered(graph: ir.Graph, keep: irfront.Keep) -> ir.Graph:
    try:
        return irfront.lower(graph, keep)
    except irfront.LoweringError as error:
        return error.graph


def _used_in(part: ir.Graph, kept: list[ir.OpSelector]) -> list[ir.OpSelector]:
    """`kept` without the unknown operators that `part` lacks, which would count as typos."""
    return [
        name
        for name in kept
        if not isinstance(name, str)
        or ir.classes_named(name)
        or any(ir.is_selected(node.op, name) for node in part.walk())
    ]


def _joined(graph: ir.Graph, exports: Iterable[Export]) -> ir.Graph:
    """The parts of `graph`, as they will be written, in one graph."""
    b = ir.Builder(graph.name)
    values = {
        value.name: b.input(value.name, value.type, default=graph.defaults.get(value.name))
        for value in graph.inputs
    }
    for part in (export.graph for export in exports):
        results = b.inline(part, *(values[value.name] for value in part.inputs))
        values.update(zip((value.name for value in part.outputs), results, strict=True))
    return b.finish([values[value.name] for value in graph.outputs], metadata=graph.metadata)
