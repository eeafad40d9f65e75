"""What the boxes of a drawing say."""

from collections import Counter
from collections.abc import Iterable

from irfront.display.aliases import Aliases
from irfront.display.structure.folding import Group
from irfront.display.values import format_entries, weight_bytes
from irfront.display.wording import first, format_bytes, operator_name, plural, shorten
from irfront.ir.node import Node, Value
from irfront.ir.op import signature
from irfront.ir.printer import format_attributes
from irfront.ir.traits import Family

LINE_LENGTH = 56
_MAX_LINES = 5
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}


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
