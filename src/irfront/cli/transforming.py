"""The commands that run models."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import irfront
from irfront.cli import options
from irfront.cli.arrays import read_feeds, write_results
from irfront.cli.options import Atol, Dims, Feeds, Freeze, Keep, Model, Rtol, Seed, Shapes
from irfront.cli.terminal import ANSWER_IS_NO, complain, working
from irfront.errors import printable
from irfront.interpreter.bindings import describe
from irfront.ir.graph import Graph
from irfront.ir.printer import format_attributes, format_name
from irfront.onnx.exporter.exporter import as_exported
from irfront.ops.nn.pooling import GlobalPool
from irfront.symbolic.dims import symbols_of


def run(
    model: Model,
    feed: Feeds = None,
    value: Annotated[list[str] | None, typer.Option(help="Give this value instead.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz file.")] = None,
    shape: Shapes = None,
    dim: Dims = None,
    seed: Seed = 0,
) -> None:
    """Run a model with the NumPy interpreter."""
    graph = options.load(model, shape, dim)
    with working("Running"):
        feeds = read_feeds(feed, graph) if feed else irfront.sample_feeds(graph, seed=seed)
        names = value or [each.name for each in graph.outputs]
        results = dict(zip(names, irfront.run(graph, feeds, names, seed=seed), strict=True))
    for name, array in () if feed else feeds.items():
        print(f"generated {format_name(name)}: {describe(array)}")
    for name, result in results.items():
        print(f"{format_name(name)}: {describe(result)} = {_preview(result)}")
    if output:
        write_results(output, results)
        print(printable(f"Wrote {output}"))


def lower(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to write.")],
    shape: Shapes = None,
    dim: Dims = None,
    freeze: Freeze = False,
    keep: Keep = None,
    simplify: Annotated[bool, typer.Option("--simplify", help="Simplify first.")] = False,
    fuse: Annotated[bool, typer.Option("--fuse", help="Fuse before lowering.")] = False,
    opset: Annotated[int | None, typer.Option(help="The opset to write.")] = None,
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

    Without --keep, only the global pools are rewritten.
    """
    original = graph = options.load(model, shape, dim, strict=not opaque, freeze=freeze)
    kept = None if keep is None else options.kept_operators(keep)
    with working("Rewriting"):
        graph = irfront.simplify(graph) if simplify else graph
        graph = irfront.fuse(graph) if fuse else graph
        lowered = irfront.lower(graph, kept)
        written = as_exported(lowered, opset)
    print("\n".join(_account(original, graph, written)))
    if kept is not None and (extra := _counts(written).keys() - kept):
        complain("warning", f"to be valid ONNX, the file also needs {', '.join(sorted(extra))}")
    if verify and not _agree(original, written, feed, rtol, atol, seed):
        complain("error", f"the result is wrong, so {output} was not written")
        raise typer.Exit(ANSWER_IS_NO)
    with working("Saving"):
        irfront.save(lowered, output, opset)
    print(printable(f"Wrote {output}{'' if verify else ', unverified'}"))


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
    raise typer.Exit(0 if _agree(before, after, feed, rtol, atol, seed) else ANSWER_IS_NO)


def _agree(
    before: Graph,
    after: Graph,
    files: list[str] | None,
    rtol: float | None,
    atol: float | None,
    seed: int,
) -> bool:
    feeds = read_feeds(files, before) if files else None
    with working("Verifying"):
        report = irfront.verify(before, after, feeds, rtol=rtol, atol=atol, seed=seed)
    print(report)
    return bool(report)


def _account(original: Graph, prepared: Graph, result: Graph) -> Iterator[str]:
    """What became of each global pool, then how the count of each operator changed."""
    for pool in prepared.find(GlobalPool):
        made = [node for node in result.walk() if node.name == pool.name and node.op != pool.op]
        for node in made:
            kernel = format_attributes(node.op).get("kernel_shape")
            yield f"{pool.label} -> {node.op.op_type}{f'(kernel_shape={kernel})' if kernel else ''}"
            yield from _advice(pool.inputs[0], prepared)
    before, after = _counts(original), _counts(result)
    changed = [name for name in sorted(before | after) if before[name] != after[name]]
    yield f"{before.total():,} nodes -> {after.total():,}" if changed else "Nothing to rewrite"
    width = max(map(len, changed), default=0)
    yield from (
        printable(f"  {name:{width}} {before[name]:5} -> {after[name]}") for name in changed
    )


def _advice(image: irfront.Value, graph: Graph) -> Iterator[str]:
    if image.shape is None:
        yield "  its rank is unknown; to get a window pool, give the input's shape with --shape"
    elif symbols := frozenset[str]().union(*map(symbols_of, image.shape[2:])):
        if symbols <= set(graph.symbols):
            pins = " ".join(f"--dim {shlex.quote(s)}=N" for s in graph.symbols if s in symbols)
            yield printable(
                f"  its spatial sizes are symbolic; to get a window pool, pin them: {pins}"
            )
        else:
            yield "  its spatial sizes depend on data, so no window fits them"


def _counts(graph: Graph) -> Counter[str]:
    return Counter(node.op.op_type for node in graph.walk())


def _preview(result: Any) -> str:
    if not isinstance(result, np.ndarray):
        return printable(repr(result)[:200])
    return np.array2string(result.ravel(), 10**6, threshold=8, separator=", ", precision=5)
