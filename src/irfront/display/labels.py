"""What the boxes of a drawing say."""

from collections import Counter
from collections.abc import Iterable, Sequence

from irfront.display.families import Family, family_of
from irfront.display.structure.scopes import Scope, scope_name
from irfront.display.structure.size_nodes import is_size
from irfront.display.summary import operator_name
from irfront.display.wording import first, format_bytes, plural, shorten
from irfront.ir.attributes import format_attribute
from irfront.ir.node import Node, Value
from irfront.ir.op import signature
from irfront.ir.printer import format_attributes

LINE_LENGTH = 56
_MAX_LINES = 5
_MAX_ENTRIES = 8
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}


def short_name(name: str, within: Scope) -> str:
    """A name without the scope that the whole drawing is in."""
    relative = name.removeprefix(f"{scope_name(within)}/") if within else name
    return shorten(relative or name, LINE_LENGTH)


def format_entries(value: Value) -> str | None:
    """The entries of a short vector or a scalar, if they are known without reading weights."""
    if not is_size(value):
        return None
    array = value.known if value.contents is None else value.contents
    if array is None or array.ndim > 1 or array.size > _MAX_ENTRIES:
        return None
    entries = ", ".join(format_attribute(entry) for entry in array.flat)
    return f"[{entries}]" if array.ndim else entries


def node_lines(node: Node, folded: Iterable[int]) -> list[str]:
    """The operands at the positions in `folded`, which get no edge, and the attributes."""
    operands = [
        _operand(signature(type(node.op)).input_name(position), node.inputs[position])
        for position in folded
    ]
    attributes = [
        f"{name}={text}"
        for name, text in format_attributes(node.op).items()
        if not _goes_without_saying(name, getattr(node.op, name))
    ]
    return first([*_packed(operands), *_packed(attributes)], _MAX_LINES)


def _goes_without_saying(name: str, value: object) -> bool:
    if name in _NEUTRAL and isinstance(value, tuple):
        return all(entry == _NEUTRAL[name] for entry in value)
    return name in ("captures", "domain")


def _operand(role: str, value: Value) -> str:
    entries = format_entries(value)
    if entries is None or (value.data is not None and len(entries) > LINE_LENGTH // 3):
        return f"{role}: {value.type}"
    return f"{role}={entries}"


def _packed(items: Iterable[str]) -> list[str]:
    """`items` on as few short lines as keep their order."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < 0.7 * LINE_LENGTH:
            lines[-1] += f",  {shorten(item, LINE_LENGTH)}"
        else:
            lines.append(shorten(item, LINE_LENGTH))
    return lines


def group_lines(nodes: Sequence[Node], shown: Sequence[Node]) -> list[str]:
    """The size of a folded group, and the most telling operators among those `shown`."""
    operands = {value for node in nodes for value in node.inputs if value is not None}
    operands.update(v for node in nodes for b in node.op.bodies.values() for v in b.constants)
    weights = sum(value.data.nbytes for value in operands if value.data is not None)
    size = plural(len(nodes), "node")
    if weights >= 1024:
        size += f", {format_bytes(weights)} of weights"
    ranks = {family: rank for rank, family in enumerate(Family)}
    counts = Counter((ranks[family_of(node.op)], operator_name(node.op)) for node in shown)
    telling = sorted(counts, key=lambda key: (key[0], -counts[key]))
    names = [f"{counts[key]:,} {shorten(key[1], 24)}" for key in telling[:3]]
    return [size, ", ".join(names) + (", ..." if len(telling) > len(names) else "")]
