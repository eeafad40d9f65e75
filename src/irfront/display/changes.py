"""A diff with like changes grouped."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from irfront.analysis.differences import Change, Diff
from irfront.display.wording import operator_name
from irfront.errors import printable, quote
from irfront.ir.node import Node
from irfront.ir.printer import format_node

T = TypeVar("T")

_MIN_GROUP = 3


def like_nodes(nodes: Iterable[Node]) -> list[list[Node]]:
    """Nodes by operator."""
    return _grouped(nodes, lambda node: operator_name(node.op))


def like_changes(changes: Iterable[Change]) -> list[list[Change]]:
    """Changes by operator and details."""
    return _grouped(changes, lambda change: (operator_name(change.new.op), change.details))


def describe_changes(changes: Sequence[Change]) -> str:
    """The details that `changes` share, and how far their weights moved."""
    errors = [change.weight_error for change in changes if change.weight_error is not None]
    amount = f" (weights differ by up to {max(errors):.3g})" if errors else ""
    return "; ".join(changes[0].details) + amount


def diff_text(diff: Diff) -> str:
    """What `print` shows of a diff."""
    lines = [f"! {line}" for line in diff.interface]
    for sign, nodes in (("-", diff.removed), ("+", diff.added)):
        for alike in like_nodes(nodes):
            lines.append(f"{sign} {_label(alike) if alike[1:] else format_node(alike[0])}")
    for changes in like_changes(diff.changed):
        lines.append(f"~ {_label([c.new for c in changes])}: {describe_changes(changes)}")
    return "\n".join([*lines, diff.summary])


def _label(nodes: Sequence[Node]) -> str:
    if len(nodes) == 1:
        return nodes[0].label
    return f"{len(nodes):,} x {printable(nodes[0].op.op_type)}, such as {quote(nodes[0].name)}"


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Items with equal keys together, the most frequent first. One or two stay on their own."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    large = sorted((g for g in groups.values() if len(g) >= _MIN_GROUP), key=lambda g: -len(g))
    return large + [[item] for g in groups.values() if len(g) < _MIN_GROUP for item in g]
