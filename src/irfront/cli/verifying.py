"""The `verify` command."""

from pathlib import Path
from typing import Annotated

import typer

import irfront
from irfront.cli import options
from irfront.cli.arrays import read_feeds, write_arrays
from irfront.cli.options import Atol, Dims, Feeds, Model, Rtol, Seed, Shapes
from irfront.cli.terminal import ANSWER_IS_NO, working
from irfront.errors import printable
from irfront.ir.graph import Graph

SaveFeeds = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="An .npz file for the feeds that show a mismatch."),
]


def verify(
    first: Model,
    second: Model,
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
    """Check that two models compute the same. Exits with 1 if they do not."""
    before = options.load(first, shape, dim)
    after = options.load(second, None, None)
    agreed = agree(
        before,
        after,
        feed,
        rtol,
        atol,
        seed,
        save_feeds=save_feeds,
        quantization_steps=quantization_steps,
    )
    raise typer.Exit(0 if agreed else ANSWER_IS_NO)


def agree(
    before: Graph,
    after: Graph,
    files: list[str] | None,
    rtol: float | None,
    atol: float | None,
    seed: int,
    *,
    save_feeds: Path | None = None,
    quantization_steps: int = 0,
) -> bool:
    """Verify, print the report, and say whether the graphs agree."""
    feeds = read_feeds(files, before) if files else None
    with working("Verifying"):
        report = irfront.verify(
            before,
            after,
            feeds,
            rtol=rtol,
            atol=atol,
            seed=seed,
            quantization_steps=quantization_steps,
        )
    print(report)
    if save_feeds and report.feeds is not None:
        write_arrays(save_feeds, {name: x for name, x in report.feeds.items() if x is not None})
        print(printable(f"Wrote {save_feeds}; to see the mismatch again, pass it to --feed"))
    return bool(report)
