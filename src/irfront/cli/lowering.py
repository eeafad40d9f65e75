"""The `lower` command."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import irfront
from irfront.cli import options
from irfront.cli.options import Atol, Dims, Feeds, Freeze, Keep, Model, Opset, Rtol, Seed, Shapes
from irfront.cli.terminal import ANSWER_IS_NO, complain, working
from irfront.cli.verifying import agree
from irfront.display.wording import plural
from irfront.errors import printable
from irfront.ir.graph import Graph
from irfront.ir.printer import format_attributes, format_reasons
from irfront.onnx.exporter.exporter import as_exported
from irfront.onnx.exporter.legalize.functions import FunctionCall
from irfront.onnx.exporter.legalize.legalize import OPSETS, opsets_needed
from irfront.ops.nn.pooling import GlobalPool
from irfront.stablehlo.exporter import Module
from irfront.symbolic.dims import symbols_of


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
    keep: Keep = None,
    simplify: Annotated[bool, typer.Option("--simplify", help="Simplify first.")] = False,
    fuse: Annotated[bool, typer.Option("--fuse", help="Fuse before lowering.")] = False,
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
) -> None:
    """Lower, verify and save a model.

    Without --keep, only the global pools are rewritten, or for .mlir what StableHLO lacks.
    """
    is_mlir = output.suffix.lower() == ".mlir"
    if is_mlir and opset is not None:
        raise typer.BadParameter("StableHLO has no opsets", param_hint="--opset")
    if lift_weights and not is_mlir:
        raise typer.BadParameter(
            "it needs an output that ends in .mlir", param_hint="--lift-weights"
        )
    archive = output.with_suffix(".npz") if lift_weights else None
    freeze = freeze or is_mlir
    original = graph = options.load(model, shape, dim, strict=not opaque, freeze=freeze)
    kept = None if keep is None else options.kept_operators(keep)
    with working("Rewriting"):
        graph = irfront.simplify(graph) if simplify else graph
        graph = irfront.fuse(graph) if fuse else graph
        lowered = graph if is_mlir and kept is None else irfront.lower(graph, kept)
        module = Module(lowered) if is_mlir else None
        written = module.graph if module else as_exported(lowered, opset)
    pools = () if is_mlir else _pool_changes(graph, written)
    print("\n".join([*pools, *_count_changes(original, written)]))
    if opset is None and not is_mlir:
        for line in _opset_change(original.metadata.opsets.get("", OPSETS[0]), written):
            print(line)
    if kept is not None and not is_mlir and (extra := _counts(written).keys() - kept):
        complain("warning", f"to be valid ONNX, the file also needs {', '.join(sorted(extra))}")
    if verify and not agree(original, written, feed, rtol, atol, seed):
        complain("error", f"the result is wrong, so {output} was not written")
        raise typer.Exit(ANSWER_IS_NO)
    with working("Saving"):
        if module:
            module.save(output, archive)
        else:
            irfront.save(lowered, output, opset)
    files = f"{output} and {archive}" if archive else output
    print(printable(f"Wrote {files}{'' if verify else ', unverified'}"))


def _pool_changes(prepared: Graph, result: Graph) -> Iterator[str]:
    """What became of each global pool."""
    advice: list[str] = []
    for pool in prepared.find(GlobalPool):
        made = [node for node in result.walk() if node.name == pool.name and node.op != pool.op]
        for node in made:
            kernel = format_attributes(node.op).get("kernel_shape")
            yield f"{pool.label} -> {node.op.op_type}{f'(kernel_shape={kernel})' if kernel else ''}"
            advice += _advice(pool.inputs[0], prepared)
    yield from (f"  {plural(n, 'pool')}: {hint}" for hint, n in Counter(advice).items())


def _count_changes(original: Graph, result: Graph) -> Iterator[str]:
    """How the count of each operator changed."""
    before, after = _counts(original), _counts(result)
    changed = [name for name in sorted(before | after) if before[name] != after[name]]
    yield f"{before.total():,} nodes -> {after.total():,}" if changed else "Nothing to rewrite"
    width = max(map(len, changed), default=0)
    yield from (
        printable(f"  {name:{width}} {before[name]:5} -> {after[name]}") for name in changed
    )


def _opset_change(own: int, written: Graph) -> Iterator[str]:
    """Why the file has a later opset than the model's `own`, and how to avoid that."""
    new, lowest = written.metadata.opsets[""], max(own, OPSETS[0])
    if new <= own:
        return
    yield f"Raised the opset from {own} to {new}"
    if own < lowest:
        yield f"  {lowest} is the oldest opset that irfront writes"
    if needs := opsets_needed(written, lowest):
        reasons = format_reasons((node, f"needs opset {needed}") for node, needed in needs.items())
        yield from (f"  {reason}" for reason in reasons)
        yield f"  to stay at {lowest}, pass --opset {lowest}, which decomposes these nodes"


def _advice(image: irfront.Value, graph: Graph) -> Iterator[str]:
    if image.shape is None:
        yield "the rank is unknown; to get a window pool, give the input's shape with --shape"
    elif symbols := frozenset[str]().union(*map(symbols_of, image.shape[2:])):
        if symbols <= set(graph.symbols):
            pins = " ".join(f"--dim {shlex.quote(s)}=N" for s in graph.symbols if s in symbols)
            yield printable(
                f"the spatial sizes are symbolic; to get a window pool, pin them: {pins}"
            )
        else:
            yield "the spatial sizes depend on data, so no window fits them"


def _counts(graph: Graph) -> Counter[str]:
    """How often each operator occurs. The formula of a composite counts as the one node."""
    formulas = {node for call in graph.find(FunctionCall) for node in call.op.body.walk()}
    return Counter(node.op.op_type for node in graph.walk() if node not in formulas)
