"""The commands that need not run a model, and so accept unknown operators."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import irfront
from irfront import ir, saving
from irfront.cli import options
from irfront.cli.arrays import read_feeds
from irfront.cli.options import Dims, Feeds, Freeze, Json, Keep, Model, Opset, Seed, Shapes
from irfront.cli.terminal import ANSWER_IS_NO, working
from irfront.display.summary import Summary
from irfront.display.wording import plural
from irfront.errors import printable
from irfront.passes.lowering.keep import KeptOps


def info(
    model: Model,
    shape: Shapes = None,
    dim: Dims = None,
    freeze: Freeze = False,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """Summarize a model. With --keep, list the operators that a backend lacks."""
    graph = options.load(model, shape, dim, strict=False, freeze=freeze)
    with working("Counting"):
        summary = Summary(graph)
        lacking = None if keep is None else _lacking(graph, options.kept_operators(keep))
    if as_json:
        extra = {} if lacking is None else {"lacking": lacking}
        print(json.dumps(summary.as_json() | extra, indent=2))
        return
    print(summary)
    if lacking is not None:
        print("\nThe backend lacks:" if lacking else "\nThe backend has every operator.")
        for name, entry in lacking.items():
            outlook = (
                f"cannot be lowered: {entry['reason']}" if entry["reason"] else "can be lowered"
            )
            print(printable(f"  {name} ({entry['nodes']}) {outlook}"))


def show(model: Model, shape: Shapes = None, dim: Dims = None, freeze: Freeze = False) -> None:
    """List every node with its types."""
    print(options.load(model, shape, dim, strict=False, freeze=freeze))


def draw(
    model: Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="An .svg, .png or .dot file.")
    ],
    scope: Annotated[
        str | None, typer.Option(metavar="BOX", help="Open this scope or folded box.")
    ] = None,
    around: Annotated[
        str | None, typer.Option(metavar="NAME", help="Draw only what is near this node.")
    ] = None,
    radius: Annotated[int, typer.Option(metavar="N", min=0, help="How far --around reaches.")] = 2,
    highlight: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Mark this node.")
    ] = None,
    max_boxes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most boxes; by default 30.")
    ] = None,
    shape: Shapes = None,
    dim: Dims = None,
) -> None:
    """Draw a model."""
    if output.suffix.lower() not in (".svg", ".png", ".dot"):
        raise typer.BadParameter("it must end in .svg, .png or .dot", param_hint="--output")
    if scope is not None and around is not None:
        raise typer.BadParameter("it does not go together with --scope", param_hint="--around")
    options.check_outputs([output], [model])
    graph = options.load(model, shape, dim, strict=False)
    with working("Drawing"):
        drawing = irfront.draw(
            graph,
            scope=scope,
            around=around,
            radius=radius,
            highlight=highlight or (),
            max_boxes=max_boxes,
        )
        drawing.save(output)
    print(printable(f"Wrote {output}"))


def explore(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="An .html file.")],
    keep: Keep = None,
    diff: Annotated[
        Path | None, typer.Option(metavar="OLD", help="Colour what changed since this model.")
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Run it, and colour by range.")] = False,
    compare: Annotated[
        Path | None, typer.Option(metavar="OLD", help="Colour by the error against this model.")
    ] = None,
    feed: Feeds = None,
    shape: Shapes = None,
    dim: Dims = None,
    freeze: Freeze = False,
    seed: Seed = 0,
) -> None:
    """Write a page on which to click through a model. With --keep, colour what a backend lacks."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("it must end in .html", param_hint="--output")
    if feed and not (trace or compare):
        raise typer.BadParameter("it needs --trace or --compare", param_hint="--feed")
    options.check_outputs([output], [model, diff, compare], feed)
    graph = options.load(model, shape, dim, strict=False, freeze=freeze)
    old = diff and options.load(diff, shape, dim, strict=False, freeze=freeze)
    reference = compare and options.load(compare, shape, dim, freeze=freeze)
    feeds = read_feeds(feed, graph) if feed else None
    with working("Building the page"):
        page = irfront.explore(
            graph,
            keep=None if keep is None else options.kept_operators(keep),
            diff=irfront.diff(old, graph) if old else None,
            trace=irfront.trace(graph, feeds, seed=seed) if trace else None,
            compare=irfront.compare(reference, graph, feeds, seed=seed) if reference else None,
        )
        page.save(output)
    print(printable(f"Wrote {output}"))


def diff(
    first: Model, second: Model, shape: Shapes = None, dim: Dims = None, as_json: Json = False
) -> None:
    """Show what changed between two models, names aside. Exits with 1 if anything did."""
    graphs = [options.load(path, shape, dim, strict=False) for path in (first, second)]
    with working("Comparing"):
        changes = irfront.diff(*graphs)
    if as_json:
        entries = {
            "removed": [_named(node) for node in changes.removed],
            "added": [_named(node) for node in changes.added],
            "changed": [_changed(change) for change in changes.changed],
            "interface": changes.interface,
        }
        print(json.dumps(entries, indent=2))
    else:
        print(changes)
    raise typer.Exit(ANSWER_IS_NO if changes else 0)


def extract(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The new model.")],
    start: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="NAME", help="A value that becomes an input, or a glob."),
    ] = None,
    end: Annotated[
        list[str] | None,
        typer.Option("--to", metavar="NAME", help="A value that becomes an output, or a glob."),
    ] = None,
    shape: Shapes = None,
    dim: Dims = None,
    opset: Opset = None,
) -> None:
    """Save the part of a model between some values. Either end defaults to the model's own."""
    if saving.mlir_dialect(output):
        raise typer.BadParameter("extract writes ONNX; lower writes .mlir", param_hint="--output")
    options.check_outputs([output], [model])
    graph = options.load(model, shape, dim, strict=False)
    inputs, outputs = (
        options.value_names(graph, names) if names else None for names in (start, end)
    )
    part = irfront.extract(graph, inputs, outputs)
    irfront.save(part, output, opset=opset)
    print(printable(f"Wrote {output}: {plural(len(part.nodes), 'node')}"))


def _lacking(graph: irfront.Graph, keep: irfront.Keep) -> dict[str, dict[str, Any]]:
    """For each operator that is not kept: how many nodes it has, and why it cannot be lowered."""
    kept = KeptOps(keep, graph)
    counts = Counter(ir.short_name(node.op) for node in graph.walk() if node not in kept)
    try:
        irfront.lower(graph, keep)
        reasons = {}
    except irfront.LoweringError as error:
        reasons = {ir.short_name(node.op): reason for node, reason in error.remaining.items()}
    return {name: {"nodes": n, "reason": reasons.get(name)} for name, n in counts.most_common()}


def _changed(change: irfront.Change) -> dict[str, Any]:
    # JSON has no infinity.
    error = "inf" if change.weight_error == math.inf else change.weight_error
    return _named(change.new) | {"details": change.details, "weight_error": error}


def _named(node: irfront.Node) -> dict[str, Any]:
    return {"name": node.name, "op_type": node.op.op_type}
