"""The commands that find where numbers go wrong, and cut that part out."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

import irfront
from irfront import saving
from irfront.cli import options
from irfront.cli.arrays import read_feeds
from irfront.cli.options import Dims, Feeds, Json, Model, Opset, Seed, Shapes
from irfront.cli.terminal import working
from irfront.display.wording import plural
from irfront.errors import printable


def trace(
    model: Model,
    feed: Feeds = None,
    shape: Shapes = None,
    dim: Dims = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Show the range of each value, and where NaN begins."""
    graph = options.load(model, shape, dim)
    with working("Tracing"):
        found = irfront.trace(graph, read_feeds(feed, graph) if feed else None, seed=seed)
    if as_json:
        node = found.first_nonfinite
        overflows = found.float16_overflows
        _print_json(found.rows, first_nonfinite=node and node.name, float16_overflows=overflows)
    else:
        print(found)


def compare(
    first: Model,
    second: Model,
    feed: Feeds = None,
    shape: Shapes = None,
    dim: Dims = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Show which nodes of the second model add the most error."""
    a, b = options.load(first, shape, dim), options.load(second, None, None)
    with working("Comparing"):
        found = irfront.compare(a, b, read_feeds(feed, a) if feed else None, seed=seed)
    if as_json:
        _print_json(found.rows, worst=found.worst, skipped=found.skipped)
    else:
        print(found)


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
    if saving.is_mlir(output):
        raise typer.BadParameter("extract writes ONNX; lower writes .mlir", param_hint="--output")
    options.check_outputs([output], [model])
    graph = options.load(model, shape, dim, strict=False)
    inputs, outputs = (
        options.value_names(graph, names) if names else None for names in (start, end)
    )
    part = irfront.extract(graph, inputs, outputs)
    irfront.save(part, output, opset=opset)
    print(printable(f"Wrote {output}: {plural(len(part.nodes), 'node')}"))


def _print_json(rows: list[dict[str, Any]], **facts: Any) -> None:
    """JSON has no NaN or infinity, so those are written as the strings that `float` reads."""

    def plain(item: Any) -> Any:
        return str(item) if isinstance(item, float) and not math.isfinite(item) else item

    values = [{key: plain(item) for key, item in row.items()} for row in rows]
    print(json.dumps({**facts, "values": values}, indent=2))
