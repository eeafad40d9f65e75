"""The `simplify` command."""

from pathlib import Path
from typing import Annotated

import typer

import irfront
from irfront import saving
from irfront.cli import change_report, options
from irfront.cli.arrays import read_feeds
from irfront.cli.options import Atol, Dims, Feeds, Freeze, Model, Opset, Rtol, Seed, Shapes
from irfront.cli.steps import Steps
from irfront.cli.terminal import working
from irfront.errors import printable
from irfront.onnx.exporter.exporter import Export


def simplify(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The new model.")],
    shape: Shapes = None,
    dim: Dims = None,
    freeze: Freeze = False,
    skip: options.Skip = None,
    remarks: options.Remarks = False,
    opset: Opset = None,
    verify: options.Verify = True,
    opaque: options.Opaque = False,
    feed: Feeds = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
) -> None:
    """Simplify, verify and save a model. It lowers nothing."""
    if saving.mlir_dialect(output):
        raise typer.BadParameter("simplify writes ONNX; lower writes .mlir", param_hint="--output")
    skipped = options.skipped_rules(skip)
    # The model may be saved over itself, and `check_target` says when.
    options.check_outputs([output], [], feed)
    original = options.load(model, shape, dim, strict=not opaque, freeze=freeze)
    saving.check_target(original, output)
    feeds, steps = read_feeds(feed or (), original), Steps(original)
    with change_report.printing_remarks(remarks), working("Simplifying"):
        steps.apply("", irfront.simplify, skip=skipped)
    with working("Exporting"):
        written = Export(steps.graph, opset)
        steps.apply("", lambda _: written.graph)

    lines = list(change_report.count_changes(original, written.graph))
    if opset is None:
        lines += change_report.opset_change(original, written.graph)
    print("\n".join(lines))
    if verify:
        steps.verify(output, feeds, None, rtol=rtol, atol=atol, seed=seed)
    with working("Saving"):
        written.save(output)
    print(printable(f"Wrote {output}{'' if verify else ', unverified'}"))
