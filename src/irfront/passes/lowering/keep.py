"""The set of operators that a backend supports."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from irfront.errors import Error, NotApplicable
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Node
from irfront.ir.op import Op
from irfront.ir.op_names import OpSelector, check_selector, is_selected
from irfront.symbolic.facts import Facts, using

Condition: TypeAlias = Callable[[Node[Any]], bool]
Keep: TypeAlias = (
    Iterable[OpSelector | tuple[OpSelector, Condition]] | Mapping[Any, Condition | bool]
)
"""Op classes or their names. A pair such as `(ops.Conv, is_2d)` keeps one under a condition.

A name may have its domain in front, and must for a namesake such as `"com.microsoft.Gelu"`.
A condition may refuse by raising `NotApplicable` with its reason. `Op` stands for every operator.
"""


class KeptOps:
    """Decides whether a node is one of those that `keep` describes."""

    def __init__(self, keep: Keep, graph: Graph) -> None:
        """Raises for a name that is neither registered nor used in `graph`."""
        require_graphs(graph)
        entries: Any = keep.items() if isinstance(keep, Mapping) else keep
        if isinstance(entries, str) or not isinstance(entries, Iterable):
            entries = [entries]
        self._graph = graph
        self._conditions: dict[OpSelector, list[Condition | bool]] = {}
        self._by_operator: dict[tuple[type[Op], str, str], list[Condition | bool]] = {}
        for entry in entries:
            name, condition = _as_pair(entry)
            check_selector(name, (node.op for node in graph.walk()))
            self._conditions.setdefault(name, []).append(condition)

    def __contains__(self, node: Node) -> bool:
        tests = self._tests(node.op) + self._conditions.get(Op, [])
        return True in tests or any(self._objection(test, node) is None for test in tests)

    def mentions(self, op: Op) -> bool:
        """Whether `op` is named among the kept ones, at least under a condition."""
        return bool(self._tests(op))

    def objections(self, node: Node) -> list[str]:
        """What the conditions on its operator have against `node`."""
        found = (self._objection(test, node) for test in self._tests(node.op))
        return list(dict.fromkeys(filter(None, found)))

    def _tests(self, op: Op) -> list[Condition | bool]:
        """The conditions of the entries that select `op`, other than those for `Op`."""
        key = (type(op), op.domain, op.op_type)
        if key not in self._by_operator:
            selected = (s for s in self._conditions if s is not Op and is_selected(op, s))
            self._by_operator[key] = [test for s in selected for test in self._conditions[s]]
        return self._by_operator[key]

    def _objection(self, test: Condition | bool, node: Node) -> str | None:
        if not callable(test):
            return None if test else "keep rules it out"
        try:
            # A question about sizes gets one answer, whether or not a rule is at work.
            with using(self._facts.child()):
                if test(node):
                    return None
        except NotApplicable as refusal:
            return str(refusal)
        name = getattr(test, "__name__", "")
        return f"it does not meet the condition {name if name.isidentifier() else 'in keep'}"

    @cached_property
    def _facts(self) -> Facts:
        return Facts(self._graph.constraints)


def _as_pair(entry: Any) -> tuple[OpSelector, Condition | bool]:
    if not isinstance(entry, tuple):
        return entry, True
    # A tuple of operators is easily written for a list of them.
    if len(entry) != 2 or isinstance(entry[1], str | type):
        raise Error(f"a tuple in keep must be an operator and a condition, not {entry!r}")
    return entry
