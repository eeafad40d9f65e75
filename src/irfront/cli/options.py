"""The arguments that several commands share, and how their texts are read."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

import irfront
from irfront.cli.terminal import working

Model = Annotated[Path, typer.Argument(help="An ONNX model.", readable=False)]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="INPUT=SIZES", help="Replace a shape: x=n,3,224,224."),
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="Pin a symbol: batch=1.")
]
Freeze = Annotated[
    bool, typer.Option("--freeze-defaults", help="Make inputs that have a default constant.")
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="OPS", help="The backend's operators: Conv,Add,... or core."),
]
Feeds = Annotated[
    list[str] | None,
    typer.Option("--feed", metavar="FILE", help="An .npz file, or INPUT=FILE.npy. Else generated."),
]
Seed = Annotated[int, typer.Option(help="For generated feeds and random operators.")]
Rtol = Annotated[float | None, typer.Option(min=0, help="The relative tolerance.")]
Atol = Annotated[float | None, typer.Option(min=0, help="The absolute tolerance.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load(
    path: Path,
    shapes: list[str] | None,
    dims: list[str] | None,
    *,
    strict: bool = True,
    freeze: bool = False,
) -> irfront.Graph:
    """The model at `path`, as the options describe it."""
    sizes = {
        name: [_size(size, "--shape") for size in text.split(",")] if text else []
        for name, text in _assignments(shapes or (), "--shape")
    }
    pins = {name: _size(text, "--dim") for name, text in _assignments(dims or (), "--dim")}
    with working(f"Loading {path}"):
        return irfront.load(path, shapes=sizes, dims=pins, strict=strict, freeze_defaults=freeze)


def kept_operators(texts: Iterable[str]) -> list[str]:
    """The operator names in the values of `--keep`."""
    names = [name for text in texts for name in text.replace(",", " ").split()]
    core = [cls.__name__ for cls in irfront.CORE]
    return [each for name in names for each in (core if name.lower() == "core" else [name])]


def _assignments(texts: Iterable[str], option: str) -> Iterator[tuple[str, str]]:
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name:
            raise typer.BadParameter(f"expected NAME=VALUE, not {text!r}", param_hint=option)
        yield name, value


def _size(text: str, option: str) -> int | str:
    text = text.strip()
    if text.isdecimal():
        return int(text)
    # Anything else that starts like a number, such as 1x3x224 or -1, is a slip and not a name.
    if not (text[:1].isalpha() or text[:1] == "_"):
        raise typer.BadParameter(f"{text!r} is neither a size nor a name", param_hint=option)
    return text
