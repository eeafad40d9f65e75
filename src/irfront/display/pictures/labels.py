"""What the boxes of a drawing say."""

from collections import Counter
from collections.abc import Iterable

from irfront.display.aliases import Aliases
from irfront.display.structure.folding import Group, weight_bytes
from irfront.display.structure.size_nodes import is_size
from irfront.display.wording import first, format_bytes, operator_name, plural, shorten
from irfront.ir.attributes import format_attribute
from irfront.ir.node import Node, Value
from irfront.ir.op import signature
from irfront.ir.printer import format_attributes
from irfront.ir.traits import Family
from irfront.symbolic.dims import Dim

LINE_LENGTH = 56
_MAX_LINES = 5
_MAX_ENTRIES = 8
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}


def format_entries(value: Value, aliases: Aliases | None = None) -> str | None:
    """The entries of a short vector or a scalar, if they are known without reading weights."""
    if not is_size(value):
        return None
    array = value.known if value.contents is None else value.contents
    if array is None or array.ndim > 1 or array.size > _MAX_ENTRIES:
        return None
    items = (aliases.size(e) if aliases and isinstance(e, Dim) else e for e in array.flat)
    entries = ", ".join(map(format_attribute, items))
    return f"[{entries}]" if array.ndim else entries


def node_lines(node: Node, inline: Iterable[int], aliases: Aliases) -> list[str]:
    """The operands at the positions in `inline`, which get no edge, and the attributes."""
    operands = [
        _operand(signature(type(node.op)).input_name(position), node.inputs[position], aliases)
        for position in inline
    ]
    attributes = [
        f"{name}={text}"
        for name, text in format_attributes(node.op).items()
        if not _is_neutral(name, getattr(node.op, name))
    ]
    return first([*_packed(operands), *_packed(attributes)], _MAX_LINES)


def group_lines(group: Group) -> list[str]:
    """The size of a folded group, and its most telling operators."""
    size = plural(len(group.nodes), "node")
    if (weights := weight_bytes(group.nodes)) >= 1024:
        size += f", {format_bytes(weights)} of weights"
    ranks = {family: rank for rank, family in enumerate(Family)}
    counts = Counter((ranks[node.op.family], operator_name(node.op)) for node in group.shown)
    telling = sorted(counts, key=lambda key: (key[0], -counts[key]))
    names = [f"{counts[key]:,} {shorten(key[1].rpartition('.')[2], 24)}" for key in telling[:3]]
    while len(names) > 1 and len(", ".join(names)) > 0.75 * LINE_LENGTH:
        names.pop()
    return [size, ", ".join(names) + (", ..." if len(telling) > len(names) else "")]


def _is_neutral(name: str, value: object) -> bool:
    if name in _NEUTRAL and isinstance(value, tuple):
        return all(entry == _NEUTRAL[name] for entry in value)
    return name in ("captures", "domain")


def _operand(role: str, value: Value, aliases: Aliases) -> str:
    entries = format_entries(value, aliases)
    room = LINE_LENGTH - len(role) - 1 if value.data is None else LINE_LENGTH // 3
    if entries is None or len(entries) > room:
        return f"{role}: {aliases.type(value.type)}"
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
