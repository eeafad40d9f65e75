"""The `run` command."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import irfront
from irfront.cli import options
from irfront.cli.arrays import read_feeds, write_arrays
from irfront.cli.options import Dims, Feeds, Model, Seed, Shapes
from irfront.cli.terminal import working
from irfront.display.results import describe_source
from irfront.errors import printable
from irfront.interpreter.bindings import describe
from irfront.ir.printer import format_name
from irfront.verification.tolerance import is_inexact
from irfront.verification.trials import completed_feeds


def run(
    model: Model,
    feed: Feeds = None,
    value: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Give this value, or those that fit a glob, instead."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="An .npz file.")
    ] = None,
    shape: Shapes = None,
    dim: Dims = None,
    seed: Seed = 0,
) -> None:
    """Run a model with the NumPy interpreter."""
    options.check_outputs([output], [model], feed)
    graph = options.load(model, shape, dim)
    with working("Running"):
        given = read_feeds(feed or (), graph)
        feeds = completed_feeds(graph, given, seed=seed)
        names = options.value_names(graph, value) if value else [v.name for v in graph.outputs]
        results = dict(zip(names, irfront.run(graph, feeds, names, seed=seed), strict=True))
    for name in (name for name in feeds if name not in given):
        print(f"generated {format_name(name)}: {describe(feeds[name])}")
    for name, result in results.items():
        print(f"{format_name(name)}: {describe(result)} = {_preview(result)}")
    if nonfinite := [name for name, result in results.items() if _is_nonfinite(result)]:
        with working("Tracing"):
            sources = irfront.trace(graph, feeds, seed=seed).nonfinite_sources
        for name in filter(sources.__contains__, nonfinite):
            source = describe_source(sources[name])
            print(f"{format_name(name)} has NaN or infinity, which began {source}")
    if output:
        write_arrays(output, results)
        print(printable(f"Wrote {output}"))


def _is_nonfinite(result: Any) -> bool:
    if isinstance(result, list):
        return any(map(_is_nonfinite, result))
    return is_inexact(result) and not np.isfinite(result).all()


def _preview(result: Any) -> str:
    if not isinstance(result, np.ndarray):
        return printable(repr(result)[:200])
    return np.array2string(result.ravel(), 10**6, threshold=8, separator=", ", precision=5)
