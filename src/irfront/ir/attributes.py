"""An operator's attributes, for code that does not know its class."""

from typing import Any, SupportsIndex

import numpy as np
from attrs import frozen

from irfront.errors import UnknownNameError, printable, quote
from irfront.ir.data import TensorData
from irfront.ir.dtypes import dtype_name
from irfront.ir.types import Type

_SHOWN_ITEMS = 16
_KINDS = {
    int | np.integer | np.dtype: "INT",
    float | np.floating: "FLOAT",
    str | bytes: "STRING",
    TensorData | np.ndarray: "TENSOR",
    Type: "TYPE_PROTO",
}


@frozen(repr=False)
class Attribute:
    """One attribute. `kind` is ONNX's name for its type, such as `INT` or `FLOATS`.

    A plural kind has a tuple as its `value`. An opaque operator holds `bytes` for a string that is
    not UTF-8, a `RawGraph` for a graph, and the serialized message for a sparse tensor or a type.
    """

    name: str
    kind: str
    value: Any

    def __repr__(self) -> str:
        return f"{printable(self.name)}={format_attribute(self.value)}"


class Attributes(tuple[Attribute, ...]):
    """A tuple of attributes, whose values can also be looked up by name, as in a dict."""

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        values = dict(self.items())
        if key not in values:
            raise UnknownNameError("attribute", key, values)
        return values[key]

    def __contains__(self, item: object) -> bool:
        return item in self.keys() or super().__contains__(item)

    def get(self, name: str, default: Any = None) -> Any:
        """The value of the attribute `name`, or `default` if it is not set."""
        return dict(self.items()).get(name, default)

    def keys(self) -> list[str]:
        """The names."""
        return [each.name for each in self]

    def items(self) -> list[tuple[str, Any]]:
        """Each name with its value."""
        return [(each.name, each.value) for each in self]


def kind_of(value: Any) -> str:
    """ONNX's name for the type of an attribute that holds `value`, or `UNDEFINED`."""
    if not isinstance(value, tuple | list):
        return _kind_of_class(type(value))
    kinds = set(map(_kind_of_class, set(map(type, value)))) or {"INT"}
    if kinds == {"INT", "FLOAT"}:
        return "FLOATS"
    return f"{kinds.pop()}S" if len(kinds) == 1 and "UNDEFINED" not in kinds else "UNDEFINED"


def _kind_of_class(cls: type) -> str:
    return next((kind for base, kind in _KINDS.items() if issubclass(cls, base)), "UNDEFINED")


def format_attribute(value: Any) -> str:
    """The value of an attribute as a short text."""
    if isinstance(value, tuple):
        items = [format_attribute(item) for item in value[:_SHOWN_ITEMS]]
        if len(value) > len(items):
            items.append(f"... {len(value):,} in all")
        return f"({', '.join(items)}{',' if len(value) == 1 else ''})"
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, str):
        return quote(value if len(value) <= 60 else value[:57] + "...")
    if type(value) is float:
        return str(np.float32(value))
    return printable(str(value))
