"""The `lower` command."""

from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import irfront
from irfront import ir, saving
from irfront.cli import change_report, options
from irfront.cli.arrays import read_feeds
from irfront.cli.kept_export import export_within
from irfront.cli.options import Atol, Dims, Feeds, Freeze, Keep, Model, Opset, Rtol, Seed, Shapes
from irfront.cli.running import show_report
from irfront.cli.terminal import ANSWER_IS_NO, complain, working
from irfront.errors import NotApplicable, printable
from irfront.mlir.stablehlo.exporter import Module
from irfront.onnx.exporter.legalize import OPSETS
from irfront.ops.nn.pooling import GlobalPool
from irfront.verification.tolerance import is_conversion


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
            "--output", "-o", metavar="FILE", help="The model to write; .mlir gives StableHLO."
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
    convert: Conversions = None,
    keep_types: KeepTypes = None,
    channels_last: ChannelsLast = False,
    opset: Opset = None,
    lift_weights: Annotated[
        bool, typer.Option("--lift-weights", help="For .mlir: weights as arguments, in an .npz.")
    ] = False,
    verify: Annotated[bool, typer.Option(help="Write only a verified result.")] = True,
    opaque: Annotated[
        bool, typer.Option("--opaque", help="Pass unknown operators on; they cannot be verified.")
    ] = False,
    feed: Feeds = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
    save_feeds: options.SaveFeeds = None,
) -> None:
    """Lower, verify and save a model.

    Without --keep, only the global pools are rewritten, or for .mlir what StableHLO lacks.
    """
    is_mlir = saving.is_mlir(output)
    if is_mlir and opset is not None:
        raise typer.BadParameter("StableHLO has no opsets", param_hint="--opset")
    if lift_weights and not is_mlir:
        raise typer.BadParameter(
            "it needs an output that ends in .mlir", param_hint="--lift-weights"
        )
    if keep_types and not convert:
        raise typer.BadParameter("it needs --convert", param_hint="--keep-types")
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
    steps = _Steps(original)
    with working("Rewriting"):
        if names:
            steps.apply("--rename", irfront.rename, names)
        if values or dim or shape:
            steps.apply("", irfront.specialize, values=values)
        if simplify:
            steps.apply("", irfront.simplify)
        if fuse:
            steps.apply("", irfront.fuse)
        if to_integer:
            steps.apply("--to-integer", irfront.to_integer)
        if types:
            unconverted = options.kept_operators(keep_types or ())
            steps.apply("--convert", irfront.convert_types, types, keep=unconverted)
        prepared = steps.graph
        if target is not None or not is_mlir:
            steps.apply("", irfront.lower, target)
        if channels_last:
            steps.apply("", irfront.channels_last)
        lowered = steps.graph
        written = (
            Module(lowered)
            if is_mlir
            else export_within(lowered, opset, None if kept is None else target)
        )
        steps.apply("", lambda _: written.graph)

    pools = () if is_mlir else change_report.pool_changes(prepared, written.graph)
    print("\n".join([*pools, *change_report.count_changes(original, written.graph)]))
    if opset is None and not is_mlir:
        for line in change_report.opset_change(
            original.metadata.opsets.get("", OPSETS[0]), written.graph
        ):
            print(line)
    if verify and not steps.verify(feeds, save_feeds, rtol=rtol, atol=atol, seed=seed):
        complain("error", f"the result is wrong, so {output} was not written")
        raise typer.Exit(ANSWER_IS_NO)
    with working("Saving"):
        if isinstance(written, Module):
            written.save(output, archive)
        else:
            written.save(output)
    if verify and is_mlir:
        print("Verified the graph that the StableHLO text was made from; the text was not run")
    files = f"{output} and {archive}" if archive else output
    print(printable(f"Wrote {files}{'' if verify else ', unverified'}"))


class _Step(NamedTuple):
    option: str
    """The option whose pass has to be verified on its own; empty for one that may share a check."""
    before: ir.Graph
    after: ir.Graph


class _Steps:
    """The graph as it goes through the passes."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._taken: list[_Step] = []

    def apply(
        self, option: str, function: Callable[..., ir.Graph], *args: Any, **kwargs: Any
    ) -> None:
        before, self.graph = self.graph, function(self.graph, *args, **kwargs)
        self._taken.append(_Step(option, before, self.graph))

    def verify(self, feeds: Mapping[str, Any], save_feeds: Path | None, **settings: Any) -> bool:
        """Verify the steps that changed more than names, print the reports, and say if all pass.

        A pass that may round differently is checked alone, so the others keep the usual tolerance.
        """
        groups = [list(group) for _, group in groupby(self._taken, lambda step: step.option)]
        checks = [_Step(group[0].option, group[0].before, group[-1].after) for group in groups]
        checks = [check for check in checks if irfront.diff(check.before, check.after)]
        for number, (option, before, after) in enumerate(checks, start=1):
            if len(checks) > 1:
                print(f"Check {number} of {len(checks)}{option and f', for {option}'}:")
            with working("Verifying"):
                report = irfront.verify(
                    before,
                    after,
                    _feeds_for(before, feeds) or None,
                    quantization_steps=int(option == "--to-integer"),
                    **settings,
                )
            show_report(report, save_feeds)
            if not report:
                return False
        return True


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


def _feeds_for(graph: ir.Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """The user's feeds for a graph in which earlier steps may have fixed or converted inputs."""
    types = {value.name: value.type for value in graph.inputs}
    adapted = {}
    for name, feed in feeds.items():
        type_ = types.get(name)
        if isinstance(type_, ir.TensorType) and is_conversion(feed.dtype, type_.dtype):
            with np.errstate(over="ignore"):
                adapted[name] = feed.astype(type_.dtype)
        elif name not in graph.metadata.fixed_inputs:
            adapted[name] = feed
    return adapted
