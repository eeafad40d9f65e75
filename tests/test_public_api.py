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
from docs.generate import (
    ALIASES,
    NAMESPACES,
    backend_members,
    call_signature,
    members,
    op_classes,
    shape_functions,
)
from irfront.cli import app

PINNED = Path(__file__).with_name("public_api.txt")


def public_api():
    for name in sorted(irfront.__all__):
        item = getattr(irfront, name)
        yield name + call_signature(item) if inspect.isfunction(item) else name
        if inspect.isclass(item):
            yield from (f"{name}.{label}" for label, _ in members(item))
    yield from (name + call_signature(item) for name, item in shape_functions().items())
    yield from (f"onnx.backend.{label}" for label, _ in backend_members())
    for prefix, namespace in NAMESPACES.items():
        for name, cls in op_classes(namespace).items():
            fields = (f"{field.name}{'=' * field.kw_only}" for field in attrs.fields(cls))
            yield f"{prefix}.{name}({', '.join(fields)}){' in CORE' * (cls in irfront.CORE)}"
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        options = (option for each in command.params for option in each.opts + each.secondary_opts)
        yield f"irfront {name} {' '.join(options)}"


def test_it_is_as_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


@pytest.mark.parametrize(
    "name",
    "channels_last compare convert_types cost diff draw explore extract fuse lower partition "
    "rename rewrite run sample_feeds simplify specialize to_integer to_networkx to_onnx "
    "to_stablehlo trace verify verify_backend".split(),
)
def test_a_path_in_place_of_a_graph_is_explained(name):
    function = getattr(irfront, name)
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    with pytest.raises(irfront.Error, match="needs a Graph"):
        function("model.onnx", *[()] * (len(required) - 1))


def test_every_public_name_is_described():
    items = {name: getattr(irfront, name) for name in irfront.__all__} | shape_functions()
    texts = ALIASES | dict(backend_members())
    for name, item in items.items():
        if inspect.isclass(item) or inspect.isfunction(item):
            texts[name] = item.__doc__
        if inspect.isclass(item):
            texts |= {f"{name}.{label}": text for label, text in members(item)}
    assert [name for name in items | texts if not (name == "shapes" or texts.get(name))] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
