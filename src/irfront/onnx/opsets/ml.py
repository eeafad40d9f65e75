"""Older versions of LabelEncoder."""

from typing import Any

from irfront import ir
from irfront.errors import NotApplicable
from irfront.onnx.opsets.table import (
    Call,
    downgrade,
    upgrade,
)

_KINDS = ("floats", "int64s", "strings")


@upgrade("LabelEncoder", before=2)
def classes_as_keys_and_values(b: ir.Builder, call: Call) -> Call:
    """Version 1 maps a class to its last position, or a position to its class."""
    classes = call.attributes.get("classes_strings", ())
    x, call = call.input(0), call.without("classes_strings")
    if x is not None and x.dtype == ir.STRING:
        positions = {name: position for position, name in enumerate(classes)}
        return call.with_attributes(
            keys_strings=tuple(positions), values_int64s=tuple(positions.values())
        )
    return call.with_attributes(keys_int64s=tuple(range(len(classes))), values_strings=classes)


@upgrade("LabelEncoder", before=4)
def first_of_equal_keys(b: ir.Builder, call: Call) -> Call:
    """The first of equal keys used to win. Now the last does, so drop the later ones."""
    keys, values = (
        next((name for kind in _KINDS if call.attributes.get(name := f"{role}_{kind}")), None)
        for role in ("keys", "values")
    )
    if not keys or not values or len(call.attributes[keys]) != len(call.attributes[values]):
        return call
    table: dict[object, object] = {}
    for key, value in zip(call.attributes[keys], call.attributes[values], strict=True):
        table.setdefault(key, value)
    return call.with_attributes(**{keys: tuple(table), values: tuple(table.values())})


@downgrade("LabelEncoder", before=4)
def _distinct_keys(call: Call, node: ir.Node[Any]) -> Call:
    """From opset 4 the last of equal keys wins. Before, the first did."""
    lists = [call.attributes.get(f"keys_{kind}", ()) for kind in ("floats", "int64s", "strings")]
    if any(len(set(keys)) < len(keys) for keys in lists):
        raise NotApplicable("repeated keys need opset 4 of ai.onnx.ml")
    return call
