"""The `verify` command."""

import typer

import irfront
from irfront.cli import options
from irfront.cli.arrays import read_feeds
from irfront.cli.options import Atol, Dims, Feeds, Model, Rtol, Seed, Shapes
from irfront.cli.terminal import ANSWER_IS_NO, working
from irfront.ir.graph import Graph


def verify(
    first: Model,
    second: Model,
    feed: Feeds = None,
    shape: Shapes = None,
    dim: Dims = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
) -> None:
    """Check that two models compute the same. Exits with 1 if they do not."""
    before = options.load(first, shape, dim)
    after = options.load(second, None, None)
    raise typer.Exit(0 if agree(before, after, feed, rtol, atol, seed) else ANSWER_IS_NO)


def agree(
    before: Graph,
    after: Graph,
    files: list[str] | None,
    rtol: float | None,
    atol: float | None,
    seed: int,
) -> bool:
    """Verify, print the report, and say whether the graphs agree."""
    feeds = read_feeds(files, before) if files else None
    with working("Verifying"):
        report = irfront.verify(before, after, feeds, rtol=rtol, atol=atol, seed=seed)
    print(report)
    return bool(report)
