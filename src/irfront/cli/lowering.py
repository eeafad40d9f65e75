"""The `lower` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import irfront
from irfront import ir, saving
from irfront.cli import change_report, options
from irfront.cli.arrays import read_feeds
from irfront.cli.kept_export import export_within
from irfront.cli.options import Atol, Dims, Feeds, Freeze, Keep, Model, Opset, Rtol, Seed, Shapes
from irfront.cli.steps import Steps, feeds_for
from irfront.cli.terminal import working
from irfront.errors import NotApplicable, printable
from irfront.mlir.stablehlo.exporter import Module
from irfront.ops.nn.pooling import GlobalPool


def _repeated(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


Constants = Annotated[
    list[str] | None, _repeated("INPUT=VALUE", "Make an input constant: a number or an .npy file.")
]
Renames = Annotated[list[str] | None, _repeated("OLD=NEW", "Rename a value or a symbol.")]
Conversions = Annotated[
    list[str] | None, _repeated("OLD=NEW", "Convert an element type: float32=float16.")
]
KeepTypes = Annotated[list[str] | None, _repeated("OPS", "Operators that --convert leaves alone.")]
ConvertIo = Annotated[
    bool | None,
    typer.Option(
        help="Whether the inputs and outputs change too. By default they do for --convert, "
        "and not for --to-integer and --channels-last."
    ),
]
Ties = Annotated[
    str | None,
    typer.Option(
        metavar="MODE", help="Where --to-integer rounds ties: half_even (default) or half_up."
    ),
]
Measure = Annotated[
    bool | None,
    typer.Option(
        help="Run the model to find what --convert must leave wide; by default as --verify."
    ),
]
MaxKernel = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="The largest kernel of a pool or Conv.")
]
MaxStride = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="The largest stride; by default as --max-kernel."),
]
ToInteger = Annotated[
    bool, typer.Option("--to-integer", help="Take a quantized model to integer arithmetic.")
]
ChannelsLast = Annotated[
    bool, typer.Option("--channels-last", help="Put window operators on NHWC tensors.")
]


def lower(
    model: Model,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The model to write; .mlir gives StableHLO, and .tosa.mlir TOSA.",
        ),
    ],
    shape: Shapes = None,
    dim: Dims = None,
    freeze: Freeze = False,
    constant: Constants = None,
    rename: Renames = None,
    keep: Keep = None,
    max_kernel: MaxKernel = None,
    max_stride: MaxStride = None,
    simplify: Annotated[bool, typer.Option("--simplify", help="Simplify first.")] = False,
    fuse: Annotated[bool, typer.Option("--fuse", help="Fuse before lowering.")] = False,
    to_integer: ToInteger = False,
    rounding: Ties = None,
    convert: Conversions = None,
    keep_types: KeepTypes = None,
    convert_io: ConvertIo = None,
    measure: Measure = None,
    channels_last: ChannelsLast = False,
    opset: Opset = None,
    lift_weights: Annotated[
        bool, typer.Option("--lift-weights", help="For .mlir: weights as arguments, in an .npz.")
    ] = False,
    verify: options.Verify = True,
    opaque: options.Opaque = False,
    feed: Feeds = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
    save_feeds: options.SaveFeeds = None,
    skip: options.Skip = None,
    remarks: options.Remarks = False,
) -> None:
    """Lower, verify and save a model.

    Without --keep, only the global pools are rewritten, or for .mlir what its dialect lacks.
    """
    dialect = saving.mlir_dialect(output)
    is_mlir = dialect is not None
    if is_mlir and opset is not None:
        raise typer.BadParameter(f"{dialect} has no opsets", param_hint="--opset")
    if lift_weights and dialect != "StableHLO":
        raise typer.BadParameter(
            "it needs StableHLO as the output, an .mlir file", param_hint="--lift-weights"
        )
    if keep_types and not convert:
        raise typer.BadParameter("it needs --convert", param_hint="--keep-types")
    if rounding and not to_integer:
        raise typer.BadParameter("it needs --to-integer", param_hint="--rounding")
    if skip and not simplify:
        raise typer.BadParameter("it needs --simplify", param_hint="--skip")
    skipped = options.skipped_rules(skip)
    archive = output.with_suffix(".npz") if lift_weights else None
    names = dict(options.assignments(rename or (), "--rename"))
    types = dict(options.assignments(convert or (), "--convert"))
    with options.as_usage_error("--convert"):
        irfront.convert_types(irfront.Builder().finish([]), types)  # Fails early on a bad pair.
    kept = None if keep is None else options.kept_operators(keep)
    target = _target(kept, max_kernel, max_stride or max_kernel)

    # Only the model may be saved over itself, and `check_target` says when.
    options.check_outputs([output, archive, save_feeds], [], [*(feed or ()), *(constant or ())])
    options.check_outputs([archive, save_feeds], [model])
    original = options.load(model, shape, dim, strict=not opaque, freeze=freeze or is_mlir)
    saving.check_target(original, output)
    values, feeds = (_arrays(texts, original, names) for texts in (constant, feed))
    io = {} if convert_io is None else {"convert_io": convert_io}
    steps, wide = Steps(original), []
    with change_report.printing_remarks(remarks), working("Rewriting"):
        if names:
            steps.apply("--rename", irfront.rename, names)
        if values or dim or shape:
            steps.apply("", irfront.specialize, values=values)
        if simplify:
            steps.apply("", irfront.simplify, skip=skipped)
        if fuse:
            steps.apply("", irfront.fuse)
        if to_integer:
            steps.apply("--to-integer", irfront.to_integer, rounding=rounding or "half_even", **io)
        if types:
            how: dict[str, Any] = {"keep": options.kept_operators(keep_types or ())}
            if verify if measure is None else measure:
                how |= {"feeds": feeds_for(steps.graph, feeds), "rtol": rtol, "seed": seed}
            with irfront.remarks() as log:
                steps.apply("--convert", irfront.convert_types, types, **io, **how)
            wide = list(change_report.wide_nodes(log, steps.graph, types))
        prepared = steps.graph
        if target is not None or not is_mlir:
            steps.apply("", irfront.lower if kept is not None else _limit_windows, target)
        if channels_last:
            steps.apply("", irfront.channels_last, **io)
    with working("Exporting"):
        lowered = steps.graph
        written = (
            saving.MODULES[dialect](lowered)
            if dialect
            else export_within(lowered, opset, None if kept is None else target)
        )
        steps.apply("", lambda _: written.graph)

    pools = () if is_mlir else change_report.pool_changes(prepared, written.graph)
    print("\n".join([*pools, *wide, *change_report.count_changes(original, written.graph)]))
    if opset is None and not is_mlir:
        for line in change_report.opset_change(original, written.graph):
            print(line)
    if verify:
        steps.verify(output, feeds, save_feeds, rtol=rtol, atol=atol, seed=seed)
    with working("Saving"):
        if isinstance(written, Module):
            written.save(output, archive)
        else:
            written.save(output)
    if verify and is_mlir:
        print(f"Verified the graph that the {dialect} text was made from; the text was not run")
    files = f"{output} and {archive}" if archive else output
    print(printable(f"Wrote {files}{'' if verify else ', unverified'}"))


def _limit_windows(graph: ir.Graph, target: irfront.Keep | None) -> ir.Graph:
    """`lower`, for a user who gave no `--keep` and should not hear of one."""
    try:
        return irfront.lower(graph, target)
    except irfront.LoweringError as error:
        heading = f"{len(error.remaining)} node(s) cannot be brought within the window limits"
        lines = ir.format_reasons(error.remaining.items())
        raise irfront.Error("\n  ".join([heading, *lines])) from None


def _target(
    kept: list[ir.OpSelector] | None, kernel: int | None, stride: int | None
) -> irfront.Keep | None:
    """What `lower` is to keep: the listed operators or else all, with windows within the limits."""
    if kernel is None and stride is None:
        return kept

    def is_within_limits(node: ir.Node) -> bool:
        window = dict(node.op.attributes)
        if isinstance(node.op, GlobalPool):
            if kept is None:
                return False
            window["kernel_shape"] = node.inputs[0].dims[2:]
        for name, limit in (("kernel_shape", kernel), ("strides", stride)):
            if limit and not all(irfront.shapes.is_at_most(n, limit) for n in window.get(name, ())):
                raise NotApplicable(f"its {name} may be at most {limit}")
        return True

    return [(name, is_within_limits) for name in ([irfront.Op] if kept is None else kept)]


def _arrays(texts: list[str] | None, graph: ir.Graph, names: Mapping[str, str]) -> dict[str, Any]:
    """The arrays that an option gives for inputs of `graph`, under their new names."""
    return {names.get(name, name): x for name, x in read_feeds(texts or (), graph).items()}
