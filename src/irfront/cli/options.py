"""The arguments that several commands share, and how their texts are read."""

import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

import irfront
from irfront import files, ir, symbolic
from irfront.cli.arrays import split_feed
from irfront.cli.terminal import complain, working
from irfront.display.aliases import Aliases
from irfront.display.wording import first
from irfront.errors import Error, UnknownNameError, printable, quote
from irfront.onnx.exporter.legalize import OPSETS
from irfront.onnx.files.overwriting import model_files
from irfront.ops.domains import ONNX
from irfront.passes.simplify.simplify import rule_names

Model = Annotated[Path, typer.Argument(help="An ONNX model.", readable=False)]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="[INPUT=]SIZES",
        help="Replace a shape: x=n,3,224,224 or 1x3x224x224. -1 leaves a size open.",
    ),
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="Pin a symbol: batch=1.")
]
Freeze = Annotated[
    bool, typer.Option("--freeze-defaults", help="Make inputs that have a default constant.")
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="OPS", help="The backend's operators: Conv,Add,... core or standard."),
]
Feeds = Annotated[
    list[str] | None,
    typer.Option("--feed", metavar="FILE", help="An .npz file, or INPUT=FILE.npy. Else generated."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="For generated feeds and random operators.")]
Opset = Annotated[
    int | None,
    typer.Option(metavar="N", min=OPSETS[0], max=ONNX.version, help="The opset to write."),
]
SaveFeeds = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="An .npz file for the feeds that show a mismatch."),
]
Verify = Annotated[bool, typer.Option("--verify/--no-verify", help="Write only a verified result.")]
Opaque = Annotated[
    bool, typer.Option("--opaque", help="Pass unknown operators on; they cannot be verified.")
]
Skip = Annotated[
    list[str] | None,
    typer.Option(metavar="RULES", help="Rules of simplify to leave out, as --remarks names them."),
]
Remarks = Annotated[
    bool, typer.Option("--remarks", help="Print which rules applied, and why others declined.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _tolerance(number: float | None) -> float | None:
    if number is not None and not 0 <= number < float("inf"):
        raise typer.BadParameter(f"a tolerance is a finite number of at least 0, not {number}")
    return number


Rtol = Annotated[
    float | None, typer.Option(metavar="X", callback=_tolerance, help="The relative tolerance.")
]
Atol = Annotated[
    float | None, typer.Option(metavar="X", callback=_tolerance, help="The absolute tolerance.")
]

_MAX_LISTED = 12
_OPEN = ("-1", "?", "None")
_LINEAR_SIZE = re.compile(r"(?:(\d{1,9})\*)?([^\W\d]\w*)(?:\*(\d{1,9}))?([-+]\d{1,9})?")
"""A size such as `8*n+1`, from which `n` can be worked out."""


def load(
    path: Path,
    shapes: list[str] | None,
    dims: list[str] | None,
    *,
    strict: bool = True,
    freeze: bool = False,
) -> ir.Graph:
    """Load the model at `path`, with the values of `--shape` and `--dim` applied."""
    pins = {name: _size(text, "--dim") for name, text in assignments(dims or (), "--dim")}
    with working(f"Loading {path}"):
        sizes = _shapes(path, shapes or ())
        try:
            graph = irfront.load(
                path, shapes=sizes, dims=pins, strict=strict, freeze_defaults=freeze
            )
        except UnknownNameError as error:
            lines = [str(error), *_describe_inputs(_as_declared(path))]
            if sizes and pins:
                lines.append("--dim can pin only the symbols that --shape leaves.")
            raise typer.BadParameter("\n".join(lines), param_hint="--dim or --shape") from None
        hint = _symbols_left_behind(path, graph, sizes)
    if hint:
        complain("warning", hint)
    return graph


def check_outputs(
    outputs: Iterable[Path | None],
    models: Iterable[Path | None],
    feeds: Iterable[str] | None = None,
) -> None:
    """Refuse outputs that would replace each other, a model or its data, a feed or a module."""

    def inputs() -> Iterator[files.StrPath]:
        yield from (path for model in models for path in model_files(model))
        yield from (split_feed(text)[1] for text in feeds or ())
        modules = list(sys.modules.values())
        yield from filter(None, (getattr(module, "__file__", None) for module in modules))

    files.check_outputs(filter(None, outputs), inputs())


def kept_operators(texts: Iterable[str]) -> list[ir.OpSelector]:
    """The operators in the values of `--keep`."""
    sets = {"core": irfront.CORE, "standard": irfront.STANDARD}
    return [each for name in _words(texts) for each in sets.get(name.lower(), [name])]


def skipped_rules(texts: Iterable[str] | None) -> list[str]:
    """The rules in the values of `--skip`."""
    with as_usage_error("--skip"):
        return rule_names(_words(texts or ()))


def _words(texts: Iterable[str]) -> list[str]:
    return [word for text in texts for word in text.replace(",", " ").split()]


def value_names(graph: ir.Graph, patterns: Iterable[str]) -> list[str]:
    """The names of the values that these names or glob patterns select, in execution order."""
    computed = [value.name for node in graph.nodes for value in node.outputs if value]
    ordered = dict.fromkeys([*(value.name for value in graph.inputs), *computed, *graph])
    names = []
    for pattern in patterns:
        matches = [] if pattern in graph else [n for n in ordered if fnmatchcase(n, pattern)]
        names += matches or [graph[pattern].name]
    return list(dict.fromkeys(names))


def assignments(texts: Iterable[str], option: str) -> Iterator[tuple[str, str]]:
    """The two sides of each `NAME=VALUE` given for `option`."""
    for text in texts:
        name, _, value = text.rpartition("=")
        if not (name and value):
            raise typer.BadParameter(f"expected NAME=VALUE, not {text!r}", param_hint=option)
        yield name, value


@contextmanager
def as_usage_error(option: str) -> Iterator[None]:
    """Report an `Error` in the block as a wrong value of `option`."""
    try:
        yield
    except Error as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def _shapes(path: Path, texts: Iterable[str]) -> dict[str, Sequence[symbolic.Size | str]]:
    """The shape that each `--shape` gives. An omitted name or a -1 is filled in from the model."""
    given = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        given[name] = [None if s in _OPEN else _size(s, "--shape") for s in _split(sizes)]
    if "" not in given and all(None not in sizes for sizes in given.values()):
        return {name: [s for s in sizes if s is not None] for name, sizes in given.items()}
    graph = _as_declared(path)
    if "" in given:
        given[_only_input(graph)] = given.pop("")
    declared, symbols = {value.name: value.type for value in graph.inputs}, ir.Names(graph.symbols)

    def open_size(name: str, axis: int) -> symbolic.Size | str:
        type_ = declared.get(name)
        shape = type_.shape if isinstance(type_, ir.TensorType) else None
        # The model's own symbol keeps the size tied to those of the other inputs.
        if shape and len(shape) == len(given[name]) and isinstance(shape[axis], symbolic.Dim):
            return shape[axis]
        return symbols.fresh(re.sub(r"\W+", "_", f"{name}_{axis}"))

    return {
        name: [open_size(name, axis) if size is None else size for axis, size in enumerate(sizes)]
        for name, sizes in given.items()
    }


def _symbols_left_behind(path: Path, graph: ir.Graph, reshaped: Collection[str]) -> str:
    """A hint if `--shape` took symbols from some inputs that other inputs still have."""
    others = {v.name: ir.symbols_in(v.type) for v in graph.inputs if v.name not in reshaped}
    if not reshaped or not any(others.values()):
        return ""
    try:
        declared = _as_declared(path)
    except Error:  # The model loads only with the new shapes.
        return ""
    sizes: dict[str, symbolic.Size | None] = {}
    for old in (value for value in declared.inputs if value.name in reshaped):
        new = graph[old.name].type
        lost = ir.symbols_in(old.type) - ir.symbols_in(new)
        found = symbolic.unify(ir.size_pairs([(old.type, new)]))
        sizes |= {symbol: found.get(symbol) for symbol in declared.symbols if symbol in lost}
    names = [quote(name) for name, symbols in others.items() if not symbols.isdisjoint(sizes)]
    left = [symbol for symbol in sizes if any(symbol in symbols for symbols in others.values())]
    if not left:
        return ""
    pins = (shlex.quote(f"{s}={'N' if sizes[s] is None else sizes[s]}") for s in left)
    return (
        f"--shape changes only the input that it names, so {', '.join(map(quote, left))} "
        f"stayed symbolic in {', '.join(first(names, _MAX_LISTED))}. "
        f"To change every input, use {' '.join(f'--dim {pin}' for pin in pins)}"
    )


def _split(shape: str) -> list[str]:
    """The sizes in `1,3,8`, `[1, 3, 8]`, `(1, 3, 8)` or `1x3x8`."""
    shape = shape.strip().strip("[]()").removesuffix(",")
    # The x in a single name, such as `max_len` or `idx0`, is no separator.
    has_x = not re.search("[,*+]", shape) and re.search(r"^[-?\d]|x\d+x", shape)
    separator = "x" if has_x else ","
    return [size.strip() for size in shape.split(separator)] if shape else []


def _size(text: str, option: str) -> symbolic.Size | str:
    text = text.strip()
    if text.isdecimal() and len(text) < 20 and int(text) <= ir.MAX_SIZE:
        return int(text)
    is_name = re.fullmatch(r"[\w.-]+", text)  # `dim-1` is a name; `dim - 1` is arithmetic.
    if not is_name and (linear := _LINEAR_SIZE.fullmatch(re.sub(" ([-+*]) ", r"\1", text))):
        before, symbol, after, offset = linear.groups()
        return int(before or 1) * int(after or 1) * symbolic.Dim(symbol) + int(offset or 0)
    # Anything else that starts like a number, such as 2.5 or -3, is a typo and not a name.
    if not (text[:1].isalpha() or text[:1] == "_"):
        raise typer.BadParameter(f"{text!r} is neither a size nor a name", param_hint=option)
    if not is_name:
        complain("warning", f"{option} takes {quote(text)} as the name of one symbol")
    return text


def _as_declared(path: Path) -> ir.Graph:
    with warnings.catch_warnings(action="ignore", category=irfront.ModelWarning):
        return irfront.load(path, strict=False)


def _only_input(graph: ir.Graph) -> str:
    names = [value.name for value in graph.inputs if value.name not in graph.defaults]
    if len(names) != 1:
        listed = ", ".join(first(list(map(quote, names)), _MAX_LISTED))
        problem = f"name the input, as in INPUT=1x3x8x8; the model has {listed or 'none'}"
        raise typer.BadParameter(problem, param_hint="--shape")
    return names[0]


def _describe_inputs(graph: ir.Graph) -> Iterator[str]:
    """Lines that list the symbols, and the `--shape` that each input has now."""
    aliases = Aliases(graph).aliased
    names = [
        quote(s) + (f" (shown as {aliases[s]})" if s in aliases else "") for s in graph.symbols
    ]
    symbols = ", ".join(first(names, _MAX_LISTED))
    yield f"The symbols are {symbols}." if symbols else "The model has no symbols."
    yield "--shape replaces the whole shape of an input. The model declares:"
    options = []
    for value in graph.inputs:
        if isinstance(value.type, ir.TensorType) and value.name not in graph.defaults:
            sizes = "..." if value.shape is None else ",".join(map(str, value.shape))
            options.append(printable(f"--shape {shlex.quote(f'{value.name}={sizes}')}"))
    yield from (f"  {option}" for option in first(options, _MAX_LISTED))
