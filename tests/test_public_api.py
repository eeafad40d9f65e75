"""Pins the public names and signatures, so that a break is a decision.

A line in `public_api.txt` may change only in ways that keep every existing program working.
`python -m tests.test_public_api` writes the file anew.
"""

import inspect
from pathlib import Path

import attrs
import pytest
import typer

import irfront
from docs.generate import call_signature, members, shape_functions
from irfront.cli import app

PINNED = Path(__file__).with_name("public_api.txt")


def public_api():
    for name in sorted(irfront.__all__):
        item = getattr(irfront, name)
        yield name + call_signature(item) if inspect.isfunction(item) else name
        if inspect.isclass(item):
            yield from (f"{name}.{label}" for label, _ in members(item))
    yield from (name + call_signature(item) for name, item in shape_functions().items())
    for name, cls in sorted(vars(irfront.ops).items()):
        if inspect.isclass(cls) and issubclass(cls, irfront.Op):
            fields = (f"{field.name}{'=' * field.kw_only}" for field in attrs.fields(cls))
            yield f"ops.{name}({', '.join(fields)}){' in CORE' * (cls in irfront.CORE)}"
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        options = (option for each in command.params for option in each.opts + each.secondary_opts)
        yield f"irfront {name} {' '.join(options)}"


def test_it_is_as_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


@pytest.mark.parametrize(
    "name",
    "cost diff draw extract fuse lower partition rewrite run sample_feeds simplify to_networkx "
    "to_onnx verify".split(),
)
def test_a_path_in_place_of_a_graph_is_explained(name):
    function = getattr(irfront, name)
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    with pytest.raises(irfront.Error, match="needs a Graph"):
        function("model.onnx", *[()] * (len(required) - 1))


def test_every_public_function_class_and_method_has_a_docstring():
    items = {name: getattr(irfront, name) for name in irfront.__all__} | shape_functions()
    for name, cls in list(items.items()):
        if inspect.isclass(cls):
            items |= {f"{name}.{k}": v for k, v in vars(cls).items() if not k.startswith("_")}
    documentable = inspect.isclass, inspect.isfunction, lambda item: isinstance(item, property)
    bare = [k for k, v in items.items() if any(test(v) for test in documentable) and not v.__doc__]
    assert bare == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
