"""An operator's attributes, for code that does not know its class."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from irfront.errors import UnknownNameError, printable, quote
from irfront.ir.data import ArrayData, TensorData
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


class Attributes(Mapping[str, Any]):
    """The attributes of an operator, by name. A list of values is a tuple.

    An opaque operator holds `bytes` for a string that is not UTF-8, a sparse tensor or a type.
    """

    def __init__(self, values: Mapping[str, Any], kinds: Mapping[str, str] | None = None) -> None:
        """`kinds` has the ONNX type of those attributes whose values do not show it."""
        self._values = dict(values)
        self._kinds = dict(kinds or {})

    def kind(self, name: str) -> str:
        """ONNX's name for the type of an attribute, such as `INT` or `FLOATS`."""
        return self._kinds.get(name) or kind_of(self[name])

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise UnknownNameError("attribute", name, self._values)
        return self._values[name]

    # These two spare `Mapping` from raising the error above, whose suggestions are slow to find.
    def __contains__(self, name: object) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = None) -> Any:
        """The value of the attribute `name`, or `default` if it is not set."""
        return self._values.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        pairs = (f"{printable(name)}={format_attribute(value)}" for name, value in self.items())
        return f"({', '.join(pairs)})"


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
    if isinstance(value, np.ndarray):
        value = ArrayData(value)
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, str):
        return quote(value if len(value) <= 60 else value[:57] + "...")
    if type(value) is float:
        return str(np.float32(value))
    return printable(str(value))
