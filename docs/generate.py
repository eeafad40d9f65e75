"""Writes the pages that come from the source: `make docs`."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import attrs

import irfront
from irfront.ir.domain import is_standard, registry
from irfront.ir.op import signature
from irfront.onnx import backend
from irfront.passes.lowering.decompositions.table import built_in_rules

HEADER = "<!-- Generated from the source by `make docs`. -->"

PICKLES = (
    "A graph can be pickled, to pass it between processes that run the same version of irfront. "
    "Pickles are not for storage, since another version may not read them: use `save`."
)

ALIASES = {
    "ops": "The module with a class for each [operator](operators.md).",
    "CORE": "The [set of operators](operators.md) to which all with a tensor formula lower.",
    "STANDARD": "The set of ONNX's own operators.",
    "Keep": "The type of `keep`: op classes, names, or pairs of one and a condition on the node.",
    "Shape": "A tuple of sizes.",
    "Size": "An `int` or a `Dim`.",
    "Type": "A `TensorType`, `SequenceType`, `OptionalType` or `MapType`.",
}

NAMESPACES = {
    "ops": irfront.ops,
    "ops.microsoft": irfront.ops.microsoft,
    "ops.accelerator": irfront.ops.accelerator,
}


def operators_page() -> Iterator[str]:
    classes = [cls for _, cls in sorted(registry.items()) if is_standard(cls)]
    roots = tuple(root for rule in built_in_rules() for root in rule.roots)
    whole = [cls for cls in classes if cls not in irfront.CORE and not issubclass(cls, roots)]
    yield from (HEADER, "# Operators", "")
    yield (
        "Each ONNX operator is a class in `irfront.ops` with its newest meaning; `load` upgrades "
        "the older versions. FlexAttention, like any other operator that ONNX defines by a "
        "function body alone, is inlined. Training operators are unsupported."
    )
    yield ""
    yield (
        "A class has ONNX's attributes as its fields, and takes the inputs in ONNX's order. "
        "An entry lists the inputs, with optional ones in brackets, and after a semicolon the "
        "fields. Its text settles what ONNX leaves open, or ONNX Runtime does otherwise. "
        "The *captures* of an operator with subgraphs are the values that those read from the "
        "graph around them; they are passed as extra inputs."
    )
    yield from ("", f"## CORE ({len(irfront.CORE)} operators)", "", _names(irfront.CORE))
    yield from ("", "## Operators that do not lower", "", "These have no tensor formula:", "")
    yield _names([cls for cls in whole if not cls.domain])
    yield from ("", "Nor do these of `ai.onnx.ml`:", "", _names([c for c in whole if c.domain]))
    yield ""
    yield (
        "A sequence of known length disappears all the same, unless it is an input or an output: "
        "its readers take the items from where they were made. A Loop that appends items of one "
        "shape scans them, one of at most 256 trips is unrolled, and the Loop that PyTorch writes "
        "for `repeat_interleave` becomes a Gather."
    )
    for domain in sorted({cls.domain for cls in classes}):
        yield from ("", f"## The domain {domain or 'ai.onnx'}", "")
        own = [cls for cls in classes if cls.domain == domain]
        plain = [cls for cls in own if not _notes(cls)]
        yield from ("These are just as ONNX defines them:", "", _names(plain), "")
        yield from ("These have edge cases:", "", *(_operator(c) for c in own if c not in plain))
    yield from ("", "## ops.microsoft", "")
    yield "See [ONNX Runtime's operators](onnxruntime-operators.md) for the modes that are refused."
    yield from ("", *map(_operator, _registered_in(irfront.ops.microsoft)))
    yield from ("", "## ops.accelerator", "")
    yield (
        "The domain `ai.irfront`, which [`to_integer` and `channels_last`](accelerators.md) emit. "
        "Each of these subclasses of `ChannelsLast` has the inputs and attributes of the operator "
        "that it is named after:"
    )
    own = _registered_in(irfront.ops.accelerator)
    nhwc = [cls for cls in own if issubclass(cls, irfront.ops.accelerator.ChannelsLast)]
    yield from ("", _names(nhwc), "", "The others are:", "")
    yield from (_operator(cls) for cls in own if cls not in nhwc)


def _operator(cls: type) -> str:
    takes = signature(cls)
    inputs = [f"[{name}]" if takes.may_omit(k) else name for k, name in enumerate(takes.inputs)]
    inputs += [f"{takes.variadic}..."] if takes.variadic else []
    fields = ", ".join(field.name for field in attrs.fields(cls))
    return _entry(f"{cls.__name__}({', '.join(inputs)}{fields and '; '}{fields})", _notes(cls))


def _notes(cls: type) -> str:
    """An operator's description, less the first sentence where that repeats ONNX's definition."""
    text = _description(cls)
    return text.partition(". ")[2] if is_standard(cls) else text


def _registered_in(namespace: Any) -> list[type]:
    return [cls for cls in op_classes(namespace).values() if cls in registry.values()]


def op_classes(namespace: Any) -> dict[str, type]:
    """The operators that a module of `NAMESPACES` offers, by name."""
    return {
        name: cls
        for name, cls in sorted(vars(namespace).items())
        if name[0] != "_" and inspect.isclass(cls) and issubclass(cls, irfront.Op)
    }


def api_page() -> Iterator[str]:
    public = {name: getattr(irfront, name) for name in sorted(irfront.__all__, key=str.lower)}
    classes = {name: item for name, item in public.items() if inspect.isclass(item)}
    errors = {name: cls for name, cls in classes.items() if issubclass(cls, Exception)}
    yield from (HEADER, "# The API", "")
    yield (
        "These names stay compatible from release to release; what is not listed is internal. "
        "All but [the ONNX backend](#the-onnx-backend) are attributes of `irfront`."
    )
    yield from ("", PICKLES, "", "## Constants and type aliases", "")
    yield from _list(ALIASES.items())
    yield from ("", "## Functions")
    yield from _functions(public)
    yield from ("", "## The module shapes", "", inspect.getdoc(irfront.shapes) or "")
    yield from _functions(shape_functions())
    yield from ("", "## Classes")
    for name, cls in classes.items():
        if name not in errors:
            yield from ("", f"### `{name}`", "", (inspect.getdoc(cls) or "").split("\n\n")[0])
            yield from ("", *_list(members(cls)))
    yield from ("", "## Errors and warnings", "")
    yield from _list(((name, _description(cls)) for name, cls in errors.items()))
    yield from ("", "## The ONNX backend", "")
    yield (
        "`irfront.onnx.backend` offers the interpreter through ONNX's standard backend interface, "
        "so that `onnx.backend.test` and other tools can use it in place of a runtime. "
        "Its functions are also the methods of its class `Backend`. They ignore unknown keywords."
    )
    yield from ("", *_list(backend_members()))


def _functions(items: dict[str, Any]) -> Iterator[str]:
    for name, item in items.items():
        if inspect.isfunction(item):
            yield from ("", f"### `{name}{call_signature(item)}`", "", inspect.getdoc(item) or "")


def backend_members() -> Iterator[tuple[str, str]]:
    """A label and a description for each function of `irfront.onnx.backend`."""
    yield from members(backend.Backend)
    yield from ((f"BackendRep.{label}", text) for label, text in members(backend.BackendRep))


def shape_functions() -> dict[str, Any]:
    """What `irfront.shapes` offers, by the names that users write."""
    return {f"shapes.{name}": getattr(irfront.shapes, name) for name in irfront.shapes.__all__}


def call_signature(function: Any) -> str:
    """The parameters with their defaults, but without annotations or `self`."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def members(cls: type) -> Iterator[tuple[str, str]]:
    """A label and a description for each public field, property and method."""
    notes = _field_docstrings(cls)
    fields = (
        [each.name for each in attrs.fields(cls) if not each.inherited] if attrs.has(cls) else []
    )
    for name in dict.fromkeys([*fields, *vars(cls)]):
        item = None if name in fields else getattr(cls, name, None)
        is_method = inspect.isfunction(item) or inspect.ismethod(item)
        text = _description(item) if item is not None and name not in notes else notes.get(name, "")
        if name[0] != "_" and not text.startswith("Internal:"):
            yield name + (call_signature(item) if is_method else ""), text


def _field_docstrings(cls: type) -> dict[str, str]:
    """The string that follows each assignment in the body of `cls`."""
    found = {}
    for pair in pairwise(ast.parse(inspect.getsource(cls)).body[0].body):
        match pair:
            case (
                ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = _one_line(text)
    return found


def _list(entries: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (_entry(label, text) for label, text in entries)


def _entry(label: str, text: str) -> str:
    return f"- `{label}`: {text}" if text else f"- `{label}`"


def _names(classes: Any) -> str:
    return ", ".join(sorted(cls.__name__ for cls in classes)) + "."


def _description(item: object) -> str:
    return _one_line(inspect.getdoc(item) or "")


def _one_line(text: str) -> str:
    return " ".join(text.split())


def pages() -> dict[Path, str]:
    """The text of each generated page, by its file."""
    makers = {"operators.md": operators_page, "api.md": api_page}
    return {
        Path(__file__).parent / "reference" / name: "\n".join(make()) + "\n"
        for name, make in makers.items()
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
