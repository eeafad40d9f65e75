"""Which operators a backend supports: the `keep` argument, and two sets to pass for it."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable
from irfront.ops.domains import STANDARD_DOMAINS

Condition: TypeAlias = Callable[[ir.Node[Any]], bool]
Keep: TypeAlias = (
    Iterable[ir.OpSelector | tuple[ir.OpSelector, Condition]] | Mapping[Any, Condition | bool]
)
"""Op classes or their names. A pair such as `(ops.Conv, is_2d)` keeps one under a condition.

A name may have its domain in front, and must for a namesake such as `"com.microsoft.Gelu"`.
A condition may refuse by raising `NotApplicable` with its reason. `Op` stands for every operator.
"""

_CORE_NAMES = """
    Add Sub Mul Div Mod Pow Max Min
    Abs Sqrt Exp Log Sin Cos Atan Tanh Erf Floor Round
    Equal Less Not And Or Where
    BitwiseAnd BitwiseXor BitShift BitCast Cast
    ReduceSum ReduceProd ReduceMax ReduceMin ArgMax CumSum TopK
    MatMul Conv ConvTranspose AveragePool MaxPool
    Identity Shape Reshape Squeeze Unsqueeze Transpose Concat Slice Expand Pad Range
    Gather GatherElements ScatterElements NonZero
    If Loop
    RandomUniformLike RandomNormalLike
"""

CORE: frozenset[type[ir.Op]] = frozenset(getattr(ops, name) for name in _CORE_NAMES.split())
"""A backend that runs these runs every operator that has a tensor formula. The set never grows."""

STANDARD: frozenset[type[ir.Op]] = frozenset(
    cls for domain in STANDARD_DOMAINS.values() for cls in domain.operators
)
"""ONNX's own operators. Lowering to them gives plain ONNX, and weights stay quantized."""


class _Unexplained(str):
    """The words for a condition that refused without giving a reason."""


class KeptOps:
    """Decides whether a node is one of those that `keep` describes."""

    def __init__(self, keep: Keep, graph: ir.Graph) -> None:
        """Raises for a name that is neither registered nor used in `graph`."""
        ir.require_graphs(graph)
        entries: Any = keep.items() if isinstance(keep, Mapping) else keep
        if isinstance(entries, str) or not isinstance(entries, Iterable):
            entries = [entries]
        self._graph = graph
        self._conditions: dict[ir.OpSelector, list[Condition | bool]] = {}
        self._by_operator: dict[tuple[type[ir.Op], str, str], list[Condition | bool]] = {}
        for entry in entries:
            name, condition = _as_pair(entry)
            ir.check_selector(name, (node.op for node in graph.walk()))
            self._conditions.setdefault(name, []).append(condition)

    def __contains__(self, node: ir.Node) -> bool:
        tests = self._tests(node.op) + self._conditions.get(ir.Op, [])
        return True in tests or any(self._objection(test, node) is None for test in tests)

    def mentions(self, op: ir.Op) -> bool:
        """Whether `op` is named among the kept ones, at least under a condition."""
        return bool(self._tests(op))

    def prefers_built_in(self, node: ir.Node) -> bool:
        """Whether `node` is of a plain subclass that is kept only because its base class is."""
        if ir.built_in_class(node.op) is type(node.op):
            return False
        base = ir.as_built_in(node.op)
        naming = [s for s in self._conditions if s is not ir.Op and ir.is_selected(node.op, s)]
        is_inherited = bool(naming) and all(ir.is_selected(base, s) for s in naming)
        return is_inherited and evolve(node, op=base) in self

    def objections(self, node: ir.Node) -> list[str]:
        """Why the conditions on its operator refuse `node`."""
        found = [self._objection(test, node) for test in self._tests(node.op)]
        # A condition on `Op` turns down most nodes, so only a reason of its own is news.
        general = (self._objection(test, node) for test in self._conditions.get(ir.Op, ()))
        found += [reason for reason in general if not isinstance(reason, _Unexplained)]
        return [str(reason) for reason in dict.fromkeys(found) if reason]

    @cached_property
    def classes(self) -> frozenset[type[ir.Op]]:
        """The classes that are named, with or without a condition."""
        named = (ir.classes_named(s) if isinstance(s, str) else [s] for s in self._conditions)
        return frozenset(chain.from_iterable(named))

    def within(self, graph: ir.Graph) -> "KeptOps":
        """The same test for the nodes of `graph`, which has its own requirements."""
        other = copy(self)
        other._facts = symbolic.Facts(graph.constraints)
        return other

    def _tests(self, op: ir.Op) -> list[Condition | bool]:
        """The conditions of the entries that select `op`, other than those for `Op`."""
        key = (type(op), op.domain, op.op_type)
        if key not in self._by_operator:
            selected = (s for s in self._conditions if s is not ir.Op and ir.is_selected(op, s))
            self._by_operator[key] = [test for s in selected for test in self._conditions[s]]
        return self._by_operator[key]

    def _objection(self, test: Condition | bool, node: ir.Node) -> str | None:
        if not callable(test):
            return None if test else _Unexplained("it is ruled out")
        try:
            # Use the graph's own requirements, so the answer is the same inside and outside a rule.
            with symbolic.using(self._facts.child()):
                if test(node):
                    return None
        except NotApplicable as refusal:
            return str(refusal)
        name = getattr(test, "__name__", "")
        which = name if name.isidentifier() else "on its operator"
        return _Unexplained(f"it does not meet the condition {which}")

    @cached_property
    def _facts(self) -> symbolic.Facts:
        return symbolic.Facts(self._graph.constraints)


def _as_pair(entry: Any) -> tuple[ir.OpSelector, Condition | bool]:
    if not isinstance(entry, tuple):
        return entry, True
    # A tuple of operators is easily written for a list of them.
    if len(entry) != 2 or isinstance(entry[1], str | type):
        raise Error(f"a tuple in keep must be an operator and a condition, not {entry!r}")
    return entry
