"""Writes the pages that come from the source: `make docs`."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import onnx.defs

import irfront
from irfront.ir.domain import is_standard, registry
from irfront.ir.op import signature
from irfront.passes.lowering.decompositions.table import built_in_rules

HEADER = "<!-- Generated from the source by `make docs`. -->"


def operators_page() -> Iterator[str]:
    classes = [cls for _, cls in sorted(registry.items()) if is_standard(cls)]
    roots = tuple(root for rule in built_in_rules() for root in rule.roots)
    whole = [cls for cls in classes if cls not in irfront.CORE and not issubclass(cls, roots)]
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].append(schema.since_version)
    yield from (HEADER, "# Operators", "")
    yield (
        "Each operator is a class in `irfront.ops` with its newest ONNX meaning; `load` upgrades "
        "the older versions. FlexAttention, like any other operator that ONNX defines by a "
        "function body alone, is inlined. Training operators are unsupported. "
        "Where ONNX's text and ONNX Runtime disagree, the table states the choice."
    )
    yield from ("", f"## CORE ({len(irfront.CORE)} operators)", "", _names(irfront.CORE))
    yield from ("", "## Operators that do not lower", "", "These have no tensor formula:", "")
    yield _names([cls for cls in whole if not cls.domain])
    yield from ("", "Nor do these of `ai.onnx.ml`:", "", _names([c for c in whole if c.domain]))
    for domain in sorted({cls.domain for cls in classes}):
        yield from ("", f"## The domain {domain or 'ai.onnx'}", "")
        yield from ("| Operator | Versions | Inputs | Attributes | Meaning |", "|---" * 5 + "|")
        for cls in (cls for cls in classes if cls.domain == domain):
            takes = signature(cls)
            inputs = [n if k < takes.required else f"[{n}]" for k, n in enumerate(takes.inputs)]
            cells = [
                f"`{cls.__name__}`",
                ", ".join(map(str, sorted(versions[domain, cls.__name__]))),
                ", ".join([*inputs, *([f"{takes.variadic}..."] if takes.variadic else [])]),
                ", ".join(field.name for field in attrs.fields(cls)),
                _cell(cls),
            ]
            yield f"| {' | '.join(cells)} |"


def api_page() -> Iterator[str]:
    public = {name: getattr(irfront, name) for name in sorted(irfront.__all__, key=str.lower)}
    classes = {name: item for name, item in public.items() if inspect.isclass(item)}
    errors = {name: cls for name, cls in classes.items() if issubclass(cls, Exception)}
    yield from (HEADER, "# The API", "")
    yield (
        "Everything here is an attribute of `irfront`, and stays compatible from release to "
        "release; what is not listed is internal. `ops` and `CORE` are in "
        "[Operators](operators.md). `Size` is `int | Dim`, and `Type` is any of the four types."
    )
    yield from ("", "## Functions")
    for name, item in (public | shape_functions()).items():
        if inspect.isfunction(item):
            yield from ("", f"### `{name}{call_signature(item)}`", "", inspect.getdoc(item) or "")
    yield from ("", "## Classes")
    for name in (name for name in classes if name not in errors):
        yield from ("", f"### `{name}`", "", (inspect.getdoc(classes[name]) or "").split("\n\n")[0])
        rows = [f"| `{label}` | {text} |" for label, text in members(classes[name])]
        yield from ("", "| Member | Meaning |", "|---|---|", *rows) if rows else ()
    yield from ("", "## Errors and warnings", "", "| Class | Meaning |", "|---|---|")
    yield from (f"| `{name}` | {_cell(cls)} |" for name, cls in errors.items())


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
    notes = dict(
        re.findall(r'^    (\w+): [^\n]+\n    """(.*?)"""', inspect.getsource(cls), re.M | re.S)
    )
    fields = [field.name for field in attrs.fields(cls)] if attrs.has(cls) else []
    yield from ((name, _one_line(notes.get(name, ""))) for name in fields if name[0] != "_")
    for name in (name for name in vars(cls) if name[0] != "_" and name not in fields):
        item = getattr(cls, name)
        if _cell(item).startswith("Internal:"):
            continue
        if inspect.isfunction(item):
            yield name + call_signature(item), _cell(item)
        else:
            yield name, _one_line(notes[name]) if name in notes else _cell(item)


def _names(classes: Any) -> str:
    return ", ".join(sorted(cls.__name__ for cls in classes)) + "."


def _cell(item: object) -> str:
    return _one_line(inspect.getdoc(item) or "")


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def pages() -> dict[Path, str]:
    """The text of each generated page, by its file."""
    makers = {"operators.md": operators_page, "api.md": api_page}
    return {
        Path(__file__).with_name(name): "\n".join(make()) + "\n" for name, make in makers.items()
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
