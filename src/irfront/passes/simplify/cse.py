"""A rewriter that keeps one copy of equal weights, and of equal nodes on equal inputs."""

from collections.abc import Hashable

from numpy.typing import ArrayLike, DTypeLike

from irfront.ir.data import TensorData
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Slot, Value
from irfront.ir.op import Op
from irfront.passes.driver.rewriting import Rewriter
from irfront.passes.driver.rules import RuleIndex


class Sharer(Rewriter):
    """External weights count as equal only if they are one and the same, so they stay unread."""

    def __init__(self, graph: Graph, rules: RuleIndex, parent: Rewriter | None = None) -> None:
        super().__init__(graph, rules, parent)
        self._constants: dict[TensorData | None, Value] = {}
        self._results: dict[Hashable, tuple[Slot, ...]] = {}
        for value in graph.constants:
            first = self._constants.setdefault(value.data, value)
            if first is not value and value not in graph.outputs:
                self._forward(value, first)

    def constant(
        self, array: ArrayLike | TensorData, dtype: DTypeLike | None = None, *, name: str = ""
    ) -> Value:
        value = super().constant(array, dtype, name=name)
        # Only small ones are remembered, or every step of a fold would stay in memory.
        return (
            value if name or value.known is None else self._constants.setdefault(value.data, value)
        )

    def _place(self, node: Node) -> tuple[Slot, ...]:
        if folded := self._folded_for_rule(node):
            return folded
        if not node.op.is_pure or not _is_hashable(node.op):
            return super()._place(node)
        key = (node.op, node.inputs, *[value is None for value in node.outputs])
        earlier = self._results.get(key)
        if earlier and all(v is None or v.data is not None or v in self._defined for v in earlier):
            return earlier
        results = super()._place(node)
        if all(v is None or v.data is None or v.known is not None for v in results):
            self._results[key] = results
        return results


def _is_hashable(op: Op) -> bool:
    """A user's op may hold a list or an array."""
    try:
        hash(op)
    except TypeError:
        return False
    return True
