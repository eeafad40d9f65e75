"""The commands that run models: `run`, `trace`, `compare` and `verify`."""

import json
import math
import os
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import irfront
from irfront import files, ir
from irfront.cli import options
from irfront.cli.arrays import read_feeds, write_arrays
from irfront.cli.options import Atol, Dims, Feeds, Json, Model, Rtol, SaveFeeds, Seed, Shapes
from irfront.cli.terminal import ANSWER_IS_NO, working
from irfront.display.results import describe_source
from irfront.errors import printable
from irfront.interpreter.bindings import describe
from irfront.onnx.test_case import replaceable_files
from irfront.verification.backend.isolation import IsolatedBackend
from irfront.verification.report import Report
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
        print(f"generated {ir.format_name(name)}: {describe(feeds[name])}")
    for name, result in results.items():
        print(f"{ir.format_name(name)}: {describe(result)} = {_preview(result)}")
    if nonfinite := [name for name, result in results.items() if _is_nonfinite(result)]:
        with working("Tracing"):
            sources = irfront.trace(graph, feeds, seed=seed).nonfinite_sources
        for name in filter(sources.__contains__, nonfinite):
            source = describe_source(sources[name])
            print(f"{ir.format_name(name)} has NaN or infinity, which began {source}")
    if output:
        write_arrays(output, results)
        print(printable(f"Wrote {output}"))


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


def verify(
    first: Model,
    second: Annotated[Path | None, typer.Argument(help="Another one.", readable=False)] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="BACKEND", help="Or else onnxruntime, or module:function."),
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0.1, max=1e6, help="For each backend call."),
    ] = 120,
    reproducer: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For a small failing case.")
    ] = None,
    feed: Feeds = None,
    shape: Shapes = None,
    dim: Dims = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
    save_feeds: SaveFeeds = None,
    quantization_steps: Annotated[
        int, typer.Option(metavar="N", min=0, help="How far each quantized value may be off.")
    ] = 0,
) -> None:
    """Check that two models, or a model and a backend, agree.

    Exits with 1 if not.
    """
    if (second is None) == (against is None):
        raise typer.BadParameter("give either a second model or --against")
    if reproducer and save_feeds and _is_within(save_feeds, reproducer):
        raise files.refusal(save_feeds, "that path is the reproducer's; choose one outside it")
    outputs = [*(replaceable_files(reproducer) if reproducer else ()), *filter(None, [save_feeds])]
    options.check_outputs(outputs, [first, second], feed)
    before = options.load(first, shape, dim)
    feeds = read_feeds(feed, before) if feed else None
    settings: dict[str, Any] = {"rtol": rtol, "atol": atol, "seed": seed}
    settings["quantization_steps"] = quantization_steps
    if second is None:
        with options.as_usage_error("--against"):
            backend = IsolatedBackend(against or "", timeout)
        with closing(backend), working("Verifying"):
            files.check_outputs(outputs, backend.source_files)
            report = irfront.verify_backend(before, backend, feeds, **settings)
    else:
        after = options.load(second, None, None)
        with working("Verifying"):
            report = irfront.verify(before, after, feeds, **settings)
    show_report(report, save_feeds)
    if reproducer and report.reproducer:
        report.reproducer.save(reproducer, for_onnxruntime=against == "onnxruntime")
        print(printable(f"Wrote {reproducer}"))
    elif reproducer and report.feeds is not None and not save_feeds:
        print("There is no reproducer; --save-feeds keeps the feeds that show the mismatch")
    raise typer.Exit(0 if report else ANSWER_IS_NO)


def show_report(report: Report, save_feeds: Path | None) -> None:
    """Print a report, and save the feeds that show its mismatch."""
    print(report)
    if save_feeds and report.feeds is not None:
        write_arrays(save_feeds, {name: x for name, x in report.feeds.items() if x is not None})
        print(printable(f"Wrote {save_feeds}; to see the mismatch again, pass it to --feed"))


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _is_nonfinite(result: Any) -> bool:
    if isinstance(result, list):
        return any(map(_is_nonfinite, result))
    return is_inexact(result) and not np.isfinite(result).all()


def _preview(result: Any) -> str:
    if not isinstance(result, np.ndarray):
        return printable(repr(result)[:200])
    return np.array2string(result.ravel(), 10**6, threshold=8, separator=", ", precision=5)


def _print_json(rows: list[dict[str, Any]], **facts: Any) -> None:
    """JSON has no NaN or infinity, so those are written as the strings that `float` reads."""

    def plain(item: Any) -> Any:
        return str(item) if isinstance(item, float) and not math.isfinite(item) else item

    values = [{key: plain(item) for key, item in row.items()} for row in rows]
    print(json.dumps({**facts, "values": values}, indent=2))
