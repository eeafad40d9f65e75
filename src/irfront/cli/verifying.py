"""The `verify` command."""

import os
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

import irfront
from irfront import files
from irfront.cli import options
from irfront.cli.arrays import read_feeds, write_arrays
from irfront.cli.options import Atol, Dims, Feeds, Model, Rtol, SaveFeeds, Seed, Shapes
from irfront.cli.terminal import ANSWER_IS_NO, working
from irfront.errors import printable
from irfront.onnx.test_case import replaceable_files
from irfront.verification.backend.isolation import IsolatedBackend
from irfront.verification.report import Report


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
        Path | None, typer.Option(metavar="FOLDER", help="For the backend's smallest failing case.")
    ] = None,
    feed: Feeds = None,
    shape: Shapes = None,
    dim: Dims = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
    save_feeds: SaveFeeds = None,
    quantization_steps: Annotated[
        int, typer.Option(metavar="N", min=0, help="How far each quantised value may be off.")
    ] = 0,
) -> None:
    """Check that two models, or a model and a backend, agree.

    Exits with 1 if not.
    """
    if (second is None) == (against is None):
        raise typer.BadParameter("give either a second model or --against")
    if (reproducer and second) or (quantization_steps and against):
        raise typer.BadParameter("--reproducer is for a backend, --quantization-steps for a model")
    if reproducer and save_feeds and _is_within(save_feeds, reproducer):
        raise files.refusal(save_feeds, "that path is the reproducer's; choose one outside it")
    outputs = [*(replaceable_files(reproducer) if reproducer else ()), *filter(None, [save_feeds])]
    options.check_outputs(outputs, [first, second], feed)
    before = options.load(first, shape, dim)
    feeds = read_feeds(feed, before) if feed else None
    settings: dict[str, Any] = {"rtol": rtol, "atol": atol, "seed": seed}
    if second is None:
        with options.as_usage_error("--against"):
            backend = IsolatedBackend(against or "", timeout)
        with closing(backend), working("Verifying"):
            files.check_outputs(outputs, backend.source_files)
            report = irfront.verify_backend(before, backend, feeds, **settings)
    else:
        after = options.load(second, None, None)
        with working("Verifying"):
            report = irfront.verify(
                before, after, feeds, quantization_steps=quantization_steps, **settings
            )
    show_report(report, save_feeds)
    if reproducer and report.reproducer:
        report.reproducer.save(reproducer)
        print(printable(f"Wrote {reproducer}"))
    raise typer.Exit(0 if report else ANSWER_IS_NO)


def show_report(report: Report, save_feeds: Path | None) -> None:
    """Print a report, and save the feeds that show its mismatch."""
    print(report)
    if save_feeds and report.feeds is not None:
        write_arrays(save_feeds, {name: x for name, x in report.feeds.items() if x is not None})
        print(printable(f"Wrote {save_feeds}; to see the mismatch again, pass it to --feed"))


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
