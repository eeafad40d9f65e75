"""The set of operators that a backend supports."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from irfront.errors import Error, UnknownNameError
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.ir.op import Op, registry

Condition: TypeAlias = Callable[[Node[Any]], bool]
OpName: TypeAlias = type[Op] | str
Keep: TypeAlias = Iterable[OpName | tuple[OpName, Condition]] | Mapping[Any, Condition | bool]
"""Op classes or their names. A pair such as `(ops.Conv, is_2d)` keeps one under a condition."""


class KeptOps:
    """Decides whether a node is one of those that `keep` describes."""

    def __init__(self, keep: Keep, graph: Graph) -> None:
        """A name that is neither registered nor used in `graph` is taken for a mistake."""
        entries = keep.items() if isinstance(keep, Mapping) else keep
        self._conditions: dict[OpName, list[Condition | bool]] = {}
        for entry in [entries] if isinstance(entries, str | type) else entries:
            name, condition = entry if isinstance(entry, tuple) else (entry, True)
            _check(name, graph)
            self._conditions.setdefault(name, []).append(condition)

    def __contains__(self, node: Node) -> bool:
        return any(test(node) if callable(test) else test for test in self._tests(node.op))

    def mentions(self, op: Op) -> bool:
        """Whether `op` is kept, at least under a condition."""
        return bool(self._tests(op))

    def _tests(self, op: Op) -> list[Condition | bool]:
        return self._conditions.get(type(op), []) + self._conditions.get(op.op_type, [])


def _check(name: object, graph: Graph) -> None:
    if isinstance(name, str):
        names = {op_type for _, op_type in registry}
        if name not in names and all(node.op.op_type != name for node in graph.walk()):
            raise UnknownNameError("operator", name, names)
    elif not (isinstance(name, type) and issubclass(name, Op)):
        raise Error(f"keep takes op classes or their names, not {name!r}")
