"""The set of operators that a backend supports."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from irfront.errors import Error, NotApplicable, UnknownNameError
from irfront.ir.domain import domain_of, is_standard, registry
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Node
from irfront.ir.op import Op
from irfront.symbolic.facts import Facts, using

Condition: TypeAlias = Callable[[Node[Any]], bool]
OpName: TypeAlias = type[Op] | str
Keep: TypeAlias = Iterable[OpName | tuple[OpName, Condition]] | Mapping[Any, Condition | bool]
"""Op classes or their names. A pair such as `(ops.Conv, is_2d)` keeps one under a condition.

A name may have its domain in front, and must for a namesake such as `"com.microsoft.Gelu"`.
A condition may refuse by raising `NotApplicable` with its reason. `Op` stands for every operator.
"""


class KeptOps:
    """Decides whether a node is one of those that `keep` describes."""

    def __init__(self, keep: Keep, graph: Graph) -> None:
        """A name that is neither registered nor used in `graph` is taken for a mistake."""
        require_graphs(graph)
        entries: Any = keep.items() if isinstance(keep, Mapping) else keep
        if isinstance(entries, str) or not isinstance(entries, Iterable):
            entries = [entries]
        self._graph = graph
        self._conditions: dict[OpName, list[Condition | bool]] = {}
        for entry in entries:
            name, condition = _as_pair(entry)
            _check(name, graph)
            self._conditions.setdefault(name, []).append(condition)

    def __contains__(self, node: Node) -> bool:
        if True in self._conditions.get(type(node.op), ()):
            return True
        tests = self._tests(node.op) + self._conditions.get(Op, [])
        return any(self._objection(test, node) is None for test in tests)

    def mentions(self, op: Op) -> bool:
        """Whether `op` is named among the kept ones, at least under a condition."""
        return bool(self._tests(op))

    def objections(self, node: Node) -> list[str]:
        """What the conditions on its operator have against `node`."""
        found = (self._objection(test, node) for test in self._tests(node.op))
        return list(dict.fromkeys(filter(None, found)))

    def _tests(self, op: Op) -> list[Condition | bool]:
        names: list[OpName] = [type(op), *_names(type(op), op.domain, op.op_type)]
        return [test for name in names for test in self._conditions.get(name, ())]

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


def _as_pair(entry: Any) -> tuple[OpName, Condition | bool]:
    if not isinstance(entry, tuple):
        return entry, True
    # A tuple of operators is easily written for a list of them.
    if len(entry) != 2 or isinstance(entry[1], str | type):
        raise Error(f"a tuple in keep must be an operator and a condition, not {entry!r}")
    return entry


def kept_name(op: Op) -> str:
    """The shortest name by which `keep` finds `op`."""
    return _names(type(op), op.domain, op.op_type)[-1]


def _names(cls: type, domain: str, op_type: str) -> tuple[str, ...]:
    """What `keep` may call an operator. A standard name does not mean a built-in namesake."""
    if not domain:
        return (op_type,)
    is_namesake = domain_of(cls) is not None and is_standard(registry.get(("", op_type), Op))
    return (f"{domain}.{op_type}",) if is_namesake else (f"{domain}.{op_type}", op_type)


def _check(name: object, graph: Graph) -> None:
    if isinstance(name, str):
        names = {each for key, cls in registry.items() for each in _names(cls, *key)}
        used = (_names(type(n.op), n.op.domain, n.op.op_type) for n in graph.walk())
        if name not in names and not any(name in own for own in used):
            raise UnknownNameError("operator", name, names)
    elif not (isinstance(name, type) and issubclass(name, Op)):
        raise Error(f"keep takes op classes or their names, not {name!r}")
