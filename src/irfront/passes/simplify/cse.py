"""Common subexpression elimination: one copy of equal weights, and of equal nodes."""

from collections.abc import Hashable

from irfront import ir
from irfront.passes.rewriter.rewriting import Extension, Rewriter

MERGE_DUPLICATES = "merge_duplicates"


class CommonSubexpressions(Extension):
    """Merges duplicates. External weights are compared by identity, so they stay unread."""

    def __init__(self, b: Rewriter) -> None:
        super().__init__(b)
        self._constants: dict[ir.TensorData | None, ir.Value] = {}
        self._results: dict[Hashable, tuple[ir.Slot, ...]] = {}
        self._merges = MERGE_DUPLICATES not in b.rules.skip
        for value in b.graph.constants if self._merges else ():
            first = self._constants.setdefault(value.data, value)
            if first is not value and value not in b.graph.outputs:
                b.forward(value, first)

    def constant(self, value: ir.Value, *, is_named: bool) -> ir.Value:
        # Only small ones are remembered, or every step of a fold would stay in memory.
        if is_named or value.known is None or not self._merges:
            return value
        return self._constants.setdefault(value.data, value)

    def place(self, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        if folded := self.b.fold_for_rule(node):
            return folded
        if not (self._merges and node.is_pure and _is_hashable(node.op)):
            return None
        key = (node.op, node.inputs, *[value is None for value in node.outputs])
        earlier = self._results.get(key)
        if earlier and all(value is None or self.b.is_operand(value) for value in earlier):
            self.b.remark(node, MERGE_DUPLICATES)
            return earlier
        results = self.b.apply_rules(node)
        if all(v is None or v.data is None or v.known is not None for v in results):
            self._results[key] = results
        return results


def _is_hashable(op: ir.Op) -> bool:
    """False for a user's op that holds a list or an array."""
    try:
        hash(op)
    except TypeError:
        return False
    return True
